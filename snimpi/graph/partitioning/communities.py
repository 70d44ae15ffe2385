"""Finds communities within communities (the Louvain method), reading edges a block at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi._core.labelling import Labelling
from snimpi.graph import limits
from snimpi.graph.arrays import block_bounds
from snimpi.graph.spool import Spool, groups, numbered

MOST_SWEEPS = 12
SETTLED = 0.01  # share of nodes that moved in a sweep, under which it is the last
STALLED = 0.9  # a level that keeps this share of its connected nodes is the last


@dataclass(frozen=True)
class Level:
    """A symmetric graph whose nodes may stand for communities of a finer one."""

    blocks: Callable[[], Iterable[csr_array]]
    sizes: NDArray[np.float64]
    degrees: NDArray[Any]  # stored entries per row
    weighted: bool = False  # whether the entries count finer edges

    def settle(self, labelling: Labelling, crowding: float, capacity: float = np.inf) -> None:
        """Move nodes between labels until few of them want to."""
        for _ in range(MOST_SWEEPS):
            moves = 0
            for rows, block in numbered(self.blocks()):
                weights = block.data if self.weighted else None
                moves += labelling.sweep(
                    rows.start, block.indptr, block.indices, weights, crowding, capacity
                )
            if moves <= SETTLED * len(self.sizes):
                return

    def contracted(self, labels: NDArray[np.int64], scratch: Path) -> "Level":
        """Return the graph between the labels, without the edges inside each."""
        count = int(labels.max()) + 1
        bounds = block_bounds(np.minimum(np.bincount(labels, self.degrees), count).astype(np.int64))
        narrow, piles, spool = (
            labels.astype(limits.index_type(count)),
            Spool(scratch),
            Spool(scratch),
        )
        for rows, block in numbered(self.blocks()):
            ends = np.repeat(narrow[rows], np.diff(block.indptr)), narrow[block.indices]
            between = ends[0] != ends[1]
            weights = block.data[between] if self.weighted else np.ones(between.sum(), np.float32)
            heads, tails = ends[0][between], ends[1][between]
            for pile, chosen in groups(np.searchsorted(bounds, heads, "right") - 1):
                piles.put((weights[chosen], heads[chosen] - bounds[pile], tails[chosen]), pile)
        degrees = []
        for pile, height in enumerate(np.diff(bounds)):
            merged = _summed(piles.drain(pile), (int(height), count))
            degrees.append(np.diff(merged.indptr))
            spool.put(merged)
        sizes = np.bincount(labels, self.sizes).astype(np.float64)
        return Level(spool.read, sizes, np.concatenate(degrees), weighted=True)


def _summed(runs: Iterable[tuple[Any, ...]], shape: tuple[int, int]) -> csr_array:
    """Add up runs of (values, rows, columns), holding about a block of them at a time."""
    total: Any = csr_array(shape, dtype=np.float32)
    backlog = []
    for run in chain(runs, [None]):
        backlog += [run] if run else []
        if backlog and (not run or sum(len(each[0]) for each in backlog) > limits.BLOCK_ENTRIES):
            values, rows, columns = map(np.concatenate, zip(*backlog, strict=True))
            total, backlog = total + csr_array((values, (rows, columns)), shape), []
    return csr_array(total)


def community_order(level: Level, scratch: Path) -> NDArray[np.intp]:
    """Return the nodes in an order in which each community of each level is consecutive."""
    parents = []  # for each level, the next one's node for each of its own
    # With sizes proportional to degrees, this makes a label's score its gain in modularity.
    crowding = level.degrees.sum() / max(level.sizes.sum(), 1) ** 2
    while connected := np.count_nonzero(level.degrees):
        labels = np.arange(len(level.sizes))
        level.settle(Labelling(labels, level.sizes, len(labels)), crowding)
        labels = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        if len(labels) - labels.max() - 1 <= (1 - STALLED) * connected:
            break
        level = level.contracted(labels, scratch)
        parents.append(labels)
    order = np.arange(len(level.sizes))
    for labels in reversed(parents):
        order = np.argsort(np.argsort(order)[labels], kind="stable")
    return order
