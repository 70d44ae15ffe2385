"""`--predictor daemon`: snimpi-dpu as a process on the host, one for each node of the job."""

import contextlib
import logging
import os
import socket
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snimpi import _core
from snimpi.backends.base import Backend
from snimpi.errors import InputError
from snimpi.predictor.pipeline import Pipeline
from snimpi.predictor.remote import NodeWarning, RemoteSite
from snimpi.predictor.window import Window

if TYPE_CHECKING:  # importing it starts MPI
    from snimpi.transport.communicator import Communicator

COMMAND = [str(Path(_core.__file__).with_name("snimpi-dpu"))]
LONGEST_ANSWER = 4096
MOST_THREADS = 16
EXITED = "the daemon has exited"


def open_daemon(timeout: float, backend: Backend, comm: "Communicator") -> Pipeline:
    def on_this_node(own: object) -> list[Any]:
        every = zip(comm.node_of, comm.allgather(own), strict=True)
        return [value for node, value in every if node == comm.node_of[comm.rank]]

    cores = set().union(*on_this_node(os.sched_getaffinity(0)))
    warning = NodeWarning(comm.allgather(uuid.uuid4().hex)[0])
    daemon, path = None, None
    with contextlib.ExitStack() as meeting, contextlib.ExitStack() as undo:
        with comm.together():
            if comm.node_rank == 0:
                try:
                    listener, path = meeting.enter_context(_private_listener(comm.node_size))
                    with listener:
                        daemon = Daemon(listener, comm.node_size, cores)
                except OSError as error:
                    raise InputError(
                        f"--predictor daemon cannot start: {error}.\n"
                        "Reinstall snimpi, or use --predictor host."
                    ) from error
                undo.callback(daemon.kill)
        path = on_this_node(path)[0]
        with comm.together():
            site = RemoteSite(lambda: SocketLink(path, timeout, daemon), warning, maps_windows=True)
            pipeline = Pipeline("daemon", site, backend, cure="Use --predictor host.")
            undo.callback(pipeline.close)
        undo.pop_all()
    return pipeline


@contextlib.contextmanager
def _private_listener(clients: int) -> Iterator[tuple[socket.socket, str]]:
    """Yield a socket and its path, in a folder that only this user can enter."""
    # Not in TMPDIR, which may be on a shared file system or too long for a socket's address.
    with tempfile.TemporaryDirectory(prefix="snimpi-", dir="/tmp") as folder:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(f"{folder}/socket")
        listener.listen(clients)
        yield listener, listener.getsockname()


class Daemon:
    """The daemon's process. It exits after its last client, or when this process dies."""

    def __init__(self, listener: socket.socket, clients: int, cores: set[int]) -> None:
        # It takes its time from the ranks' cores, so it gets few threads and they never spin.
        threads = min(max(1, len(cores) // 4), MOST_THREADS)
        flags = {"listener": listener.fileno(), "clients": clients, "parent": os.getpid()}
        words = [f"--{name}={value}" for name, value in (flags | {"threads": threads}).items()]
        started: Future[subprocess.Popen[str]] = Future()
        # The kernel's signal comes when the starting thread ends, so that thread has to stay.
        self._keeper = threading.Thread(
            target=_keep, args=[[*COMMAND, *words], listener, cores, started], daemon=True
        )
        self._keeper.start()
        self.process = started.result()

    def kill(self) -> None:
        self.process.kill()
        self._keeper.join()


def _keep(
    command: list[str],
    listener: socket.socket,
    cores: set[int],
    started: "Future[subprocess.Popen[str]]",
) -> None:
    """Start the daemon, pass on its log, and reap it."""
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    try:
        os.sched_setaffinity(0, cores)  # of this thread; the rank may be bound to one core
        process = subprocess.Popen(
            command,
            env=inherited | {"OMP_WAIT_POLICY": "passive"},
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        started.set_exception(error)
        return
    started.set_result(process)
    with process:
        for line in process.stdout or ():
            logging.getLogger("snimpi").debug("%s", line.rstrip())


class SocketLink:
    def __init__(self, path: str, timeout: float, daemon: Daemon | None) -> None:
        self._daemon, self._stalled = daemon, False
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(timeout)
        try:
            self._socket.connect(path)
        except OSError as error:
            self._socket.close()
            if isinstance(error, ConnectionError):
                raise OSError(EXITED) from None
            raise

    def call(self, message: bytes, window: Window | None = None) -> bytes:
        try:
            if window:
                socket.send_fds(self._socket, [message], [window.file])
            else:
                self._socket.send(message, socket.MSG_NOSIGNAL)
            answer = self._socket.recv(LONGEST_ANSWER)
        except TimeoutError:
            self._stalled = True
            seconds = self._socket.gettimeout()
            raise OSError(f"no answer within {seconds:g} s (--predictor-timeout)") from None
        except ConnectionError:
            answer = b""
        if not answer:
            raise OSError(EXITED)
        return answer

    def withdraw(self, window: Window) -> None:
        """Do nothing, since the daemon unmaps a window when its history closes."""

    def close(self) -> None:
        self._socket.close()
        if self._daemon and self._stalled:
            self._daemon.kill()  # it would never notice its last client leave
