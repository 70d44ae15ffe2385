"""Gives each node its position: part after part, and within a part community after community."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.limits import MOST_PART_ROWS, index_type
from snimpi.graph.partitioning.communities import Level, community_order
from snimpi.graph.spool import Piles, Reordered, Rows, Spool, groups, team_bounds
from snimpi.graph.team import Team


@dataclass(frozen=True)
class Layout:
    offsets: list[int]  # of the parts
    positions: NDArray[Any]  # by node

    def piles(self, team: Team, entries: Iterable[tuple[Any, Any]], scratch: Path) -> Piles:
        """Return piles of positions, none across parts, given nodes and their entries."""
        placed = ((self.positions[nodes], each) for nodes, each in entries)
        return Piles(sorted({*self.offsets, *team_bounds(team, self.offsets[-1], placed)}), scratch)

    def reordered(self, rows: Rows, scratch: Path) -> Reordered:
        """Move the rows to their positions. They are then gone from `rows`."""
        piles = self.piles(rows.team, [(rows.own, rows.entries)], scratch)
        moved = Reordered(rows.numbered(), self.positions, piles, rows.team)
        rows.discard()
        return moved

    def node_ids(self) -> NDArray[np.int64]:
        """Return the node at each position."""
        nodes = np.empty(len(self.positions), np.int64)
        nodes[self.positions] = np.arange(len(nodes), dtype=self.positions.dtype)
        return nodes


class Tally:
    """Each part's figures, gathered as its edges are written."""

    def __init__(self, offsets: list[int]) -> None:
        self.offsets = offsets
        self.counts = counts = np.zeros((6, len(offsets) - 1), np.int64)
        self.edges, self.cut_edges, self.halo_rows, self.sent_rows = counts[:4]
        self.feature_entries, self.typed_edges = counts[4:]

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


def lay_out(graph: Rows, owners: NDArray[Any], parts: int, scratch: Path) -> Layout:
    """Place neighbours close together, so that aggregation finds their rows in the cache."""
    team, own = graph.team, graph.team.share(parts)
    sizes = team.add_up(np.bincount(owners[graph.own], minlength=parts))
    if sizes.max() > MOST_PART_ROWS:
        raise InputError(
            f"Part {sizes.argmax()} would have {sizes.max():,} rows; the limit is "
            f"{MOST_PART_ROWS:,}.\nGive more --parts."
        )
    offsets = [0, *np.cumsum(sizes).tolist()]
    nodes = np.flatnonzero((owners >= own.start) & (owners < own.stop))
    nodes = nodes[np.argsort(owners[nodes], kind="stable")].astype(index_type(len(owners)))
    first = offsets[own.start]

    def positions() -> NDArray[Any]:
        places = np.zeros(len(owners), nodes.dtype)
        places[nodes] = np.arange(first, first + len(nodes), dtype=nodes.dtype)
        return team.add_up(places)

    inner = _inner_edges(graph, owners, positions(), offsets, Spool(scratch))
    for part in own:
        members = nodes[offsets[part] - first : offsets[part + 1] - first]
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            edges = Rows(inner.drain(part), Team(), Path(folder))
            level = Level(edges, edges.entries.astype(np.int64))
            members[:] = members[community_order(level, Path(folder))]
    return Layout(offsets, positions())


def _inner_edges(
    graph: Rows, owners: NDArray[Any], places: NDArray[Any], offsets: list[int], spool: Spool
) -> Spool:
    """Give each part a pile of the edges among its own rows."""
    for rows, block in graph.numbered():
        for part, chosen in groups(owners[rows]):
            own, count = block[chosen], offsets[part + 1] - offsets[part]
            columns = places.take(own.indices) - offsets[part]
            inside = np.flatnonzero((columns >= 0) & (columns < count))
            indptr = np.searchsorted(inside, own.indptr).astype(columns.dtype)
            entries = np.ones(len(inside), bool), columns[inside], indptr
            spool.put(csr_array(entries, (len(chosen), count)), part)
    spool.join(graph.team)
    return spool
