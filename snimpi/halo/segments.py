"""How a block of rows divides among peers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsInt

import numpy as np

from snimpi.backends.base import Array, HostArray


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of rows, one per peer in rank order. Iterating gives (peer, slice)."""

    counts: tuple[int, ...]  # for every rank; 0 where it is no peer

    @classmethod
    def of(cls, counts: Iterable[SupportsInt]) -> "Segments":
        return cls(tuple(map(int, counts)))

    @cached_property
    def _runs(self) -> list[tuple[int, slice]]:
        ends = np.cumsum(self.counts).tolist()
        return [(p, slice(ends[p] - n, ends[p])) for p, n in enumerate(self.counts) if n]

    def __iter__(self) -> Iterator[tuple[int, slice]]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    @cached_property
    def rows(self) -> int:
        return sum(self.counts)

    def messages(self, block: Array) -> list[tuple[int, Array]]:
        return [(peer, block[run]) for peer, run in self]

    def split(self, block: HostArray) -> list[HostArray]:
        """One piece for every rank, peer or not."""
        return np.split(block, np.cumsum(self.counts)[:-1])

    def subset(self, kept: HostArray) -> "Segments":
        """The segments that remain of the rows marked in the mask `kept`."""
        return Segments.of(np.count_nonzero(piece) for piece in self.split(kept))
