"""When the CPU's SpMM copies its rows into panels, and when those hold bytes."""

from dataclasses import dataclass

import numpy as np

from snimpi._core import kernels, products
from snimpi.backends.base import BF16, Array, Sparse
from snimpi.backends.cpu.pool import CACHE_LINE
from snimpi.backends.factored import Scale

# Of a row in a panel. Two lines of the baseline's narrow vectors would not fit its registers.
PANEL_BYTES = CACHE_LINE * (2 if kernels.simd_level() in ("avx2", "avx512") else 1)
PANELS_FROM_READS = 16  # of each row by an SpMM, at which they repay its copy into panels
PANELS_FROM_BYTES = 2**20  # of the rows; fewer stay in the cache as they are
PANELS_FROM_SHARE = 0.4  # of the rows that are used, since a panel has all
LEVELS = 127  # of a byte, on either side of 0
SAMPLED_ROWS = 256


@dataclass(frozen=True)
class FactoredSparse(Sparse):
    """A `Factored` matrix for the CPU's SpMM. Its `values` are None if all are 1."""

    factors: tuple[bool, Scale, Scale]  # loops, and the scales of the rows and the columns


def pay(matrix: FactoredSparse, rows: Array, out: Array) -> bool:
    """Only a route's own edges are factored, so sums of features keep their bits in any batch."""
    if rows.dtype != out.dtype or rows.nbytes < PANELS_FROM_BYTES:
        return False
    scales = (each for each in matrix.factors[1:] if each is not None)
    used = min((int(np.count_nonzero(each)) / len(each) for each in scales), default=1)
    return used > PANELS_FROM_SHARE and used * len(matrix.columns) > PANELS_FROM_READS * len(rows)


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
