"""Other ranks' features, fetched at most once, and as a sparse matrix if that takes fewer bytes."""

import numpy as np
from scipy.sparse import csr_array, vstack

from snimpi.backends.base import HostArray
from snimpi.halo.directory import Request
from snimpi.models.features import Features, dense
from snimpi.transport.communicator import Communicator
from snimpi.transport.sparse_rows import swap_sparse_rows

ENTRY_BYTES = 6  # a column and a value


class RemoteFeatures:
    """All ranks make every call."""

    def __init__(self, own: Features, offsets: HostArray, comm: Communicator) -> None:
        self._offsets, self._comm = offsets, comm
        entries = np.count_nonzero(own) if isinstance(own, np.ndarray) else own.nnz
        sparse_bytes = ENTRY_BYTES * comm.allreduce(np.array([entries]))[0] / offsets[-1]
        self.sparse = bool(sparse_bytes < 2.5 * own.shape[1])  # dense rows can be pre-aggregated
        self.row_bytes = sparse_bytes if self.sparse else 4 * own.shape[1]
        self.fetched = False
        self._own = csr_array(own) if self.sparse else own
        self._positions = np.zeros(0, np.int64)
        self._rows = self._own[:0] if self.sparse else dense(own[:0])

    def of(self, positions: HostArray) -> Features:
        """Return the rows at these sorted positions."""
        missing = np.setdiff1d(positions, self._positions, assume_unique=True)
        request = Request.for_rows(missing, self._offsets, self._comm, "setup")
        sent = self._own[request.asked]
        if self.sparse:
            received = swap_sparse_rows(sent, request.outgoing.counts, self._comm)[0]
        else:
            received = request.answer(dense(sent))
        self._positions, self.fetched = np.append(self._positions, missing), True
        self._rows = stacked(self._rows, received)
        order = self._positions.argsort()
        return self._rows[order[self._positions.searchsorted(positions, sorter=order)]]


def stacked(first: Features, second: Features) -> Features:
    """Return the rows of both, in the form of the first."""
    if isinstance(first, np.ndarray):
        return np.concatenate([first, dense(second)])
    return csr_array(vstack([first, csr_array(second)], "csr"))
