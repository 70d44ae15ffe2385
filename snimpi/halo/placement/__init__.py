"""Exact ways to send fewer rows: cached dependencies, layouts of the edges, and relays."""
