"""Shuffles a set of nodes that is spread over the ranks, alike on any partition."""

import numpy as np
from mpi4py import MPI

from snimpi._core.sampling import shuffled
from snimpi.backends.base import HostArray
from snimpi.transport.communicator import Communicator

BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class NodeOrder:
    """Numbers the set's nodes in the order of their ids. A shuffle permutes those numbers."""

    def __init__(self, mask: HostArray, ids: HostArray, nodes: int, comm: Communicator) -> None:
        """`mask` marks the own rows in the set, and `ids` are the own rows' among `nodes`."""
        rows = np.flatnonzero(mask)
        members, bitmap = ids[rows], np.zeros(nodes, bool)
        bitmap[members] = True
        bitmap = comm.allreduce(np.packbits(bitmap, bitorder="little"), op=MPI.BOR)
        before = np.append(0, BITS_SET[bitmap].cumsum(dtype=np.int64))
        numbers = before[members >> 3] + BITS_SET[bitmap[members >> 3] & (1 << (members & 7)) - 1]
        numbers, rows = np.divmod(np.sort(numbers * len(mask) + rows), max(1, len(mask)))
        self.count = int(before[-1])
        self._rows, self._numbers = rows.astype(np.int32), np.append(numbers, -1)

    def rows(self, start: int, stop: int, key: int) -> HostArray:
        """Return the own rows among the nodes at places `start` to `stop` of the keyed shuffle."""
        numbers = shuffled(start, stop, self.count, key)
        places = np.searchsorted(self._numbers[:-1], numbers)
        return np.sort(self._rows[places[self._numbers[places] == numbers]])
