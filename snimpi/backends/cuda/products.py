"""Sparse and dense matrix products."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
from cupy.cuda import cublas
from scipy.sparse import csr_array

from snimpi.backends.base import BF16, Array, HostArray, Sparse, require_shapes
from snimpi.backends.cuda.device import CudaDevice
from snimpi.backends.cuda.kernels import quads
from snimpi.backends.cuda.tasks import SplitSparse, Tuning, divide
from snimpi.backends.factored import Factored, Scale

TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH, which CuPy does not name
CUDA_TYPES = {np.dtype(np.float32): 0, np.dtype(BF16): 14}  # CUDA_R_32F, CUDA_R_16BF
FLOAT_SUMS, ANY_ALGORITHM = 68, -1  # CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT

_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)


class CudaProducts(CudaDevice):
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

    @cached_property
    def _shared(self) -> dict[tuple[int, bool], tuple[Sparse, HostArray]]:
        return {}

    def sparse(self, matrix: csr_array) -> Sparse:
        return self._divided(self._entries(matrix, weighted=True), matrix.indptr, None)

    def factored(self, matrix: Factored) -> Sparse:
        """All matrices of the same edges share their entries, among which are the loops."""
        if (key := (id(matrix.edges), matrix.loops)) not in self._shared:
            plain = Factored.of(Factored(matrix.edges, matrix.loops).whole)
            self._shared[key] = self._entries(plain.edges, plain.weighted), plain.edges.indptr
            weakref.finalize(matrix.edges, self._shared.pop, key)
        rows, columns = (
            None if scale is None else self.upload(scale)
            for scale in (matrix.row_scale, matrix.column_scale)
        )
        return replace(self._divided(*self._shared[key], matrix.row_scale), scales=(rows, columns))

    def _entries(self, matrix: csr_array, weighted: bool) -> Sparse:
        return Sparse(
            matrix.shape,
            self.upload(matrix.indptr.astype(np.int64)),
            self.upload(np.asarray(matrix.indices, np.int32)),
            self.upload(np.asarray(matrix.data, np.float32)) if weighted else None,
        )

    def _divided(self, entries: Sparse, indptr: HostArray, row_scale: Scale) -> SplitSparse:
        starts = indptr.astype(np.int64)
        lengths = np.diff(starts) * (1 if row_scale is None else row_scale != 0)
        tasks, long_rows, first_piece = divide(starts, lengths, self.tuning.piece)
        return SplitSparse(
            **vars(entries),
            tasks=self.upload(tasks),
            long_rows=self.upload(long_rows),
            first_piece=self.upload(first_piece),
            pieces=int(first_piece[-1]),
            empty_rows=int((lengths == 0).sum()),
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
        rows, partial = self.on_device(rows), self.empty((matrix.pieces, width))
        shifted = bool(width % 4 or rows.data.ptr % 16 or out.data.ptr % 16)
        lanes = self.tuning.lanes(quads(width) + shifted)
        tiles = -(-quads(width) // (lanes - shifted))
        (kernels.spmm_shifted if shifted else kernels.spmm)(
            count * tiles * lanes,
            *(matrix.tasks, count, matrix.pieces, tiles, lanes, matrix.columns, matrix.values),
            *(*matrix.scales, present, rows, width, add, out, partial),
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
        if not (types := {array.dtype for array in (a, b, out)}) <= CUDA_TYPES.keys():
            raise TypeError("dense products take float32 or bf16")
        if not a.size or not b.size:
            if not add:
                self.clear(out)
            return
        if np.dtype(BF16) in types:  # tensor cores take both operands so, and sum in float32
            a, b = self.cast(a, BF16), self.cast(b, BF16)
        # cuBLAS reads each array as its transpose, so it is asked for outᵀ = bᵀ aᵀ.
        first, second, result = ((x.data.ptr, CUDA_TYPES[x.dtype], x.shape[1]) for x in (b, a, out))
        cublas.gemmEx(
            self._blas,
            *(cublas.CUBLAS_OP_T if turn else cublas.CUBLAS_OP_N for turn in (turn_b, turn_a)),
            *(out.shape[1], out.shape[0], a.shape[0 if turn_a else 1], _ONE.ctypes.data),
            *(*first, *second, (_ONE if add else _ZERO).ctypes.data, *result),
            *(FLOAT_SUMS, ANY_ALGORITHM),
        )
