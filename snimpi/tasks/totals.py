"""Sums over the ranks, in memory that does not grow with their number."""

import numpy as np
from numpy.typing import ArrayLike

from snimpi.backends.base import HostArray
from snimpi.transport.communicator import Communicator


def total(own: ArrayLike, comm: Communicator, kind: str = "evaluation") -> HostArray:
    """Sum the ranks' values in float64, which is exact for counts."""
    return comm.allreduce(np.asarray(own, np.float64), kind)


def moments(
    rows: HostArray, comm: Communicator, kind: str = "evaluation"
) -> tuple[int, HostArray, HostArray]:
    """Return the number of all ranks' rows, and each column's mean and variance, or zeros."""
    sums = total([len(rows), *rows.sum(0, np.float64)], comm, kind)
    mean = sums[1:] / max(1, sums[0])
    return int(sums[0]), mean, total(np.square(rows - mean).sum(0), comm, kind) / max(1, sums[0])
