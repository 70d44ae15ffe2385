"""Sparse and dense matrix products."""

import numpy as np

from snimpi._core import products
from snimpi.backends.base import BF16, Array, Sparse, require_shapes
from snimpi.backends.cpu import panels
from snimpi.backends.cpu.device import CpuDevice
from snimpi.backends.cpu.panels import FactoredSparse
from snimpi.backends.factored import Factored, Scale

ROWS_PER_THREAD = 256  # the fewest that repay a thread's own copy of a weight's gradient
SKIP_BELOW = 0.4  # share of nonzero values under which BLAS is the slower
SAMPLED_ROWS = 64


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
        job = *edges_of(matrix), rows, present, out, add, self.threads
        if isinstance(matrix, FactoredSparse) and panels.pay(matrix, rows, out):
            in_bytes = self.sums_in_bytes
            steps = panels.byte_steps(matrix, rows, present, self.threads) if in_bytes else None
            panel = self.empty((len(rows), panels.PANEL_BYTES // 4), np.uint32)
            products.spmm(*job, panel=panel, steps=steps)
        else:
            products.spmm(*job)

    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        full = weight.T if transpose else weight
        require_shapes((full.shape, (rows.shape[1], out.shape[1])), (len(rows), len(out)))
        skipping = _skipping_zeros_pays(rows, full)
        if full.size and _tiles_pay(skipping, rows, rows):
            full = self.cast(np.ascontiguousarray(full), rows.dtype)
            products.matmul_by_tiles(rows, full, out, add, skipping, self.threads)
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
            products.transposed_matmuls_by_tiles(left, right, shares, skipping)
        else:
            products.transposed_matmuls(left, right, shares, skipping)
        for share in shares[1:]:
            shares[0] += share
        out[:] = shares[0]


def edges_of(matrix: Sparse) -> tuple[Array, Array, Array, bool, Scale, Scale]:
    factors = matrix.factors if isinstance(matrix, FactoredSparse) else (False, None, None)
    return matrix.starts, matrix.columns, matrix.values, *factors


def _tiles_pay(skipping: bool, left: Array, right: Array) -> bool:
    """Whether to use the tiled kernel. It skips zeros only in bf16."""
    suit = left.dtype == right.dtype in products.TILED_TYPES and left.size and right.size
    return bool(suit) and (left.dtype == BF16 or not skipping)


def _skipping_zeros_pays(rows: Array, full: Array) -> bool:
    return full.shape[1] >= products.LEAST_FULL_WIDTH and _mostly_zero(rows)


def _mostly_zero(rows: Array) -> bool:
    sample = rows[:: max(1, len(rows) // SAMPLED_ROWS)]
    nonzero = sample << 1 if sample.dtype == BF16 else sample != 0  # either zero may have a sign
    return bool(np.count_nonzero(nonzero) < SKIP_BELOW * sample.size)
