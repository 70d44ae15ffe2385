"""Sparse and dense matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from cupy.cuda import cublas
from scipy.sparse import csr_array

from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.cuda.device import Device
from snimpi.backends.cuda.kernels import quads
from snimpi.backends.cuda.tasks import SplitSparse, Tuning, divide

TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH, which CuPy does not name

_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)


class Products(Device):
    tf32 = False  # set before `running`
    tuning = Tuning()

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
        tasks, long_rows, first_piece = divide(starts, self.tuning.piece)
        return SplitSparse(
            matrix.shape,
            self.upload(starts),
            self.upload(np.asarray(matrix.indices, np.int32)),
            self.upload(np.asarray(matrix.data, np.float32)),
            self.upload(tasks),
            self.upload(long_rows),
            self.upload(first_piece),
            pieces=int(first_piece[-1]),
            empty_rows=int((starts[1:] == starts[:-1]).sum()),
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
        width, count, kernels = out.shape[1], matrix.task_count(add), self.tuning.kernels(__file__)
        partial = self.empty((matrix.pieces, width))
        shifted = bool(width % 4 or rows.data.ptr % 16 or out.data.ptr % 16)
        lanes = self.tuning.lanes(quads(width) + shifted)
        tiles = -(-quads(width) // (lanes - shifted))
        (kernels.spmm_shifted if shifted else kernels.spmm)(
            count * tiles * lanes,
            *(matrix.tasks, count, matrix.pieces, tiles, lanes, matrix.columns, matrix.values),
            *(rows, present, width, add, out, partial),
        )
        self.join_pieces(matrix, partial, out, add)

    def join_pieces(self, matrix: SplitSparse, partial: Array, out: Array, add: bool) -> None:
        """Overwrite each long row of `out` with the sum of its pieces' rows, or add that."""
        if matrix.pieces:
            count, width = len(matrix.long_rows), out.shape[1]
            arguments = partial, matrix.first_piece, matrix.long_rows, out, count, width, add
            self.tuning.kernels(__file__).join_pieces(count * quads(width), *arguments)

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
