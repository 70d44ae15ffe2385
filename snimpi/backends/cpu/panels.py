"""When the CPU's SpMM copies its rows into panels, how wide those are, and whether of bytes."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from snimpi._core import products
from snimpi.backends.base import BF16, Array, Backend, Sparse
from snimpi.backends.cpu.pool import CACHE_LINE
from snimpi.backends.factored import Scale

PANEL_COLUMNS = 64  # the most, as the rows are stored
PANELS_FROM_READS = 16  # of each row by an SpMM, at which they repay its copy into panels
PANELS_FROM_BYTES = 2**20  # of the rows; fewer stay in the cache as they are
PANELS_FROM_SHARE = 0.4  # of the rows that are used, since a panel has all
TRIALS = 3  # of each width
LEVELS = 127  # of a byte, on either side of 0
SAMPLED_ROWS = 256


@dataclass(frozen=True)
class FactoredSparse(Sparse):
    """A `Factored` matrix for the CPU's SpMM. Its `values` are None if all are 1."""

    factors: tuple[bool, Scale, Scale]  # loops, and the scales of the rows and the columns
    # For rows of a width and a value's size, the seconds that a line took in panels of each width.
    trials: dict[tuple[int, int], dict[int, list[float]]] = field(default_factory=dict)


def pay(matrix: FactoredSparse, rows: Array, out: Array) -> bool:
    """Only a route's own edges are factored, so sums of features keep their bits in any batch."""
    if rows.dtype != out.dtype or rows.nbytes < PANELS_FROM_BYTES:
        return False
    scales = (each for each in matrix.factors[1:] if each is not None)
    used = min((int(np.count_nonzero(each)) / len(each) for each in scales), default=1)
    return used > PANELS_FROM_SHARE and used * len(matrix.columns) > PANELS_FROM_READS * len(rows)


def lend(backend: Backend, matrix: FactoredSparse, rows: Array, size: int) -> Iterator[Array]:
    """Yield a panel for each group of columns, whose values take `size` bytes there.

    The best width depends on the processor's caches and changes no result, so each is timed.
    """
    count, width = rows.shape
    left = -(-width * size // CACHE_LINE)
    most = min(left, PANEL_COLUMNS * rows.itemsize // CACHE_LINE, products.MOST_PANEL_LINES)
    trials = matrix.trials.setdefault((width, size), {min(n, most): [] for n in (1, 2, 4)})
    memory = backend.empty(count * most * CACHE_LINE // 4, np.uint32)
    while left:
        untried = [lines for lines in trials if lines <= left and len(trials[lines]) < TRIALS]
        best = min(trials, key=lambda lines: min(trials[lines], default=np.inf))
        lines = max(untried, default=min(best, left))
        began = time.perf_counter()
        yield memory[: count * lines * CACHE_LINE // 4].reshape(count, -1)
        if untried:
            trials[lines].append((time.perf_counter() - began) / lines)
        left -= lines


def byte_steps(
    matrix: FactoredSparse, rows: Array, present: Array | None, threads: int
) -> Array | None:
    """Return the value of a byte's step in each column, or None if bytes would not serve.

    They do not serve weighted edges, or where outliers would leave most rows under one step.
    """
    if matrix.values is not None or rows.dtype != BF16:
        return None
    scale = matrix.factors[2]
    tops = products.column_tops(rows, scale, present, threads)
    if not tops.max() < 1e30:  # bf16 passes an overflow on
        return None
    steps = tops.clip(1e-28) / np.float32(LEVELS)
    sizes = np.ones(len(rows), np.float32) if scale is None else scale
    used = np.flatnonzero(sizes if present is None else sizes * present)
    some = used[:: max(1, len(used) // SAMPLED_ROWS)]
    sample = (rows[some].astype(np.uint32) << 16).view(np.float32) * sizes[some, None]
    levels = np.abs(sample / steps).mean(1)
    if 2 * np.count_nonzero(levels >= 1) < np.count_nonzero(levels):
        return None
    return np.pad(steps, (0, CACHE_LINE), constant_values=1)
