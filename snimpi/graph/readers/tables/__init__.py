"""Graphs from tables of edges and of nodes."""
