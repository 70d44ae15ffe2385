"""Verifies that a model computes on many ranks what it does on one."""
