"""The operations that models and policies compute with, on whichever device.

Arrays are C-contiguous and, unless said otherwise, float32 rows × width. Outside a backend they
are only sliced along the first axis, reshaped or viewed as another type. Any may be empty.

The products, `gather`, `scatter`, `convert`, `combine`, `dropout` and the activation also take
`BF16` for any of their rows. They still compute in float32, and weights are always float32.
"""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from snimpi.backends.factored import Factored
from snimpi.backends.stopwatch import Stopwatch

Array: TypeAlias = Any  # a NumPy array on the CPU, a CuPy array on a GPU
HostArray: TypeAlias = NDArray[Any]
Shape: TypeAlias = int | tuple[int, ...]

BF16 = np.uint16  # a float32's upper half, for which NumPy has no type
NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)] * 5  # each iteration's factors (Jordan et al. 2024)
PAIR_LOSSES = ("softmax", "bpr", "bce")  # in the order of the kernels' numbers for them
PRECISIONS: dict[str, type[np.generic]] = {"float32": np.float32, "bf16": BF16, "int8": BF16}


@dataclass(frozen=True)
class Sparse:
    """A CSR matrix on the device."""

    shape: tuple[int, int]
    starts: Array  # int64, one more than the rows
    columns: Array  # int32
    values: Array


@dataclass(frozen=True)
class Dropout:
    """One draw of a mask: entry (row, column) depends on `key`, `node_ids[row]` and the column."""

    rate: float
    key: int
    node_ids: Array  # int64


@dataclass(frozen=True)
class Norm:
    """A LayerNorm's parameters, their gradients, and what its backward pass needs."""

    gain: Array
    shift: Array
    gain_gradient: Array
    shift_gradient: Array
    standardised: Array
    inverse_deviation: Array  # one per row


@dataclass(frozen=True)
class AdamStep:
    rate: float
    weight_decay: float
    number: int  # from 1


class Copy(Protocol):
    """A copy between host and device that may still be under way."""

    def wait(self) -> None:
        """Block the calling thread, which may be any, until the host's array is free to use."""


def require_shapes(*pairs: tuple[Any, Any]) -> None:
    """Kernels check no bounds, so their callers check that each pair of shapes agrees."""
    if any(given != needed for given, needed in pairs):
        raise ValueError(f"shapes that should agree pairwise do not: {pairs}")


def size_in_bytes(shape: Shape, dtype: DTypeLike) -> int:
    return math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize


class Backend(ABC):
    name: str
    row_type: type[np.generic] = np.float32  # of activations, their gradients and exact messages
    sums_in_bytes = False  # whether an SpMM may round its bf16 rows to 8 bits, if that is quicker
    spilled_rows = -1  # buffers of so many rows may lie outside the device's memory
    allowance = 0  # bytes of them that do not
    sharers = 1  # the ranks that use this device's memory
    piece_values = 1 << 25  # in a piece of rows that goes through several operations at once

    def __init__(self) -> None:
        self.stopwatch = Stopwatch(self.stamp, self.seconds_between)
        self._resident: dict[int, Sparse] = {}  # by the host matrix's id

    # Memory

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """A buffer from the pool. It is the caller's, and goes back when no view of it is left."""

    def rows(self, count: int, width: int) -> Array:
        """Return a buffer from the pool for rows of `row_type`."""
        return self.empty((count, width), self.row_type)

    def may_spill(self, shape: Shape) -> bool:
        return isinstance(shape, tuple) and shape[:-1] == (self.spilled_rows,)

    def store(self, rows: HostArray) -> Array:
        """Return the host's rows on the device as `row_type`, to be kept."""
        return self.cast(self.upload(rows), self.row_type)

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """Return zeros outside the pool, for what lasts from one epoch to the next."""

    @abstractmethod
    def trim(self) -> None:
        """Hand the pool's idle memory back to the system."""

    @abstractmethod
    def upload(self, array: HostArray) -> Array:
        """The array on the device. The result may share the argument's memory."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """A copy on the host, once all earlier work is done."""

    @abstractmethod
    def sparse(self, matrix: csr_array) -> Sparse: ...

    def factored(self, matrix: Factored) -> Sparse:
        """Return the matrix on the device, in a form that only `spmm` takes."""
        return self.sparse(matrix.whole)

    def resident(self, matrix: csr_array | Factored) -> Sparse:
        """The one copy of `matrix` on the device, which stays for as long as `matrix` lives."""
        if id(matrix) not in self._resident:
            self._resident[id(matrix)] = (
                self.factored(matrix) if isinstance(matrix, Factored) else self.sparse(matrix)
            )
            weakref.finalize(matrix, self._resident.pop, id(matrix))
        return self._resident[id(matrix)]

    @abstractmethod
    def copy(self, source: Array, out: Array) -> None: ...

    @abstractmethod
    def clear(self, out: Array) -> None: ...

    @abstractmethod
    def pin(self, memory: HostArray) -> Callable[[], None]:
        """Ready page-aligned memory for `copy_to_host` and `copy_from_host`; return the undoing."""

    @abstractmethod
    def copy_to_host(self, source: Array, out: HostArray) -> Copy:
        """Start a copy after all earlier work. Later work may overwrite `source` at once."""

    @abstractmethod
    def copy_from_host(self, source: HostArray, out: Array) -> Copy:
        """Start a copy that all later work sees finished."""

    # Products

    @abstractmethod
    def spmm(
        self,
        matrix: Sparse,
        rows: Array,
        out: Array,
        *,
        add: bool = False,
        present: Array | None = None,
    ) -> None:
        """Overwrite `out` with `matrix @ rows`, or add. Skip rows whose uint8 `present` is 0."""

    @abstractmethod
    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        """Overwrite `out` with `rows @ weight` (or `weight.T`), or add."""

    @abstractmethod
    def transposed_matmul(self, left: Array, right: Array, out: Array) -> None:
        """Overwrite `out` with `left.T @ right`, which is how a weight's gradient arises."""

    # Rows

    @abstractmethod
    def gather(self, rows: Array, index: Array, out: Array) -> None:
        """Overwrite `out` with `rows[index]`; the index is int32."""

    @abstractmethod
    def scatter(self, rows: Array, index: Array, out: Array) -> None:
        """Overwrite `out[index]` with `rows`; the int32 index has no repeats."""

    @abstractmethod
    def convert(self, rows: Array, out: Array) -> None:
        """Overwrite `out` with the rows, widened or rounded to its type."""

    def cast(self, rows: Array, dtype: DTypeLike = np.float32) -> Array:
        """The rows themselves if they have that type, or else a buffer with their values."""
        if rows is None or rows.dtype == dtype:
            return rows
        self.convert(rows, out := self.empty(rows.shape, dtype))
        return out

    @abstractmethod
    def copy_present(self, rows: Array, present: Array, out: Array) -> None:
        """Overwrite `out` with the rows whose uint8 `present` is not 0, and else with zeros."""

    @abstractmethod
    def combine(self, a: float, x: Array, b: float, y: Array, out: Array) -> None:
        """Overwrite `out`, which may be `x` or `y`, with `a * x + b * y`."""

    @abstractmethod
    def add_row(self, row: Array, out: Array) -> None:
        """Add one row to every row of `out`."""

    @abstractmethod
    def column_sums(self, rows: Array, out: Array) -> None:
        """Overwrite the one row `out` with the sum of all rows."""

    @abstractmethod
    def orthonormalise(self, rows: Array) -> None:
        """In place, on a few rows. One that adds nothing to those before it may become zero."""

    @abstractmethod
    def activate(
        self,
        rows: Array,
        bias: Array,
        norm: Norm | None,
        dropout: Dropout | None,
        out: Array | None = None,
    ) -> None:
        """Add the bias, then LayerNorm, ReLU and dropout: into `out`, or else in place."""

    @abstractmethod
    def activate_backward(
        self, gradient: Array, rows: Array, rate: float, norm: Norm | None, bias_gradient: Array
    ) -> None:
        """In place, take `gradient` back through the `activate` that gave `rows`.

        Overwrites the gradients of the bias and the norm.
        """

    @abstractmethod
    def dropout(self, rows: Array, dropout: Dropout, out: Array) -> None: ...

    @abstractmethod
    def sparse_dropout(
        self, matrix: Sparse, dropout: Dropout, out: Sparse, *, transposed: bool = False
    ) -> None:
        """Overwrite `out`'s values as `dropout` would; if `transposed`, columns are the nodes."""

    # Learning

    @abstractmethod
    def softmax_loss(
        self, logits: Array, labels: Array, scale: float, loss: Array, weights: Array | None = None
    ) -> None:
        """Overwrite `loss[0]` with `scale` × the summed cross-entropy, `logits` with its gradient.

        Labels are int32; a row labelled -1 is not read and gets a zero gradient. `weights` holds
        a factor for each class.
        """

    @abstractmethod
    def sigmoid_loss(
        self,
        logits: Array,
        labels: Array,
        counted: Array,
        scale: float,
        loss: Array,
        weights: Array | None = None,
    ) -> None:
        """As `softmax_loss`, with binary cross-entropy: uint8 labels, on the rows `counted`.

        `weights` has two rows: each class's factor where its label is 0, and where it is 1.
        """

    @abstractmethod
    def regression_loss(
        self,
        values: Array,
        targets: Array,
        counted: Array,
        scale: float,
        loss: Array,
        *,
        absolute: bool,
    ) -> None:
        """As `sigmoid_loss`, with the squared or the `absolute` error from float32 targets."""

    @abstractmethod
    def adam(
        self, weights: Array, gradient: Array, mean: Array, square: Array, step: AdamStep
    ) -> None:
        """Update the weights and both moments in place, as PyTorch does. All are flat."""

    def orthogonalise(self, matrix: Array) -> None:
        """In place, bring the matrix's singular values near 1, as Muon does."""
        self.orthonormalise(matrix.reshape(1, -1))  # to a norm of 1
        gram, polynomial = (self.empty((matrix.shape[1],) * 2) for _ in range(2))
        product = self.empty(matrix.shape)
        for a, b, c in NEWTON_SCHULZ:
            self.transposed_matmul(matrix, matrix, gram)
            self.matmul(gram, gram, polynomial)
            self.combine(b, gram, c, polynomial, polynomial)
            self.matmul(matrix, polynomial, product)
            self.combine(a, matrix, 1, product, matrix)

    # Pairs: each entry of a sparse matrix joins a query (its row) and a target (its column)

    @abstractmethod
    def multiply(self, x: Array, y: Array, out: Array) -> None:
        """Overwrite `out`, which may be `x` or `y`, with their product, value by value."""

    @abstractmethod
    def score_pairs(self, pairs: Sparse, queries: Array, targets: Array) -> None:
        """Overwrite each entry's value with the dot product of its query and its target."""

    @abstractmethod
    def pair_loss(
        self, starts: Array, edges: Array, drawn: Array, kind: str, scale: float, out: Array
    ) -> None:
        """Overwrite `out` with each query's loss, and the scores with `scale` × its gradient.

        Query i has the scores `edges[starts[i] : starts[i + 1]]`, and its negatives' `drawn[i]`.
        """

    @abstractmethod
    def count_above(self, scores: Array, rows: Array, bounds: Array, halves: Array) -> None:
        """Add to the int64 `halves[i]` how often a score in row `rows[i]` passes a `bounds[i]`.

        A score passes the first of the two bounds by reaching it, and the second by exceeding it.
        """

    # The device

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """The span in which the backend is used: it sets up threads or streams, and undoes that."""

    @abstractmethod
    def stamp(self) -> Any:
        """Mark this point in the device's work, without waiting for it."""

    @abstractmethod
    def seconds_between(self, earlier: Any, later: Any) -> float: ...

    @abstractmethod
    def free_bytes(self) -> int:
        """How much more of the device's memory this rank may take."""

    @abstractmethod
    def memory_bytes(self) -> tuple[int, int]:
        """What this rank holds of the device's memory, and the most that it has held."""
