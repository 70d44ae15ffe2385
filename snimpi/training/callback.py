"""The two ways to end a run at an epoch's end: a scheduler's signal, and the caller's callback."""

import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from snimpi.errors import RunError
from snimpi.transport.communicator import Communicator

Function = Callable[[dict[str, Any]], object]
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield the list of the signals received so far."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()  # others get no signals
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in STOP_SIGNALS
        if on_main_thread
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class CallbackError(RunError):
    """Carries a callback's exception out of the job, which would abort on the exception itself."""

    def __init__(self, original: Exception) -> None:
        super().__init__(f"The callback raised {original!r}.")
        self.original = original


class Callback:
    """The caller's function for each epoch. Ranks that have no function make each call too."""

    def __init__(self, function: Function | None, comm: Communicator) -> None:
        self._function, self._comm = function, comm
        self._in_use = any(comm.allgather(function is not None))
        self.failure: CallbackError | None = None

    def asks_to_stop(self, line: dict[str, Any]) -> bool:
        """Show rank 0's `line` to the functions. If one raises, `failure` is set on every rank."""
        if not self._in_use:
            return False
        line = self._comm.broadcast(line, kind="control")
        answer, own = None, None
        try:
            answer = self._function(line) if self._function else None
        except Exception as error:
            own = error
        # Not any true value: a function that ends in `file.write(...)` returns one.
        stop = answer is True or answer is np.True_
        packed = None if own is None else _pack(own, self._comm.rank)
        stops, errors = zip(*self._comm.allgather((stop, packed), "control"), strict=True)
        if first := next(filter(None, errors), None):
            self.failure = CallbackError(_unpack(*first) if own is None else own)
        return any(stops)


def _pack(error: Exception, rank: int) -> tuple[bytes, str]:
    text = f"The callback raised {error!r} on rank {rank}."
    with suppress(Exception):
        return pickle.dumps(error), text
    return b"", text


def _unpack(data: bytes, text: str) -> Exception:
    """Return another rank's exception or, if that cannot be unpickled, a RunError that names it."""
    with suppress(Exception):
        error: Exception = pickle.loads(data)
        error.add_note(text)
        return error
    return RunError(text)
