"""Sparse and dense matrix products."""

from dataclasses import dataclass

import numpy as np

from snimpi._core import kernels, products
from snimpi.backends.base import BF16, Array, Sparse, require_shapes
from snimpi.backends.cpu.device import CpuDevice
from snimpi.backends.cpu.pool import CACHE_LINE
from snimpi.backends.factored import Factored, Scale

ROWS_PER_THREAD = 256  # the fewest that repay a thread's own copy of a weight's gradient
PANEL_COLUMNS = 64  # under AVX-512; narrower vectors do best with one cache line
PANELS_FROM_READS = 16  # of each row by an SpMM, at which they repay its copy into panels
PANELS_FROM_BYTES = 2**20  # of the rows; fewer stay in the cache as they are
PANELS_FROM_SHARE = 0.4  # of the rows that are used, since a panel has all
LEVEL = kernels.simd_level()
SKIP_BELOW = 0.4  # share of nonzero values under which BLAS is the slower
SAMPLED_ROWS = 64


@dataclass(frozen=True)
class FactoredSparse(Sparse):
    """A `Factored` matrix for the CPU's SpMM. Its `values` are None if all are 1."""

    factors: tuple[bool, Scale, Scale]  # loops, and the scales of the rows and the columns


class CpuProducts(CpuDevice):
    def factored(self, matrix: Factored) -> Sparse:
        edges = matrix.edges
        return FactoredSparse(
            matrix.shape,
            np.ascontiguousarray(edges.indptr, np.int64),
            np.ascontiguousarray(edges.indices, np.int32),
            np.ascontiguousarray(edges.data, np.float32) if matrix.weighted else None,
            (matrix.loops, matrix.row_scale, matrix.column_scale),
        )

    def spmm(
        self,
        matrix: Sparse,
        rows: Array,
        out: Array,
        *,
        add: bool = False,
        present: Array | None = None,
    ) -> None:
        require_shapes((matrix.shape, (len(out), len(rows))), (rows.shape[1], out.shape[1]))
        panel = None
        if rows.dtype == out.dtype and _panels_pay(matrix, rows):
            lines = -(-min(PANEL_COLUMNS, rows.shape[1]) * rows.itemsize // CACHE_LINE)
            words = (lines if LEVEL == "avx512" else 1) * CACHE_LINE // 4
            panel = self.empty((len(rows), words), np.uint32)
        products.spmm(*edges_of(matrix), rows, present, out, add, self.threads, panel=panel)

    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        full = weight.T if transpose else weight
        require_shapes((full.shape, (rows.shape[1], out.shape[1])), (len(rows), len(out)))
        skipping = _skipping_zeros_pays(rows, full)
        if full.size and _tiles_pay(skipping, rows, rows):
            full = self.cast(np.ascontiguousarray(full), rows.dtype)
            products.matmul_by_tiles(rows, full, out, add, self.threads)
            return
        if skipping:
            weight, transpose = np.ascontiguousarray(full), False
        products.matmul(rows, weight, out, add, transpose, skipping, self.threads)

    def transposed_matmul(self, left: Array, right: Array, out: Array) -> None:
        require_shapes((out.shape, (left.shape[1], right.shape[1])), (len(left), len(right)))
        skipping = _skipping_zeros_pays(left, right)
        if not skipping and (skipping := _skipping_zeros_pays(right, left)):
            left, right, out = right, left, out.T
        threads = max(1, min(self.threads, len(left) // ROWS_PER_THREAD))
        self.clear(shares := self.empty((threads, *out.shape)))
        if _tiles_pay(skipping, left, right):
            products.transposed_matmuls_by_tiles(left, right, shares)
        else:
            products.transposed_matmuls(left, right, shares, skipping)
        for share in shares[1:]:
            shares[0] += share
        out[:] = shares[0]


def edges_of(matrix: Sparse) -> tuple[Array, Array, Array, bool, Scale, Scale]:
    factors = matrix.factors if isinstance(matrix, FactoredSparse) else (False, None, None)
    return matrix.starts, matrix.columns, matrix.values, *factors


def _panels_pay(matrix: Sparse, rows: Array) -> bool:
    """Only a route's own edges qualify, so that sums of features keep their bits in any batch."""
    if not isinstance(matrix, FactoredSparse) or rows.nbytes < PANELS_FROM_BYTES:
        return False
    scales = (each for each in matrix.factors[1:] if each is not None)
    used = min((int(np.count_nonzero(each)) / len(each) for each in scales), default=1)
    return used > PANELS_FROM_SHARE and used * len(matrix.columns) > PANELS_FROM_READS * len(rows)


def _tiles_pay(skipping: bool, left: Array, right: Array) -> bool:
    """Whether to use the tiled kernel. On pairs of bf16 it is as quick as skipping zeros."""
    suit = left.dtype == right.dtype in products.TILED_TYPES and left.size and right.size
    return bool(suit) and (left.dtype == BF16 or not skipping)


def _skipping_zeros_pays(rows: Array, full: Array) -> bool:
    return full.shape[1] >= products.LEAST_FULL_WIDTH and _mostly_zero(rows)


def _mostly_zero(rows: Array) -> bool:
    sample = rows[:: max(1, len(rows) // SAMPLED_ROWS)]
    nonzero = sample << 1 if sample.dtype == BF16 else sample != 0  # either zero may have a sign
    return bool(np.count_nonzero(nonzero) < SKIP_BELOW * sample.size)
