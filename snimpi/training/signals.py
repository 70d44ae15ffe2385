"""Turns a scheduler's warning into a wish to stop at the epoch's end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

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
