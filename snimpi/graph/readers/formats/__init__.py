"""Readers of the file layouts that graph libraries and benchmarks use."""
