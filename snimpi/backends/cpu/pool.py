"""Memory that is used again and again, since fresh pages cost more than a pass over them."""

import weakref
from collections.abc import Callable

import numpy as np

from snimpi.backends.base import HostArray

CACHE_LINE = 64
POOLED_FROM = 1 << 16  # bytes; malloc keeps smaller blocks itself
SLACK = 2  # a block serves requests down to its size over this


def aligned_zeros(size: int) -> HostArray:
    # Rows that start on a cache line span one line fewer. NumPy asks for huge pages itself.
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


class Pool:
    def __init__(self, allocate: Callable[[int], HostArray] = aligned_zeros) -> None:
        self.idle: list[HostArray] = []
        self._allocate = allocate

    def take(self, size: int) -> HostArray:
        """So many bytes, which come back by themselves when the last view of them has gone."""
        if size < POOLED_FROM:
            return aligned_zeros(size)
        block = self._block_for(size)
        # Views of an array that wraps a memoryview refer to that array, not to the block.
        lent = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(lent, self.idle.append, block)
        return lent

    def _block_for(self, size: int) -> HostArray:
        sizes = [(len(block), place) for place, block in enumerate(self.idle)]
        if fitting := [each for each in sizes if size <= each[0] <= SLACK * size]:
            return self.idle.pop(min(fitting)[1])
        if outgrown := [each for each in sizes if size / SLACK <= each[0] < size]:
            del self.idle[max(outgrown)[1]]  # the new block will serve its users too
        return self._allocate(size)
