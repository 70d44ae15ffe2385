"""A rank's input features: their scaling, and the form in which they are cheapest to use."""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array, diags_array

from snimpi.backends.base import HostArray
from snimpi.graph.limits import check_memory
from snimpi.graph.part import Manifest, Part
from snimpi.transport.communicator import Communicator

Features: TypeAlias = HostArray | csr_array

SPARSE_COST = 8  # of a multiply-add in an SpMM, against one in a dense product
BLOCK_ROWS = 4096  # keeps temporaries small


class Scaling(NamedTuple):
    """A standardised column is (values - mean) × scale."""

    mean: HostArray
    scale: HostArray


def dense(features: Features) -> HostArray:
    return features if isinstance(features, np.ndarray) else np.asarray(features.toarray())


def normalise(
    part: Part, how: str, nodes: int, comm: Communicator, scaling: Scaling | None = None
) -> Scaling | None:
    """Scale the part's features. `standard` takes `scaling`, or else finds and returns it."""
    features = part.features
    assert features is not None
    if how == "standard":
        if isinstance(features, csr_array):  # on every rank or none: the manifest decides
            rows, width = features.shape
            job = f"--normalize standard makes {width:,} sparse features dense, which"
            with comm.together():
                check_memory(4 * rows * width, job, "Use --normalize row or none, or more ranks.")
        part.features = features = dense(features)
        scaling = scaling or _scaling(features, nodes, comm)
        for block in _blocks(features):
            block[:] = (block - scaling.mean) * scaling.scale
    elif how == "row" and isinstance(features, np.ndarray):
        for block in _blocks(features):
            block *= inverse(abs(block).sum(1))[:, None]
    elif how == "row":
        part.features = csr_array(diags_array(inverse(abs(features).sum(1))) @ features)
    return scaling


def stay_sparse(manifest: Manifest, how: str, extra_entries: int = 0) -> bool:
    """Whether sparse products, over the features and `extra_entries` more, beat a dense one.

    It asks only about the whole graph, so that every rank answers alike.
    """
    sparse_work = SPARSE_COST * (manifest.feature_entries + extra_entries)
    return how != "standard" and sparse_work < manifest.nodes * manifest.features


def _scaling(features: HostArray, nodes: int, comm: Communicator) -> Scaling:
    mean = comm.allreduce(features.sum(0, np.float64)) / nodes
    squares = sum((np.square(block - mean).sum(0) for block in _blocks(features)), 0 * mean)
    deviation = np.sqrt(comm.allreduce(squares) / nodes)
    rounding = np.maximum(1e-7 * abs(mean), np.finfo(np.float32).tiny)  # which is no spread
    return Scaling(mean, inverse(np.where(deviation > rounding, deviation, 0)))


def _blocks(rows: HostArray) -> list[HostArray]:
    return [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]


def inverse(sizes: HostArray) -> HostArray:
    """One over each size; 0 for 0, so that an empty row or a constant column stays zero."""
    result: HostArray = np.divide(1, sizes, out=np.zeros(len(sizes), np.float32), where=sizes > 0)
    return result
