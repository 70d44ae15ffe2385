"""Divides a sparse matrix into tasks of bounded length, for the SpMM and for attention."""

import functools
from dataclasses import dataclass

import numpy as np

from snimpi.backends.base import Array, HostArray, Sparse
from snimpi.backends.cuda.kernels import BLOCK, MOST_THREADS, WARP, Kernels, power_of_two

WINDOW = 256  # rows that are sorted together; few, so that neighbours still meet in the cache


@dataclass(frozen=True)
class Tuning:
    """What `python -m benchmarks.gpu sweep` varies."""

    block: int = BLOCK  # threads
    piece: int = 512  # entries; a longer row would leave the GPU waiting for one warp
    in_flight: int = 4  # rows that a thread asks for before it needs the first

    def __post_init__(self) -> None:
        whole_warps = 0 < self.block <= MOST_THREADS and self.block % WARP == 0
        if not whole_warps or self.piece < 1 or self.in_flight not in (1, 2, 4, 8, 16, 32):
            raise ValueError(
                f"{self} needs a block of 1 to 32 whole warps, a piece of at least 1, "
                "and a power of two up to 32 in flight"
            )

    def kernels(self, beside: str) -> Kernels:
        return _compiled(beside, self.block, self.in_flight)

    def lanes(self, wanted: int) -> int:
        """Return the lanes of a `Group` in tasks.cuh that has work for `wanted` threads."""
        return min(WARP, power_of_two(max(wanted, self.in_flight)))


@functools.cache
def _compiled(beside: str, block: int, in_flight: int) -> Kernels:
    return Kernels(beside, BLOCK=block, IN_FLIGHT=in_flight)


@dataclass(frozen=True)
class SplitSparse(Sparse):
    """A matrix with what `divide` makes of it."""

    tasks: Array
    long_rows: Array
    first_piece: Array
    pieces: int
    empty_rows: int
    scales: tuple[Array, Array] = None, None  # of the rows and the columns, for the SpMM alone

    def task_count(self, add: bool) -> int:
        return len(self.tasks) - add * self.empty_rows


def divide(starts: HostArray, lengths: HostArray, piece: int) -> tuple[HostArray, ...]:
    """The `Task`s of tasks.cuh, the long rows, and each one's first piece and one more: all int64.

    The long rows' pieces come first, and the empty rows last. A block lasts as long as its longest
    task, so a row's pieces are equal, and the rows between are sorted by length.
    """
    long_rows = np.flatnonzero(lengths > piece)
    counts = -(-lengths[long_rows] // piece)
    first_piece = np.concatenate([[0], np.cumsum(counts)])
    owners, of = np.repeat(long_rows, counts), np.repeat(counts, counts)
    number = np.arange(len(owners)) - np.repeat(first_piece[:-1], counts)
    begins, ends = (starts[owners] + lengths[owners] * n // of for n in (number, number + 1))

    short = np.flatnonzero((lengths > 0) & (lengths <= piece))
    short = short[np.argsort(short // WINDOW * piece - lengths[short], kind="stable")]
    whole = np.concatenate([short, np.flatnonzero(lengths == 0)])
    rows, taken = np.append(owners, whole), np.append(ends - begins, lengths[whole])
    tasks = np.stack([np.append(begins, starts[whole]), rows << 32 | taken], axis=1)
    return tasks, long_rows, first_piece
