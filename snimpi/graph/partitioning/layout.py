"""Gives each node its position: part after part, and within a part community after community."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.arrays import block_bounds
from snimpi.graph.limits import MOST_PART_ROWS, index_type
from snimpi.graph.partitioning.adjacency import Adjacency
from snimpi.graph.partitioning.communities import Level, community_order
from snimpi.graph.spool import Spool, groups, numbered


@dataclass(frozen=True)
class Layout:
    offsets: list[int]  # of the parts
    node_ids: NDArray[np.int64]  # by position
    positions: NDArray[Any]  # by node

    def bounds(self, entries: NDArray[Any]) -> list[int]:
        """Cut the positions into blocks, none across parts, given each node's entries."""
        return sorted({*self.offsets, *block_bounds(entries[self.node_ids])})


class Tally:
    """Each part's figures, gathered as its edges are written."""

    def __init__(self, offsets: list[int]) -> None:
        self.offsets = offsets
        counts = np.zeros((5, len(self.offsets) - 1), np.int64)
        self.edges, self.cut_edges, self.halo_rows, self.sent_rows, self.feature_entries = counts
        self.typed_edges = np.zeros_like(self.edges)

    def counted(self, blocks: Iterable[csr_array], part: int) -> Iterator[csr_array]:
        first, last = self.offsets[part : part + 2]
        needed = np.zeros(self.offsets[-1], bool)
        for block in blocks:
            remote = block.indices[(block.indices < first) | (block.indices >= last)]
            needed[remote] = True
            self.edges[part] += block.nnz
            self.cut_edges[part] += len(remote)
            yield block
        halo = np.flatnonzero(needed)
        self.halo_rows[part] = len(halo)
        self.sent_rows += np.diff(np.searchsorted(halo, self.offsets))


def lay_out(graph: Adjacency, owners: NDArray[Any], parts: int, scratch: Path) -> Layout:
    """Place neighbours close together, so that aggregation finds their rows in the cache."""
    sizes = np.bincount(owners, minlength=parts)
    if sizes.max() > MOST_PART_ROWS:
        raise InputError(
            f"Part {sizes.argmax()} would have {sizes.max():,} rows; the limit is "
            f"{MOST_PART_ROWS:,}.\nGive more --parts."
        )
    offsets = [0, *np.cumsum(sizes).tolist()]
    node_ids = np.argsort(owners, kind="stable")
    places = _inverse(node_ids)
    inner, degrees = _inner_edges(graph, owners, places, offsets, Spool(scratch))
    for part, (first, last) in enumerate(pairwise(offsets)):
        members = node_ids[first:last]
        level = Level(partial(inner.read, part), degrees[members].astype(float), degrees[members])
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            node_ids[first:last] = members[community_order(level, Path(folder))]
        inner.discard(part)
    return Layout(offsets, node_ids, _inverse(node_ids))


def _inverse(order: NDArray[Any]) -> NDArray[Any]:
    places = np.empty(len(order), index_type(len(order)))
    places[order] = np.arange(len(order))
    return places


def _inner_edges(
    graph: Adjacency, owners: NDArray[Any], places: NDArray[Any], offsets: list[int], spool: Spool
) -> tuple[Spool, NDArray[np.int64]]:
    """Spool each part's edges among its own rows, and count them per node."""
    degrees = np.zeros(graph.nodes, np.int64)
    for rows, block in numbered(graph.blocks()):
        for part, chosen in groups(owners[rows]):
            own, count = block[chosen], offsets[part + 1] - offsets[part]
            columns = places[own.indices] - offsets[part]
            inside = np.flatnonzero((columns >= 0) & (columns < count))
            indptr = np.searchsorted(inside, own.indptr).astype(columns.dtype)
            entries = np.ones(len(inside), bool), columns[inside], indptr
            spool.put(csr_array(entries, (len(chosen), count)), part)
            degrees[rows.start + chosen] = np.diff(indptr)
    return spool, degrees
