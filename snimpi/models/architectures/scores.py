"""A GAT layer's scores: each head's product of a row with its two attention vectors."""

import numpy as np

from snimpi.backends.attention import SCORE_FIELDS
from snimpi.backends.base import Array, Backend
from snimpi.models.parameters import Parameters

VECTORS = ("source_attention", "target_attention")  # in the order of a row's scores


class Scorer:
    """Lays the vectors out as one block-diagonal matrix, so that plain products do the work."""

    def __init__(self, backend: Backend, parameters: Parameters, index: int) -> None:
        names = [f"layers.{index}.{vector}" for vector in VECTORS]
        self.heads, head_width = parameters.shapes[names[0]]
        self.width = SCORE_FIELDS * self.heads
        columns = np.arange(self.heads * head_width, dtype=np.int32)
        diagonal = columns * self.width + columns // head_width
        self._backend = backend
        self._places = [backend.upload(diagonal + i * self.heads) for i in range(SCORE_FIELDS)]
        self._vectors = [parameters[name].reshape(-1, 1) for name in names]
        self._vector_gradients = [parameters.gradient(name).reshape(-1, 1) for name in names]
        self._matrix, self._gradient, self._term = (
            backend.zeros((len(columns), self.width)) for _ in range(3)
        )

    def refresh(self) -> None:
        """Take up the present weights, and start their gradient at zero."""
        for vector, places in zip(self._vectors, self._places, strict=True):
            self._backend.scatter(vector, places, self._matrix.reshape(-1, 1))
        self._backend.clear(self._gradient)

    def score(self, rows: Array) -> Array:
        out = self._backend.empty((len(rows), self.width))
        self._backend.matmul(rows, self._matrix, out)
        return out

    def backward(self, rows: Array, score_gradient: Array, row_gradient: Array) -> None:
        """Add what flows through these rows' scores to `row_gradient` and to the vectors'."""
        self._backend.matmul(score_gradient, self._matrix, row_gradient, add=True, transpose=True)
        self._backend.transposed_matmul(rows, score_gradient, self._term)
        self._backend.combine(1, self._gradient, 1, self._term, self._gradient)
        for gradient, places in zip(self._vector_gradients, self._places, strict=True):
            self._backend.gather(self._gradient.reshape(-1, 1), places, gradient)
