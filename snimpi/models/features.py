"""A rank's input features: their scaling, and the form in which they are cheapest to use."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array, diags_array

from snimpi.backends.base import HostArray
from snimpi.graph.part import Manifest
from snimpi.transport.team import Team

Features: TypeAlias = HostArray | csr_array

SPARSE_COST = 8  # of a multiply-add in an SpMM, against one in a dense product
BLOCK_ROWS = 4096  # keeps temporaries small


def dense(features: Features) -> HostArray:
    return features if isinstance(features, np.ndarray) else np.asarray(features.toarray())


def normalised(features: Features, how: str, manifest: Manifest, team: Team) -> Features:
    """Dense features are scaled in place."""
    if how == "standard":
        return _standardised(dense(features), manifest.nodes, team)
    if how == "none":
        return features
    if not isinstance(features, np.ndarray):
        return csr_array(diags_array(inverse(abs(features).sum(1))) @ features)
    for block in _blocks(features):
        block *= inverse(abs(block).sum(1))[:, None]
    return features


def stay_sparse(manifest: Manifest, how: str, extra_entries: int = 0) -> bool:
    """Whether sparse products, over the features and `extra_entries` more, beat a dense one.

    It asks only about the whole graph, so that every rank answers alike.
    """
    sparse_work = SPARSE_COST * (manifest.feature_entries + extra_entries)
    return how != "standard" and sparse_work < manifest.nodes * manifest.features


def _standardised(features: HostArray, nodes: int, team: Team) -> HostArray:
    mean = np.sum(team.allgather(features.sum(0, np.float64)), 0) / nodes
    squares = sum((np.square(block - mean).sum(0) for block in _blocks(features)), 0 * mean)
    deviation = np.sqrt(np.sum(team.allgather(squares), 0) / nodes)
    scale = inverse(np.where(deviation > 1e-7 * abs(mean), deviation, 0))  # rounding is no spread
    for block in _blocks(features):
        block[:] = (block - mean) * scale
    return features


def _blocks(rows: HostArray) -> list[HostArray]:
    return [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]


def inverse(sizes: HostArray) -> HostArray:
    """One over each size; 0 for 0, so that an empty row or a constant column stays zero."""
    result: HostArray = np.divide(1, sizes, out=np.zeros(len(sizes), np.float32), where=sizes > 0)
    return result
