"""Finds the columns, such as timestamps, whose differences float32 would lose."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

FEWEST_STEPS = 4096  # a column's rounding error may be at most one such step of its range


class NarrowColumns:
    """Follows, block by block, the columns whose values lie closer to each other than to zero."""

    def __init__(self) -> None:
        self._columns: NDArray[Any] | None = None
        self._least, self._most, self._error = np.zeros((3, 0))

    def add(self, block: Any) -> bool:
        """Take the next rows, dense or canonical CSR. Return whether any column is still narrow."""
        if not block.shape[0]:
            return True
        if self._columns is None:
            self._columns = block[:1].nonzero()[1]
            start = np.array([[np.inf], [-np.inf], [0]])
            self._least, self._most, self._error = start.repeat(len(self._columns), 1)
        if isinstance(block, csr_array):  # a narrow column has no zeros
            present, counts = np.unique(block.indices, return_counts=True)
            self._keep(np.isin(self._columns, present[counts == block.shape[0]]))
            values = block.data[np.isin(block.indices, self._columns)].reshape(block.shape[0], -1)
        else:
            values = block[:, self._columns]
        with np.errstate(over="ignore", invalid="ignore"):
            self._least = np.minimum(self._least, values.min(0))
            self._most = np.maximum(self._most, values.max(0))
            self._error = np.maximum(self._error, abs(values - values.astype(np.float32)).max(0))
            nearest = np.minimum(abs(self._least), abs(self._most))
            self._keep((self._most - self._least < nearest) & np.isfinite(self._error))
        return bool(len(self._columns))

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        assert self._columns is not None
        self._columns, self._error = self._columns[kept], self._error[kept]
        self._least, self._most = self._least[kept], self._most[kept]

    def offsets(self) -> list[tuple[int, float]]:
        """Return each column that float32 would blur, with its lowest value."""
        if self._columns is None:
            return []
        span = self._most - self._least
        blurred = (self._error >= 0.5) | ((span > 0) & (self._error * FEWEST_STEPS > span))
        columns, lowest = self._columns[blurred].tolist(), self._least[blurred].tolist()
        return list(zip(columns, lowest, strict=True))
