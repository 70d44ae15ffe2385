"""Readers, the generator, partitioners and the partition store."""

from snimpi.graph.api import ensure_partition, partition
from snimpi.graph.datasets.fetching import fetch
from snimpi.graph.datasets.synthetic import generate
from snimpi.graph.part import Manifest, Part
from snimpi.graph.store.manifest import read_manifest
from snimpi.graph.store.reading import read_node_names, read_part
from snimpi.graph.store.resplit import with_split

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
