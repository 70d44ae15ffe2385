"""Turns a source into a partition."""
