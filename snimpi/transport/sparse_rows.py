"""Sends rows of a sparse matrix to other ranks, in the narrowest types that lose nothing."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from snimpi.transport.communicator import Communicator


def swap_sparse_rows(
    rows: csr_array, counts: Sequence[int], comm: Communicator
) -> tuple[csr_array, list[int]]:
    """Send each rank its `counts` of the rows. Return those received, and how many each sent."""
    ends, index_type = np.cumsum(counts)[:-1], np.min_scalar_type(rows.shape[1])
    small = rows.data.clip(0, 255).astype(np.uint8)  # counts and one-hot columns
    (inexact,) = comm.allreduce(np.array([np.count_nonzero(small != rows.data)]))
    lengths = comm.alltoall(np.split(np.diff(rows.indptr).astype(index_type), ends))
    coming = [int(each.sum()) for each in lengths]
    columns, values = (
        np.concatenate(comm.alltoall(np.split(each, rows.indptr[ends]), coming=coming))
        for each in (rows.indices.astype(index_type), rows.data if inexact else small)
    )
    starts = np.concatenate([[0], *lengths], dtype=np.int64, casting="unsafe").cumsum()
    received = csr_array((values, columns, starts), (len(starts) - 1, rows.shape[1]), np.float32)
    return received, list(map(len, lengths))
