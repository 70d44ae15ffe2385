"""Holds a job open until the script ends, and ends it on all ranks if one fails."""

import atexit
import contextlib
import sys
from contextlib import ExitStack
from typing import Any, NoReturn

from mpi4py import MPI

from snimpi.errors import InputError, RunError, message


class Jobs:
    """A script has no `with` block around it, so the interpreter's hooks stand in for one."""

    def __init__(self) -> None:
        self.open: dict[ExitStack, int] = {}  # with its number of ranks
        self._watching = False
        self._failure: RunError | None = None

    def watch(self) -> None:
        if not self._watching:
            self._watching, self._excepthook, self._exit = True, sys.excepthook, sys.exit
            sys.excepthook, sys.exit = self._on_exception, self._on_exit
            atexit.register(lambda: self._close_all(self._failure))

    def close(self, job: ExitStack) -> None:
        if self.open.pop(job, None):
            job.close()

    def _close_all(self, error: BaseException | None) -> None:
        """Close every job. An error that not all ranks share is shown here, and aborts the job."""
        while self.open and not MPI.Is_finalized():
            job = self.open.popitem()[0]
            if error is None:
                job.close()
                continue
            with contextlib.suppress(type(error)), job:
                raise error

    def _on_exception(self, kind: type[BaseException], error: BaseException, trace: Any) -> None:
        prompting = hasattr(sys, "ps1")
        if isinstance(error, InputError | RunError) and not prompting:
            self._close_all(error)
            if MPI.COMM_WORLD.rank == 0:
                print(message(error), file=sys.stderr, flush=True)
            self._exit(error.status)
        if max(self.open.values(), default=1) > 1:
            self._close_all(error)
        else:
            self._excepthook(kind, error, trace)

    def _on_exit(self, status: Any = None, /) -> NoReturn:
        """Keep the status, which `atexit` cannot see, since other ranks may be waiting here."""
        self._failure = RunError(f"the script exited with {status!r}.") if status else None
        self._exit(status)


JOBS = Jobs()
