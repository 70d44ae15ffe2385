"""Finds nodes by id and fetches their rows, when no rank knows all the owners."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.segments import Segments, messages
from snimpi.halo.streams import Streams
from snimpi.transport.communicator import Communicator


class Directory:
    """A node's position is its place among all ranks' `own_ids`. Rank `id mod ranks` keeps it."""

    def __init__(self, own_ids: HostArray, comm: Communicator) -> None:
        self._comm, self.offsets = comm, np.cumsum([0, *comm.allgather(len(own_ids))])
        ids = own_ids.astype(np.int64)
        request = Request.of(ids % comm.size, ids, comm)
        positions = request.tell(self.offsets[comm.rank] + np.arange(len(ids)))
        order = np.argsort(request.asked)
        self._ids, self._positions = request.asked[order], np.append(positions[order], -1)
        with comm.together():
            if len(repeated := self._ids[1:][self._ids[1:] == self._ids[:-1]]):
                raise InputError(f"Node {repeated[0]} is in `own_ids` twice. Give it one owner.")

    def positions(self, ids: HostArray, kind: str = "setup") -> HostArray:
        """Return each node's position, or -1 if no rank owns the node."""
        wanted, place = np.unique(ids.astype(np.int64), return_inverse=True)
        request = Request.of(wanted % self._comm.size, wanted, self._comm, kind)
        first, last = (self._ids.searchsorted(request.asked, side) for side in ("left", "right"))
        found = request.answer(self._positions[np.where(first < last, first, -1)])
        return found[place].reshape(ids.shape)


@dataclass(frozen=True)
class Request:
    """Each rank's questions to other ranks. All ranks make every call."""

    asked: HostArray  # what the peers ask of this rank, in rank order
    outgoing: Segments  # of the answers to `asked`
    incoming: Segments  # of the answers to this rank's questions
    order: HostArray  # the question that each incoming answer is for
    comm: Communicator
    kind: str  # under which the bytes are counted

    @classmethod
    def of(
        cls, ranks: HostArray, questions: HostArray, comm: Communicator, kind: str = "setup"
    ) -> Self:
        """Put `questions[i]` to rank `ranks[i]`."""
        order = np.argsort(ranks, kind="stable")
        incoming = Segments.of(np.bincount(ranks, minlength=comm.size))
        asked = comm.alltoall(incoming.split(questions[order]), kind)
        return cls(np.concatenate(asked), Segments.of(map(len, asked)), incoming, order, comm, kind)

    @classmethod
    def for_rows(
        cls, positions: HostArray, offsets: HostArray, comm: Communicator, kind: str
    ) -> Self:
        """Ask the owners for the rows at these positions. `asked` then numbers own rows."""
        owners = np.searchsorted(offsets, positions, "right") - 1
        return cls.of(owners, positions - offsets[owners], comm, kind)

    def answer(self, values: HostArray) -> HostArray:
        """Given a value for each of `asked`, return the answer to each of this rank's questions."""
        answers = np.empty((len(self.order), *values.shape[1:]), values.dtype)
        pieces = self.comm.alltoall(self.outgoing.split(values), self.kind, self.incoming.counts)
        answers[self.order] = np.concatenate(pieces)
        return answers

    def tell(self, values: HostArray) -> HostArray:
        """Given a value for each of this rank's questions, return that of each of `asked`."""
        pieces = self.incoming.split(values[self.order])
        return np.concatenate(self.comm.alltoall(pieces, self.kind, self.outgoing.counts))


def swap_rows(
    streams: Streams, outgoing: Segments, incoming: Segments, kind: str, sent: Array
) -> Array:
    """Send the peers their rows of a backend's array of any type, and return what they send."""
    received = streams.backend.empty((incoming.rows, sent.shape[1]), sent.dtype)
    sends, receives = messages(sent, outgoing), messages(received, incoming)
    streams.transport.exchange(sends, receives, kind, 0).wait()
    return received
