"""Sparse and dense matrix products."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from snimpi._core import products, zero_skipping
from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.cpu.device import Device

ROWS_PER_THREAD = 256  # the fewest that repay a thread's own copy of a weight's gradient
PANEL = 64  # columns
PANELS_FROM_READS = 96  # of each row by an SpMM, at which they repay its copy into panels
SKIP_BELOW = 0.4  # share of nonzero values under which BLAS is the slower
SAMPLED_ROWS = 64


class Products(Device):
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
        edges = matrix.starts, matrix.columns, matrix.values
        if rows.shape[1] < 2 * PANEL or len(matrix.values) <= PANELS_FROM_READS * len(rows):
            products.spmm(*edges, rows, present, out, add, self.threads)
            return
        # A panel's rows lie side by side, so more of a row's neighbours stay in the cache.
        for first, last in pairwise([*range(0, rows.shape[1] - PANEL + 1, PANEL), rows.shape[1]]):
            panel = self.empty((len(rows), last - first))
            products.copy_columns(rows, first, panel, self.threads)
            products.spmm(*edges, panel, present, out[:, first:last], add, self.threads)
            del panel  # the next one takes its memory

    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        full = weight.T if transpose else weight
        require_shapes((full.shape, (rows.shape[1], out.shape[1])), (len(rows), len(out)))
        if _skipping_zeros_pays(rows, full):
            zero_skipping.matmul(rows, np.ascontiguousarray(full), out, add, self.threads)
        else:
            products.matmul(rows, weight, out, add, transpose, self.threads)

    def transposed_matmul(self, left: Array, right: Array, out: Array) -> None:
        require_shapes((out.shape, (left.shape[1], right.shape[1])), (len(left), len(right)))
        if _skipping_zeros_pays(left, right):
            self._sum_of_shares(zero_skipping.transposed_matmuls, left, right, out)
        elif _skipping_zeros_pays(right, left):
            self._sum_of_shares(zero_skipping.transposed_matmuls, right, left, out.T)
        else:
            self._sum_of_shares(products.transposed_matmuls, left, right, out)

    def _sum_of_shares(
        self, kernel: Callable[[Array, Array, Array], None], left: Array, right: Array, out: Array
    ) -> None:
        threads = max(1, min(self.threads, len(left) // ROWS_PER_THREAD))
        shares = self.empty((threads, *out.shape))
        kernel(left, right, shares)
        for share in shares[1:]:
            shares[0] += share
        out[:] = shares[0]


def _skipping_zeros_pays(rows: Array, full: Array) -> bool:
    sample = rows[:: max(1, len(rows) // SAMPLED_ROWS)]
    wide_enough: bool = full.shape[1] >= zero_skipping.LEAST_FULL_WIDTH
    return wide_enough and int(np.count_nonzero(sample != 0)) < SKIP_BELOW * sample.size
