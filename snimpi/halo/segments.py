"""How an array of rows divides among the peers."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsInt

import numpy as np

from snimpi.backends.base import Array, HostArray

Peers = frozenset[int]
Runs = Iterable[tuple[int, slice]]  # each a peer, and its rows in a block


def messages(block: Array, runs: Runs) -> list[tuple[int, Array]]:
    return [(peer, block[run]) for peer, run in runs]


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of rows, one per peer in rank order. Iterating gives (peer, slice)."""

    counts: tuple[int, ...]  # for every rank; 0 where it is no peer
    shown: Peers | None = None  # the peers that iterating gives, if not all

    @classmethod
    def of(cls, counts: Iterable[SupportsInt]) -> "Segments":
        return cls(tuple(map(int, counts)))

    @cached_property
    def _runs(self) -> list[tuple[int, slice]]:
        ends = np.cumsum(self.counts).tolist()
        runs = [(p, slice(ends[p] - n, ends[p])) for p, n in enumerate(self.counts) if n]
        return [(peer, run) for peer, run in runs if self.shown is None or peer in self.shown]

    def __iter__(self) -> Iterator[tuple[int, slice]]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    @cached_property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def ranks(self) -> HostArray:
        """The peer of each row."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def peers(self) -> Peers:
        return frozenset(peer for peer, _ in self)

    def only(self, peers: Collection[int]) -> "Segments":
        """Return the same segments, of which iterating gives only these peers'."""
        return self if self.peers == peers else Segments(self.counts, frozenset(peers))

    def split(self, block: HostArray) -> list[HostArray]:
        """Cut an array into one piece for every rank, whether or not it is a peer."""
        return np.split(block, np.cumsum(self.counts)[:-1])

    def subset(self, kept: HostArray) -> "Segments":
        """Return the segments that remain of the rows marked in the mask `kept`."""
        return Segments.of(np.count_nonzero(piece) for piece in self.split(kept))

    def each(self, rows: int) -> "Segments":
        """Return segments with this many rows for each peer."""
        return Segments.of(rows if count else 0 for count in self.counts)

    def share(self, ratio: float) -> "Segments":
        """Return segments that hold this share of each one's rows, rounded up."""
        return Segments.of(
            math.ceil(ratio * count - 1e-9) or min(1, count) for count in self.counts
        )
