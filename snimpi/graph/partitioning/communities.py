"""Finds communities within communities (the Louvain method), reading edges a block at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi._core.labelling import grant, propose
from snimpi.graph import limits
from snimpi.graph.spool import Piles, Rows, team_bounds

MOST_SWEEPS = 12
SETTLED = 0.01  # share of nodes that moved in a sweep, under which it is the last
STALLED = 0.9  # a level that keeps this share of its connected nodes is the last


@dataclass(frozen=True)
class Level:
    """A symmetric graph whose nodes may stand for communities of a finer one.

    Each rank has equally many of its blocks, and the labels of all its nodes.
    """

    edges: Rows
    sizes: NDArray[np.int64]  # of the own rows
    weighted: bool = False  # whether the entries count finer edges

    def crowding(self) -> float:
        """Return the factor that makes a label's score its gain in modularity.

        That is exact where the sizes are proportional to the degrees.
        """
        return float(self.edges.total / max(self.edges.team.total(self.sizes.sum()), 1) ** 2)

    def summed(self, values: NDArray[Any], labels: NDArray[Any], count: int) -> NDArray[np.int64]:
        """Return each label's sum of `values`, of which each rank gives those of its own rows."""
        sums = np.zeros(count, np.int64)
        np.add.at(sums, labels[self.edges.own], values.astype(np.int64, copy=False))
        return self.edges.team.add_up(sums)

    def settle(self, labels: NDArray[Any], count: int, crowding: float, capacity: float) -> None:
        """Move nodes between `count` labels until few of them want to."""
        loads, pull = self.summed(self.sizes, labels, count), np.zeros(count, np.float32)
        for _ in range(MOST_SWEEPS):
            moved = 0
            for rows, block in self.edges.numbered():
                sizes = self.sizes[rows.start - self.edges.own.start :]
                edges = block.indptr, block.indices, block.data if self.weighted else None
                moves = propose(labels, loads, pull, rows.start, sizes, *edges, crowding, capacity)
                for each in self.edges.team.gather(moves):
                    moved += grant(labels, loads, each, capacity)
            if moved <= SETTLED * len(labels):
                return

    def communities(self, crowding: float, capacity: float = np.inf) -> NDArray[Any] | None:
        """Return each node's community, numbered from 0, or None if hardly any nodes join up."""
        nodes, index = self.edges.height, limits.index_type(self.edges.height)
        connected = self.edges.team.total(np.count_nonzero(self.edges.entries))
        labels: NDArray[Any] = np.arange(nodes, dtype=index)
        used = np.zeros(nodes, bool)
        self.settle(labels, nodes, crowding, capacity)
        used[labels] = True
        if nodes - np.count_nonzero(used) <= (1 - STALLED) * connected:
            return None
        return np.asarray((np.cumsum(used, dtype=index) - 1)[labels])

    def contracted(self, labels: NDArray[Any], scratch: Path) -> "Level":
        """Return the graph between the labels, without the edges inside each."""
        team, count = self.edges.team, int(labels.max()) + 1
        most, some = (
            self.summed(self.edges.entries, labels, count).clip(max=count),
            team.share(count),
        )
        entries = np.arange(some.start, some.stop), most[some.start : some.stop]
        piles = Piles(team_bounds(team, count, [entries]), scratch)
        for rows, block in self.edges.numbered():
            ends = np.repeat(labels[rows], np.diff(block.indptr)), labels.take(block.indices)
            between = np.flatnonzero(ends[0] != ends[1])
            weights = block.data[between].astype(np.float32)
            weights = weights if self.weighted else np.ones_like(weights)
            heads, tails = ends[0][between], ends[1][between]
            for pile, chosen in piles.places(heads):
                piles.put(
                    (weights[chosen], heads[chosen] - piles.bounds[pile], tails[chosen]), pile
                )
        blocks = (_merged(runs, (height, count)) for height, runs in piles.own(team))
        edges = Rows(blocks, team, scratch)
        return Level(edges, self.summed(self.sizes, labels, count)[edges.own], weighted=True)


def _merged(runs: Iterable[tuple[Any, ...]], shape: tuple[int, int]) -> csr_array:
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
    parents, crowding = [], level.crowding()  # for each level, the next one's node for each node
    while (labels := level.communities(crowding)) is not None:
        level = level.contracted(labels, scratch)
        parents.append(labels)
    order = np.arange(level.edges.height)
    for labels in reversed(parents):
        order = np.argsort(np.argsort(order)[labels], kind="stable")
    return order
