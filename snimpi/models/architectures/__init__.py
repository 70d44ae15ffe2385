"""The built-in models, a file for each, with the helpers that only one of them needs."""
