"""Readers, the generator, partitioners and the partition store."""
