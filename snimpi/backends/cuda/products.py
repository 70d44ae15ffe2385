"""Sparse and dense matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from cupy.cuda import cublas
from scipy.sparse import csr_array

from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.cuda.device import Device
from snimpi.backends.cuda.kernels import Kernels, quads

LONGEST_PIECE = 512  # entries; a longer row would leave the GPU waiting for one warp
TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH, which CuPy does not name

kernels = Kernels(__file__)
_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)


@dataclass(frozen=True)
class SplitSparse(Sparse):
    """A matrix whose long rows are also listed in pieces. All three arrays are int64."""

    long_rows: Array
    first_piece: Array  # of each long row, and one more
    pieces: Array  # each the first entry and the number of entries


class Products(Device):
    tf32 = False  # set before `running`

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running():
            self._blas = cublas.create()  # our own, as the math mode stays with a handle
            try:
                if self.tf32:
                    cublas.setMathMode(self._blas, TF32_MATH)
                yield
            finally:
                cublas.destroy(self._blas)

    def sparse(self, matrix: csr_array) -> Sparse:
        starts = matrix.indptr.astype(np.int64)
        lengths = np.diff(starts)
        long_rows = np.flatnonzero(lengths > LONGEST_PIECE)
        counts = -(-lengths[long_rows] // LONGEST_PIECE)
        first_piece = np.concatenate([[0], np.cumsum(counts)])
        owners = np.repeat(long_rows, counts)
        before = (np.arange(len(owners)) - np.repeat(first_piece[:-1], counts)) * LONGEST_PIECE
        pieces = [starts[owners] + before, np.minimum(lengths[owners] - before, LONGEST_PIECE)]
        return SplitSparse(
            matrix.shape,
            self.upload(starts),
            self.upload(np.asarray(matrix.indices, np.int32)),
            self.upload(np.asarray(matrix.data, np.float32)),
            *map(self.upload, (long_rows, first_piece, np.stack(pieces, axis=1))),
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
        assert isinstance(matrix, SplitSparse)
        (count, width), pieces, long_rows = out.shape, matrix.pieces, matrix.long_rows
        partial = self.empty((len(pieces), width))
        kernels.spmm(
            (len(pieces) + count) * quads(width),
            *(matrix.starts, matrix.columns, matrix.values, rows, present, out, count, width, add),
            *(LONGEST_PIECE, pieces, len(pieces), partial),
        )
        kernels.join_pieces(
            len(long_rows) * quads(width),
            *(partial, matrix.first_piece, long_rows, out, len(long_rows), width, add),
        )

    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        shape = weight.shape[::-1] if transpose else weight.shape
        require_shapes((shape, (rows.shape[1], out.shape[1])), (len(rows), len(out)))
        self._gemm(rows, False, weight, transpose, out, add)

    def transposed_matmul(self, left: Array, right: Array, out: Array) -> None:
        require_shapes((out.shape, (left.shape[1], right.shape[1])), (len(left), len(right)))
        self._gemm(left, True, right, False, out, False)

    def _gemm(self, a: Array, turn_a: bool, b: Array, turn_b: bool, out: Array, add: bool) -> None:
        if any(array.dtype != np.float32 for array in (a, b, out)):
            raise TypeError("dense products take float32")
        if not a.size or not b.size:
            if not add:
                self.clear(out)
            return
        # cuBLAS reads each array as its transpose, so it is asked for outᵀ = bᵀ aᵀ.
        cublas.sgemm(
            self._blas,
            *(cublas.CUBLAS_OP_T if turn else cublas.CUBLAS_OP_N for turn in (turn_b, turn_a)),
            *(out.shape[1], out.shape[0], a.shape[0 if turn_a else 1]),
            *(_ONE.ctypes.data, b.data.ptr, b.shape[1], a.data.ptr, a.shape[1]),
            *((_ONE if add else _ZERO).ctypes.data, out.data.ptr, out.shape[1]),
        )
