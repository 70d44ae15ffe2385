"""What a model learns: a task is a loss, its metrics and its outputs."""
