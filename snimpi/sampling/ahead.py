"""Draws the next step on another thread while this one is computed."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from snimpi.halo.streams import Streams
from snimpi.transport.communicator import Communicator

THREADS_PER_SAMPLER = 4  # of a CPU rank's, for each one that draws beside them

T = TypeVar("T")
Request = TypeVar("Request", bound=Hashable)


class Ahead(Generic[Request, T]):
    """Runs `work` for one request at a time, on a communicator of its own."""

    def __init__(self, work: Callable[[Request, Communicator], T], streams: Streams) -> None:
        comm = self._comm = streams.comm
        self._work, self._side = work, comm.cleanup.enter_context(comm.beside())
        self._thread = comm.cleanup.enter_context(ThreadPoolExecutor(1, "snimpi-sampler"))
        self._pending: tuple[Request, Future[T]] | None = None
        spare = comm.threads // (THREADS_PER_SAMPLER if streams.backend.name == "cpu" else 1)
        self._side.threads = max(1, spare)
        # A lone rank with no core to spare has no wait to fill, and is quicker drawing in turn.
        self._pays = bool(spare or comm.size > 1) and self._side.progress.in_background

    def begin(self, request: Request) -> None:
        """Start on a request that is likely to come next."""
        if self._pays:
            self._pending = request, self._thread.submit(self._work, request, self._side)

    def result(self, request: Request) -> T:
        done = self.wait()
        return done[request] if request in done else self._work(request, self._comm)

    def wait(self) -> dict[Request, T]:
        """Let the thread finish, and return what it was asked for."""
        pending, self._pending = self._pending, None
        done = {pending[0]: pending[1].result()} if pending else {}
        self._comm.counter.take_over(self._side.counter)
        return done
