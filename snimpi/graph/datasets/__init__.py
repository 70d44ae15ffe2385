"""Graphs that snimpi downloads or generates."""
