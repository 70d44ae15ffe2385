"""A rank's input features: their scaling, and the form in which they are cheapest to use."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array, diags_array

from snimpi.backends.base import HostArray
from snimpi.graph.limits import check_memory
from snimpi.graph.part import Manifest, Part
from snimpi.transport.communicator import Communicator

Features: TypeAlias = HostArray | csr_array

NORMALIZATIONS = ("auto", "none", "row", "standard")
SPARSE_COST = 8  # of a multiply-add in an SpMM, against one in a dense product
BLOCK_VALUES = 2**18  # keeps temporaries small
NAMES_SHOWN = 8

# A column is badly scaled beyond these limits. Word counts, one-hot columns, principal components
# and embeddings of unit length stay well inside them.
LARGEST_SIZE = 10  # the root mean square
FARTHEST_MEAN = 16  # in standard deviations, of a column without zeros
SMALLEST_SPREAD = 1e-3
SMALLEST_RELATIVE_SPREAD = 0.04  # against the size of the largest column, or 1 if that is less
FEW_VALUES = 10  # so few non-zero values may all be small by chance


class Scaling(NamedTuple):
    """The model's input is (value - mean) × scale, for each column."""

    mean: HostArray
    scale: HostArray
    badly_scaled: Sequence[str] = ()  # the columns that `auto` standardises


def dense(features: Features) -> HostArray:
    return features if isinstance(features, np.ndarray) else np.asarray(features.toarray())


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if names[NAMES_SHOWN:] else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def normalise(
    part: Part, how: str, manifest: Manifest, comm: Communicator, scaling: Scaling | None = None
) -> Scaling:
    """Scale the part's features by a stored `scaling`, or else by one that is found here."""
    features = part.features
    assert features is not None
    if not manifest.features:
        return Scaling(np.zeros(0), np.ones(0))
    if how == "standard" and isinstance(features, csr_array):  # on every rank or none
        rows, width = features.shape
        job = f"--normalize standard makes {width:,} sparse features dense, which"
        with comm.together():
            check_memory(4 * rows * width, job, "Use --normalize auto or row, or more ranks.")
        features = dense(features)
    scaling = scaling or scaling_of(features, how, manifest, comm)
    means, types = (
        (scaling.mean - manifest.column_offsets())[None],
        np.zeros(len(part.node_ids), int),
    )
    if (owned := _owned_columns(manifest)) is not None and part.node_type is not None:
        means, types = means * owned, part.node_type
    features = _scaled(features, means, types, scaling.scale)
    if how == "row" and isinstance(features, np.ndarray):
        for block in _blocks(features):
            block *= inverse(abs(block).sum(1))[:, None]
    elif how == "row":
        features = csr_array(diags_array(inverse(abs(features).sum(1))) @ features)
    part.features = features
    return scaling


def stay_sparse(manifest: Manifest, how: str, extra_entries: int = 0) -> bool:
    """Whether sparse products, over the features and `extra_entries` more, beat a dense one.

    The answer depends only on the whole graph, so every rank gives the same.
    """
    sparse_work = SPARSE_COST * (manifest.feature_entries + extra_entries)
    return how != "standard" and sparse_work < manifest.nodes * manifest.features


def scaling_of(features: Features, how: str, manifest: Manifest, comm: Communicator) -> Scaling:
    """Find the scaling from all ranks' rows. A column with an offset is always measured from it."""
    offsets, nodes = manifest.column_offsets(), np.full(manifest.features, manifest.nodes)
    if (owned := _owned_columns(manifest)) is not None:  # the other types' zeros are no values
        features, nodes = csr_array(features), np.maximum(1, manifest.node_type_counts @ owned)
    filled, mean, deviation = _statistics(features, nodes, comm)
    if how == "standard":
        return Scaling(offsets + mean, inverse(deviation))
    filled[offsets != 0] = 1  # the column's lowest value is stored as 0
    size = np.hypot(offsets + mean, deviation)
    nonzero_size = size / np.sqrt(np.maximum(filled, 1 / nodes))
    spread = np.where(filled == 1, deviation, nonzero_size)
    smallest = max(SMALLEST_SPREAD, SMALLEST_RELATIVE_SPREAD * min(size.max(), 1))
    far = (filled == 1) & (abs(offsets + mean) > FARTHEST_MEAN * deviation)
    tiny = (spread < smallest) & (filled > np.minimum(FEW_VALUES / nodes, 0.5))
    bad = (size > LARGEST_SIZE) | ((spread > 0) & (far | tiny))
    names = manifest.feature_names
    named = [names[at] if names else f"column {at}" for at in np.flatnonzero(bad)]
    chosen = bad & (how == "auto")
    centred = chosen & (filled > 0.5)  # a column of mostly zeros keeps them, and so stays sparse
    scale = np.where(chosen, inverse(np.where(centred, deviation, nonzero_size)), np.float32(1))
    return Scaling(offsets + np.where(centred, mean, 0), scale, named)


def _owned_columns(manifest: Manifest) -> HostArray | None:
    """Return which node type each column belongs to, as types × columns, unless types share any."""
    if not manifest.node_type_columns or not manifest.node_type_counts:
        return None
    (starts, stops), columns = (
        np.transpose(manifest.node_type_columns),
        np.arange(manifest.features),
    )
    owned = (starts[:, None] <= columns) & (columns < stops[:, None])
    return owned if (owned.sum(0) <= 1).all() else None


def _statistics(
    features: Features, nodes: HostArray, comm: Communicator
) -> tuple[HostArray, HostArray, HostArray]:
    """Return each column's share of non-zero values, its mean and its standard deviation."""
    width = features.shape[1]
    if isinstance(features, np.ndarray):
        counts = sum((np.count_nonzero(block, 0) for block in _blocks(features)), np.zeros(width))
        filled, mean = comm.allreduce(np.stack([counts, features.sum(0, np.float64)])) / nodes
        squares = sum((np.square(block - mean).sum(0) for block in _blocks(features)), 0 * mean)
    else:
        columns, values = features.indices, features.data
        counts, sums = (np.bincount(columns, each, width) for each in (None, values))
        filled, mean = comm.allreduce(np.array([counts, sums], np.float64)) / nodes
        of_zeros = (comm.rank == 0) * nodes * (1 - filled) * mean**2
        squares = of_zeros + np.bincount(columns, np.square(values - mean[columns]), width)
    deviation = np.sqrt(comm.allreduce(squares) / nodes)
    rounding = np.maximum(1e-7 * abs(mean), np.finfo(np.float32).tiny)  # which is no spread
    return filled, mean, np.where(deviation > rounding, deviation, 0)


def _scaled(features: Features, means: HostArray, types: HostArray, scale: HostArray) -> Features:
    """Return (features - means[types]) × scale, in float64. Dense features are overwritten."""
    if not means.any() and (scale == 1).all():
        return features
    if isinstance(features, np.ndarray):
        for block, own in zip(_blocks(features), _blocks(types, len(scale)), strict=True):
            block[:] = (block - means[own]) * scale
        return features
    centred = features - csr_array(means)[types]
    return csr_array(centred @ diags_array(scale), dtype=np.float32).sorted_indices()


def _blocks(rows: HostArray, width: int = 0) -> list[HostArray]:
    step = max(1, BLOCK_VALUES // (width or rows.shape[1]))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def inverse(sizes: HostArray) -> HostArray:
    """Return one over each size, and 0 for 0, so that an empty row or a constant column is zero."""
    result: HostArray = np.divide(1, sizes, out=np.zeros(len(sizes), np.float32), where=sizes > 0)
    return result
