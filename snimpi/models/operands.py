"""What a layer multiplies by its weight: dense rows, or sparse features."""

from dataclasses import dataclass, replace

from scipy.sparse import csr_array

from snimpi.backends.base import Array, Backend, Dropout, Sparse


@dataclass(frozen=True)
class DenseRows:
    backend: Backend
    rows: Array

    def times(self, weight: Array, out: Array, *, add: bool = False) -> None:
        self.backend.matmul(self.rows, weight, out, add=add)

    def weight_gradient(self, gradient: Array, out: Array) -> None:
        self.backend.outer_sum(self.rows, gradient, out)

    def blank(self) -> "DenseRows":
        return DenseRows(self.backend, self.backend.zeros(self.rows.shape))

    def drop_from(self, source: "Operand", dropout: Dropout) -> None:
        assert isinstance(source, DenseRows)
        self.backend.dropout(source.rows, dropout, self.rows)


@dataclass(frozen=True)
class SparseRows:
    backend: Backend
    matrix: Sparse
    transposed: Sparse

    @classmethod
    def of(cls, backend: Backend, rows: csr_array) -> "SparseRows":
        return cls(backend, backend.sparse(rows), backend.sparse(rows.T.tocsr()))

    def times(self, weight: Array, out: Array, *, add: bool = False) -> None:
        self.backend.spmm(self.matrix, weight, out, add=add)

    def weight_gradient(self, gradient: Array, out: Array) -> None:
        self.backend.spmm(self.transposed, gradient, out)

    def blank(self) -> "SparseRows":
        matrix, transposed = (
            replace(each, values=self.backend.zeros(len(each.values)))
            for each in (self.matrix, self.transposed)
        )
        return SparseRows(self.backend, matrix, transposed)

    def drop_from(self, source: "Operand", dropout: Dropout) -> None:
        assert isinstance(source, SparseRows)
        self.backend.sparse_dropout(source.matrix, dropout, self.matrix)
        self.backend.sparse_dropout(source.transposed, dropout, self.transposed, transposed=True)


Operand = DenseRows | SparseRows
