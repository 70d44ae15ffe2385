"""The ranks of one job, and the host-side talk that sets it up and keeps it in step."""

import copy
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

import numpy as np
from mpi4py import MPI

from snimpi.backends.base import HostArray
from snimpi.errors import InputError, RunError
from snimpi.transport.counters import ByteCounter
from snimpi.transport.deadline import roll_call, roll_call_begun
from snimpi.transport.progress import Progress, Requests

T = TypeVar("T")
Messages = Sequence[tuple[int, Any]]  # each a peer and a contiguous array

DEFAULT_TIMEOUT = 1800.0
LARGEST_MESSAGE = 2**30  # bytes; MPI before version 4 counts in 32 bits


class Communicator:
    """The ranks of one job. All must call each method that communicates, in the same order."""

    def __init__(self, mpi: MPI.Intracomm, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.rank, self.size = mpi.rank, mpi.size
        self.timeout, self.threads = timeout, 1  # the threads that this rank computes with
        self.counter = ByteCounter(self.size)
        self.progress = Progress()
        self.cleanup = ExitStack()  # unwound by `close`, which an aborted job never waits for
        # Our own communicators, so that no message of the caller's is mistaken for ours.
        self.mpi, self.emergency_comm = mpi.Dup(), mpi.Dup()
        node = mpi.Split_type(MPI.COMM_TYPE_SHARED)
        self.node_rank, self.node_size = node.rank, node.size
        leader = node.group.Translate_ranks([0], mpi.group)[0]
        node.Free()
        self.node_of: list[int] = np.unique(self.allgather(leader), return_inverse=True)[1].tolist()

    def close(self) -> None:
        self.cleanup.close()
        self.progress.close()
        self.mpi.Free()
        self.emergency_comm.Free()

    @contextmanager
    def beside(self) -> Iterator["Communicator"]:
        """Yield the same ranks for another thread, with messages and counts of its own."""
        other = copy.copy(self)
        other.mpi, other.counter, other.progress = (
            self.mpi.Dup(),
            ByteCounter(self.size),
            Progress(),
        )
        try:
            yield other
        finally:
            other.progress.close()
            other.mpi.Free()

    def post(self, sends: Messages, receives: Messages, kind: str, tag: int = 0) -> Requests:
        """Start point-to-point messages, whose arrays must live until they have been waited for."""
        pending = Requests([], [])
        for begin, messages in [(self.mpi.Irecv, receives), (self.mpi.Isend, sends)]:
            # Each rank starts with the next one up, so that none is everyone's first target.
            for peer, array in sorted(messages, key=lambda m: (m[0] - self.rank) % self.size):
                data = array.reshape(-1).view(np.uint8)
                for start in range(0, len(data), LARGEST_MESSAGE):
                    piece = data[start : start + LARGEST_MESSAGE]
                    pending.requests.append(begin([piece, MPI.BYTE], peer, tag))
                    pending.peers.append(peer)
        for peer, array in sends:
            if peer != self.rank:
                self.counter.count(kind, array.nbytes, peer)
        return pending

    def wait(self, pending: Requests | MPI.Request, timeout: float | None = None) -> None:
        requests = pending if isinstance(pending, Requests) else Requests([pending], [None])

        def check(waited: float) -> None:
            if waited > (timeout or self.timeout) or roll_call_begun(self.emergency_comm):
                raise roll_call(self.emergency_comm, requests.unfinished_peers(), waited)

        self.progress.wait(requests, check)

    def alltoall(
        self,
        arrays: Sequence[HostArray],
        kind: str = "setup",
        coming: Sequence[int] | HostArray | None = None,
    ) -> list[HostArray]:
        """Send `arrays[r]` to rank r. The arrays may differ in length, but not in type or width.

        A caller that knows the lengths `coming` from each rank talks only with its peers.
        """
        if coming is None:
            lengths = np.array([len(array) for array in arrays], np.int64)
            coming = np.empty_like(lengths)
            self.counter.count(kind, lengths.nbytes)
            self.wait(self.mpi.Ialltoall(lengths, coming))
        sends = [np.ascontiguousarray(array) for array in arrays]
        received = [np.empty((n, *arrays[0].shape[1:]), arrays[0].dtype) for n in coming]
        self.wait(self.post(list(enumerate(sends)), list(enumerate(received)), kind))
        return received

    def collect(self, rows: HostArray, kind: str = "setup") -> HostArray:
        """Return all ranks' rows, in rank order, on rank 0, and no rows on the others."""
        ends = self.gather_record(np.array([len(rows)]), kind)[:, 0].cumsum()
        out = np.empty((ends[-1], *rows.shape[1:]), rows.dtype)
        pieces = list(enumerate(np.split(out, ends[:-1])))
        self.wait(self.post([(0, np.ascontiguousarray(rows))], pieces, kind))
        return out

    def gather_record(self, record: HostArray, kind: str = "control") -> HostArray:
        """Stack an equally long record from each rank on rank 0. The others get a row of zeros."""
        records = np.zeros((1 if self.rank else self.size, len(record)), record.dtype)
        self.counter.count(kind, record.nbytes)
        self.wait(self.mpi.Igather(record, None if self.rank else records))
        return records

    def allreduce(self, values: HostArray, kind: str = "setup", op: MPI.Op = MPI.SUM) -> HostArray:
        out = np.array(values, order="C")
        self.counter.count(kind, out.nbytes)
        self.wait(self.mpi.Iallreduce(MPI.IN_PLACE, out, op))
        return out

    def broadcast(self, value: T, root: int = 0, kind: str = "setup") -> T:
        """Return a copy of the root's value."""
        data = bytearray(pickle.dumps(value) if self.rank == root else b"")
        self.counter.count(kind, len(data))
        self.wait(self.mpi.Ibcast(size := np.array([len(data)]), root))
        data = data or bytearray(size[0])
        for start in range(0, len(data), LARGEST_MESSAGE):
            self.wait(self.mpi.Ibcast(memoryview(data)[start : start + LARGEST_MESSAGE], root))
        return pickle.loads(data)  # type: ignore[no-any-return]

    def allgather(self, value: T, kind: str = "setup") -> list[T]:
        """Return every rank's value. The values should be small."""
        data = np.frombuffer(pickle.dumps(value), np.uint8)
        size, sizes = np.array([len(data)]), np.empty(self.size, np.int64)
        self.counter.count(kind, size.nbytes + data.nbytes)
        self.wait(self.mpi.Iallgather(size, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        self.wait(self.mpi.Iallgatherv(data, [joined, sizes]))
        return [pickle.loads(each.tobytes()) for each in np.split(joined, sizes.cumsum()[:-1])]

    @contextmanager
    def together(self, kind: str = "setup") -> Iterator[None]:
        """Raise on every rank what one rank finds wrong in this block, which must not talk."""
        own = None
        try:
            yield
        except (InputError, RunError) as error:
            own = error
        (first,) = self.allreduce(np.array([self.rank if own else self.size]), kind, MPI.MIN)
        if first < self.size:
            raise self.broadcast(cast(Exception, own), first, kind)

    def on_root(self, work: Callable[[], T], *, patient: bool = False, kind: str = "setup") -> T:
        """Rank 0 does the work and all get its result. If `patient`, it may take any time."""
        with self.together(kind):
            try:
                result = work() if self.rank == 0 else None
            finally:
                if patient:
                    self.wait(self.mpi.Ibarrier(), math.inf)
        return self.broadcast(cast(T, result), kind=kind)
