"""Sparse and dense matrix products."""

from functools import cached_property

import numpy as np

from snimpi._core import products
from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.cpu.device import Device
from snimpi.backends.scratch import Scratch

ROWS_PER_THREAD = 256  # the fewest that repay a thread's own copy of a weight's gradient


class Products(Device):
    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch(self)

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
        products.spmm(
            matrix.starts, matrix.columns, matrix.values, rows, present, out, add, self.threads
        )

    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        shape = weight.shape[::-1] if transpose else weight.shape
        require_shapes((shape, (rows.shape[1], out.shape[1])), (len(rows), len(out)))
        products.matmul(rows, weight, out, add, transpose, self.threads)

    def outer_sum(self, left: Array, right: Array, out: Array) -> None:
        require_shapes((out.shape, (left.shape[1], right.shape[1])), (len(left), len(right)))
        threads = min(self.threads, len(left) // ROWS_PER_THREAD)
        if threads <= 1:
            products.outer_sums(left, right, out[None])
            return
        shares = self._scratch.array("shares", (threads, *out.shape))
        products.outer_sums(left, right, shares)
        np.sum(shares, axis=0, out=out)
