"""Operations on each row by itself."""

import numpy as np

from snimpi._core import kernels
from snimpi.backends.base import Array, Dropout, Norm, Sparse, require_shapes
from snimpi.backends.cpu.device import CpuDevice


class CpuRows(CpuDevice):
    def gather(self, rows: Array, index: Array, out: Array) -> None:
        require_shapes((out.shape, (len(index), rows.shape[1])))
        kernels.copy(rows, index, out, None, self.threads)

    def scatter(self, rows: Array, index: Array, out: Array) -> None:
        require_shapes((rows.shape, (len(index), out.shape[1])))
        kernels.copy(rows, None, out, index, self.threads)

    def convert(self, rows: Array, out: Array) -> None:
        require_shapes((rows.shape, out.shape))
        kernels.copy(rows, None, out, None, self.threads)

    def copy_present(self, rows: Array, present: Array, out: Array) -> None:
        self.copy(rows, out)
        out[present == 0] = 0

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array) -> None:
        require_shapes((x.shape, out.shape), (y.shape, out.shape))
        kernels.combine(a, x, b, y, out, self.threads)

    def add_row(self, row: Array, out: Array) -> None:
        require_shapes((row.shape, out.shape[1:]))
        kernels.add_row(row, out, self.threads)

    def column_sums(self, rows: Array, out: Array) -> None:
        out[:] = kernels.column_sums(rows, self.threads)

    def orthonormalise(self, rows: Array) -> None:
        q, r = np.linalg.qr(rows.T.astype(np.float64))
        rows[:] = (q * np.sign(r.diagonal())).T  # the signs of Gram-Schmidt, as on a GPU

    def activate(
        self,
        rows: Array,
        bias: Array,
        norm: Norm | None,
        dropout: Dropout | None,
        out: Array | None = None,
    ) -> None:
        out = rows if out is None else out
        require_shapes((bias.shape, rows.shape[1:]), (rows.shape, out.shape))
        kernels.activate(rows, bias, norm, dropout, out, self.threads)

    def activate_backward(
        self, gradient: Array, rows: Array, rate: float, norm: Norm | None, bias_gradient: Array
    ) -> None:
        require_shapes((gradient.shape, rows.shape))
        sums = kernels.activate_backward(gradient, rows, 1 / (1 - rate), norm, self.threads)
        bias_gradient[:] = sums[0]
        if norm:
            norm.gain_gradient[:], norm.shift_gradient[:] = sums[1:]

    def dropout(self, rows: Array, dropout: Dropout, out: Array) -> None:
        require_shapes((rows.shape, out.shape))
        kernels.dropout(rows, dropout, out, self.threads)

    def sparse_dropout(
        self, matrix: Sparse, dropout: Dropout, out: Sparse, *, transposed: bool = False
    ) -> None:
        require_shapes((matrix.values.shape, out.values.shape))
        kernels.sparse_dropout(
            matrix.starts,
            matrix.columns,
            matrix.values,
            dropout,
            out.values,
            transposed,
            self.threads,
        )
