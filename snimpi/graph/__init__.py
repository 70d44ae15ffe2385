"""Readers, the generator, partitioners and the partition store."""

from snimpi.graph.api import ensure_partition, partition
from snimpi.graph.fetching import fetch
from snimpi.graph.manifest import read_manifest
from snimpi.graph.part import Manifest, Part
from snimpi.graph.resplit import with_split
from snimpi.graph.store import read_node_names, read_part
from snimpi.graph.synthetic import generate

__all__ = [
    "Manifest",
    "Part",
    "ensure_partition",
    "fetch",
    "generate",
    "partition",
    "read_manifest",
    "read_node_names",
    "read_part",
    "with_split",
]
