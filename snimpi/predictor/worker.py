"""The thread that alone talks to a site."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")
IDLE_SECONDS = 5.0


class Worker:
    """Runs jobs in order, and `when_idle` after each spell without one.

    Unlike an executor's, its thread never delays the interpreter's exit.
    """

    def __init__(self, when_idle: Callable[[], object]) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=self._work, args=[when_idle], name="snimpi-predictor", daemon=True
        )
        self._thread.start()

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        if not self._thread.is_alive():
            raise ValueError("the predictor is closed")
        future: Future[Result] = Future()
        self._jobs.put((job, future))
        return future

    def stop(self) -> None:
        """Finish the jobs submitted so far."""
        self._jobs.put(None)
        self._thread.join()

    def _work(self, when_idle: Callable[[], object]) -> None:
        while self._run_next(when_idle):
            pass

    def _run_next(self, when_idle: Callable[[], object]) -> bool:
        try:
            entry = self._jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            entry = when_idle, Future()
        if entry is None:
            return False
        job, future = entry
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
        return True
