"""What a layer multiplies by its weight: dense rows, or sparse features."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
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


@dataclass(frozen=True)
class TypedRows:
    """Features that meet another part of the weight for each node type."""

    backend: Backend
    types: HostArray  # of each row
    pieces: dict[int, tuple[slice, "Operand"]]  # by type: its part of the weight, and its rows

    def __len__(self) -> int:
        return len(self.types)

    @cached_property
    def _places(self) -> dict[int, Array]:
        found = {each: np.flatnonzero(self.types == each).astype(np.int32) for each in self.pieces}
        return {each: self.backend.upload(rows) for each, rows in found.items()}

    def take(self, rows: HostArray) -> "TypedRows":
        types, pieces = self.types[rows], {}
        for each, (part, operand) in self.pieces.items():
            within = np.flatnonzero(self.types == each).searchsorted(rows[types == each])
            pieces[each] = part, operand.take(within.astype(np.int32))
        return TypedRows(self.backend, types, pieces)

    def times(self, weight: Array, out: Array) -> None:
        self.backend.clear(out)  # a type may have no features
        for each, (part, operand) in self.pieces.items():
            operand.times(weight[part], product := self.backend.rows(len(operand), out.shape[1]))
            self.backend.scatter(product, self._places[each], out)

    def weight_gradient(self, gradient: Array, out: Array) -> None:
        for each, (part, operand) in self.pieces.items():
            own = self.backend.rows(len(operand), gradient.shape[1])
            self.backend.gather(gradient, self._places[each], own)
            operand.weight_gradient(own, out[part])


Operand = DenseRows | SparseRows
