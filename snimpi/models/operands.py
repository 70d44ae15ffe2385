"""What a layer multiplies by its weight: dense rows, or sparse features."""

from dataclasses import dataclass, field, replace

from scipy.sparse import csr_array

from snimpi.backends.base import Array, Backend, Dropout, HostArray, Sparse
from snimpi.halo.stream import PreActivation


@dataclass(frozen=True)
class DenseRows:
    backend: Backend
    rows: Array
    pre_activation: PreActivation | None = None  # if it is kept

    def __len__(self) -> int:
        return len(self.rows)

    def first(self, count: int) -> "DenseRows":
        return DenseRows(self.backend, self.rows[:count])

    def take(self, rows: HostArray) -> "DenseRows":
        out = self.backend.rows(len(rows), self.rows.shape[1])
        self.backend.gather(self.rows, self.backend.upload(rows), out)
        return DenseRows(self.backend, out)

    def times(self, weight: Array, out: Array, *, add: bool = False) -> None:
        self.backend.matmul(self.rows, weight, out, add=add)

    def weight_gradient(self, gradient: Array, out: Array) -> None:
        self.backend.transposed_matmul(self.rows, gradient, out)

    def dropped(self, dropout: Dropout) -> "DenseRows":
        out = self.backend.rows(*self.rows.shape)
        self.backend.dropout(self.rows, dropout, out)
        return DenseRows(self.backend, out)


@dataclass(frozen=True)
class SparseRows:
    backend: Backend
    matrix: Sparse
    transposed: Sparse
    on_host: csr_array
    dropout: Dropout | None = None  # which the matrices have had, and `on_host` has not
    firsts: dict[int, "SparseRows"] = field(default_factory=dict)  # by count, without dropout

    @classmethod
    def of(cls, backend: Backend, rows: csr_array) -> "SparseRows":
        return cls(backend, backend.sparse(rows), backend.sparse(rows.T.tocsr()), rows)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def take(self, rows: HostArray) -> "SparseRows":
        return SparseRows.of(self.backend, self.on_host[rows])

    def first(self, count: int) -> "SparseRows":
        if count == len(self):
            return self
        if count not in self.firsts:
            self.firsts[count] = SparseRows.of(self.backend, self.on_host[:count])
        rows, dropout = self.firsts[count], self.dropout
        return (
            rows.dropped(replace(dropout, node_ids=dropout.node_ids[:count])) if dropout else rows
        )

    def times(self, weight: Array, out: Array, *, add: bool = False) -> None:
        self.backend.spmm(self.matrix, weight, out, add=add)

    def weight_gradient(self, gradient: Array, out: Array) -> None:
        self.backend.spmm(self.transposed, gradient, out)

    def dropped(self, dropout: Dropout) -> "SparseRows":
        matrix, transposed = (
            replace(each, values=self.backend.empty(len(each.values)))
            for each in (self.matrix, self.transposed)
        )
        self.backend.sparse_dropout(self.matrix, dropout, matrix)
        self.backend.sparse_dropout(self.transposed, dropout, transposed, transposed=True)
        return SparseRows(self.backend, matrix, transposed, self.on_host, dropout, self.firsts)


Operand = DenseRows | SparseRows
