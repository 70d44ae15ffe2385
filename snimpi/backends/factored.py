"""A sparse matrix that shares its edges with others, and differs from them only by vectors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

Scale: TypeAlias = NDArray[Any] | None


@dataclass(frozen=True, eq=False)
class Factored:
    """`diag(row_scale) (edges + loops × I) diag(column_scale)`. A scale of 0 drops its entries."""

    edges: csr_array
    loops: bool = False
    row_scale: Scale = None
    column_scale: Scale = None

    @classmethod
    def of(cls, edges: csr_array) -> "Factored":
        """Wrap the edges. If all their values are 1, the values take no memory."""
        if edges.nnz and cls(edges).weighted and edges.data.min() == edges.data.max() == 1:
            edges = _pattern(edges)
        return cls(edges)

    @classmethod
    def under_scales(cls, matrix: csr_array, rows: Scale, columns: Scale) -> "Factored":
        """Wrap the matrix as a pattern under these scales, if they give all its values."""
        if matrix.nnz and np.array_equal(matrix.data, entry_scales(matrix, rows, columns)):
            return cls(_pattern(matrix), False, rows, columns)
        return cls(matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges.shape  # type: ignore[no-any-return]

    @property
    def weighted(self) -> bool:
        return bool(self.edges.data.strides != (0,))

    @property
    def nnz(self) -> int:
        """The entries of the rows that are not dropped."""
        lengths = np.diff(self.edges.indptr) + self.loops
        return int((lengths if self.row_scale is None else lengths[self.row_scale != 0]).sum())

    def with_loops(self) -> "Factored":
        return Factored(self.whole, loops=True)

    def scaled(self, rows: Scale = None, columns: Scale = None) -> "Factored":
        """Return the matrix with its rows and columns scaled further. A mask is a scale too."""
        scales = _product(self.row_scale, rows), _product(self.column_scale, columns)
        return replace(self, row_scale=scales[0], column_scale=scales[1])

    def transposed(self) -> "Factored":
        edges = self.edges.T.tocsr()
        edges = edges if self.weighted else _pattern(edges)
        return Factored(edges, self.loops, self.column_scale, self.row_scale)

    def row_sums(self) -> NDArray[Any]:
        if self.row_scale is not None or self.column_scale is not None:
            return np.asarray(self.whole.sum(1))
        sums = self.edges.sum(1) if self.weighted else np.diff(self.edges.indptr)
        return np.asarray(sums + self.loops)

    @cached_property
    def whole(self) -> csr_array:
        """The matrix with its loops and scales multiplied out."""
        matrix = self.edges
        if self.loops:
            matrix = matrix + eye_array(self.shape[0], dtype=np.float32, format="csr")
        if self.row_scale is not None or self.column_scale is not None:
            factors = entry_scales(matrix, self.row_scale, self.column_scale)
            matrix = keep_entries(with_values(matrix, factors * matrix.data), factors != 0)
        return matrix


def entry_scales(matrix: csr_array, rows: Scale, columns: Scale) -> NDArray[np.float32]:
    scales = np.ones(matrix.nnz, np.float32) if columns is None else columns[matrix.indices]
    if rows is not None:
        scales *= np.repeat(rows, np.diff(matrix.indptr))
    return scales


def with_values(matrix: csr_array, values: NDArray[Any]) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def keep_entries(matrix: csr_array, kept: NDArray[Any]) -> csr_array:
    """The matrix with only those stored entries that the mask marks."""
    if not kept.any():
        return csr_array(matrix.shape, dtype=matrix.dtype)
    kept_before = np.zeros(len(kept) + 1, matrix.indptr.dtype)
    kept_before[1:] = kept
    starts = np.cumsum(kept_before, out=kept_before)[matrix.indptr]
    return csr_array((matrix.data[kept], matrix.indices[kept], starts), shape=matrix.shape)


def _pattern(matrix: csr_array) -> csr_array:
    return with_values(matrix, np.broadcast_to(np.float32(1), matrix.nnz))


def _product(scale: Scale, other: Scale) -> Scale:
    if other is None:
        return scale
    return np.asarray(other if scale is None else scale * other, np.float32)
