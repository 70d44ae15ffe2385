"""The training loop, and all that a run reads and writes."""
