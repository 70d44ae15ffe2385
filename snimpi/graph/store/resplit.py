"""Gives another split to a graph that is in memory already."""

import os
from dataclasses import replace

import numpy as np

from snimpi.errors import InputError
from snimpi.graph.part import Part
from snimpi.graph.store.fingerprints import split_facts
from snimpi.graph.store.manifest import Contents
from snimpi.graph.store.reading import read_nodes
from snimpi.graph.targets import check_split_index, masks_of, packed, read_split, unpacked


def with_split(
    folder: str | os.PathLike[str],
    manifest: Contents,
    part: Part,
    *,
    index: int | None = None,
    file: str | None = None,
) -> tuple[Contents, Part]:
    """Return shallow copies with the stored split `index`, the one in `file`, or else the same.

    The fingerprint is that of a partition made with that split. No ranks communicate.
    """
    assert part.splits is not None
    if file is not None and index is not None:
        raise InputError("--split and --split-index exclude each other. Drop one.")
    if index is not None:
        check_split_index(folder, manifest.splits, index)
        chosen = replace(manifest, **manifest.stored_splits[index], split_index=index)
        return chosen, replace(part, **unpacked(part.splits[:, index]))
    if file is None:
        return replace(manifest), replace(part)
    names, known, default = read_nodes(folder, manifest)
    masks = masks_of(read_split(file, manifest.nodes, names), known, file)
    bits, first = packed(masks), manifest.stored_splits[0]
    if manifest.splits == 1 and np.array_equal(bits, default):
        facts = first
    else:
        facts = split_facts(masks, manifest.digests, manifest.label_names)
    chosen = replace(manifest, **facts, split_index=None)
    return chosen, replace(part, **unpacked(bits[part.node_ids]))
