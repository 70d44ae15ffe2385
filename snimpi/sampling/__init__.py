"""Blocks that are drawn for one step: batches of nodes, and their neighbourhoods."""
