"""Moves nonblocking MPI transfers along, and waits for them without taking a needed core."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from mpi4py import MPI

from snimpi.backends.patience import Patience

BACKGROUND_PERIOD = 1e-3  # seconds between polls while the rank computes
NAP = 5e-5  # seconds between polls of a rank that only waits
LONG_NAP = 2e-3
SLOW_POLL = 2e-5  # CPU seconds; such a poll may have moved data, or only have met cold caches
BUSY_POLL = 2e-4  # such a poll has moved data, and more is likely to follow


@dataclass(eq=False)
class Requests:
    """MPI requests that end together, each with the peer that it needs (None: all of them)."""

    requests: list[MPI.Request]
    peers: list[int | None]
    failure: MPI.Exception | None = None  # met in the background, to be raised by the waiter

    def unfinished_peers(self) -> list[int]:
        pairs = zip(self.requests, self.peers, strict=True)
        return sorted({peer for request, peer in pairs if peer is not None and not request.Test()})


class Progress:
    """Keeps calling MPI from a thread, since MPI moves a large message only inside its calls."""

    def __init__(self) -> None:
        self.spin_seconds = 0.0  # how long to poll flat out; only for a rank with its own core
        self._moving: list[Requests] = []
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._move, name="snimpi-progress", daemon=True)
        self.in_background = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        if self.in_background:
            self._thread.start()

    def move_in_background(self, pending: Requests) -> None:
        if pending.requests and self.in_background:
            with self._changed:
                self._moving.append(pending)
                self._changed.notify()

    def wait(self, pending: Requests, check: Callable[[float], None]) -> None:
        """Return when `pending` has ended. `check` is told now and then how long that has taken."""
        with self._changed:
            if pending in self._moving:
                self._moving.remove(pending)
        if pending.failure is not None:
            raise pending.failure
        active = busy = time.monotonic()
        patience = Patience(check)
        while True:
            before = time.thread_time()
            if MPI.Request.Testall(pending.requests):
                return
            took, now = time.thread_time() - before, time.monotonic()
            active = now if took > SLOW_POLL else active
            busy = now if took > BUSY_POLL else busy
            patience.still_waiting()
            if now - busy < self.spin_seconds:
                os.sched_yield()
            else:
                time.sleep(min(max(NAP, (now - active) / 16), LONG_NAP))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join()

    def _move(self) -> None:
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._moving or self._closed)
            time.sleep(BACKGROUND_PERIOD)
            with self._changed:
                self._moving = [each for each in self._moving if not _has_ended(each)]


def _has_ended(pending: Requests) -> bool:
    try:
        return MPI.Request.Testall(pending.requests)
    except MPI.Exception as error:
        pending.failure = error
        return True
