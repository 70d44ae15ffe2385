"""A partition on disk: its manifest and its parts."""
