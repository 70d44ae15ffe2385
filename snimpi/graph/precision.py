"""Finds the columns, such as timestamps, whose differences float32 would lose."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

FEWEST_STEPS = 4096  # a column's rounding error may be at most one such step of its range


def blurred_columns(blocks: Iterable[Any]) -> list[tuple[int, float]]:
    """Return each column that float32 would blur, with its lowest value.

    `blocks` are dense or canonical CSR. They are read only while some column's values lie closer
    to each other than to zero.
    """
    columns, (least, most, error) = np.zeros(0, int), np.zeros((3, 0))
    for block in (each for each in blocks if each.shape[0]):
        if not len(columns):
            columns = block[:1].nonzero()[1]
            least, most, error = np.repeat([[np.inf], [-np.inf], [0]], len(columns), 1)
        if isinstance(block, csr_array):  # such a column has no zeros
            present, counts = np.unique(block.indices, return_counts=True)
            full = np.isin(columns, present[counts == block.shape[0]])
            columns, least, most, error = (each[full] for each in (columns, least, most, error))
            values = block.data[np.isin(block.indices, columns)].reshape(block.shape[0], -1)
        else:
            values = block[:, columns]
        with np.errstate(over="ignore", invalid="ignore"):
            least, most = np.minimum(least, values.min(0)), np.maximum(most, values.max(0))
            error = np.maximum(error, abs(values - values.astype(np.float32)).max(0))
            narrow = (most - least < np.minimum(abs(least), abs(most))) & np.isfinite(error)
        columns, least, most, error = (each[narrow] for each in (columns, least, most, error))
        if not len(columns):
            break
    blurred = (error >= 0.5) | ((most > least) & (error * FEWEST_STEPS > most - least))
    return list(zip(columns[blurred].tolist(), least[blurred].tolist(), strict=True))
