"""The client's side of the daemon's protocol (dpu/protocol.h), over either link."""

import contextlib
import errno
import logging
import socket
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Protocol

import numpy as np

from snimpi._core.forecaster import HEADER_BYTES, NAMES, state_bytes
from snimpi.backends.base import HostArray
from snimpi.predictor.site import Forecasting, LostError, Site
from snimpi.predictor.window import Window, address

MAGIC, VERSION = b"SNIP", 1
REQUEST = struct.Struct("<4s5IQ")  # magic, version, sequence, operation, history, number, offset
OPENING = struct.Struct("<2I2Q")  # rows, width, the window's address and size
REPLY = struct.Struct("<4s3I")  # magic, version, sequence, status

REFUSALS = {
    1: "the daemon refused a request as malformed",
    3: "the daemon is out of memory (a lower --ratio needs less)",
    4: "the daemon cannot reach this rank's memory",
    5: "the daemon failed to copy rows",
    6: "the daemon refused a saved state",
    7: "the daemon no longer has this rank's histories",
}


class Opcode(IntEnum):
    HELLO, OPEN, PUSH = 1, 2, 3
    FORECAST, EXPORT, LOAD, CLOSE, GOODBYE = 5, 6, 7, 8, 9


class Link(Protocol):
    """A connection to the daemon. Every wait has a deadline, and failures raise OSError."""

    def call(self, message: bytes, window: Window | None = None) -> bytes:
        """Send a message, with what gives the daemon access to `window`, and await the answer."""

    def withdraw(self, window: Window) -> None:
        """End the daemon's access to `window`."""

    def close(self) -> None: ...


class NodeWarning:
    """A warning that a node prints once, whichever of its ranks have cause to give it.

    Ranks lose a daemon at different times and off their MPI thread, so they cannot confer.
    Instead, the first to take a name in the node's table of abstract sockets speaks for all.
    """

    def __init__(self, job: str) -> None:
        """`job` is a name that all ranks of a job, and no others, share."""
        self._name = "\0snimpi-" + job
        self._claim: socket.socket | None = None

    def give(self, text: str) -> None:
        try:
            self._claim = socket.socket(socket.AF_UNIX)
            self._claim.bind(self._name)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return
        logging.getLogger("snimpi").warning("%s", text)

    def close(self) -> None:
        if self._claim:
            self._claim.close()


class RemoteSite(Site):
    def __init__(
        self, dial: Callable[[], Link], warning: NodeWarning, *, maps_windows: bool
    ) -> None:
        self.maps_windows = maps_windows
        self._dial, self._warning = dial, warning
        self._link: Link | None = None
        self._in_step = False  # every request so far has had its reply
        self._sequence = 0
        self._numbers: dict[Window, int] = {}
        self._spare: list[int] = []  # the numbers of closed histories

    def connect(self) -> None:
        with _losing():
            self._link = self._dial()
        self.keep_alive()

    def open(self, window: Window, forecaster: str) -> Forecasting:
        self._numbers[window] = self._spare.pop() if self._spare else len(self._numbers)
        self.call(Opcode.OPEN, window, NAMES.index(forecaster))
        return RemoteForecaster(self, window, forecaster)

    def release(self, window: Window) -> None:
        assert self._link is not None
        self.call(Opcode.CLOSE, window)
        self._link.withdraw(window)
        self._spare.append(self._numbers.pop(window))

    def keep_alive(self) -> None:
        self.call(Opcode.HELLO)

    def give_up(self, reason: str) -> None:
        self._warning.give(f"warning: {reason}. Going on without it.")
        self._hang_up()

    def close(self) -> None:
        self._hang_up()
        self._warning.close()

    def _hang_up(self) -> None:
        if self._link is None:
            return
        if self._in_step:
            with contextlib.suppress(LostError):
                self.call(Opcode.GOODBYE)
        self._link.close()
        self._link = None
        self._numbers.clear()

    def call(
        self, operation: Opcode, window: Window | None = None, number: int = 0, offset: int = 0
    ) -> None:
        assert self._link is not None
        self._sequence = (self._sequence + 1) % 2**32
        history = self._numbers[window] if window else 0
        message = REQUEST.pack(MAGIC, VERSION, self._sequence, operation, history, number, offset)
        offered = window if operation is Opcode.OPEN else None
        if offered:
            memory = offered.memory
            message += OPENING.pack(offered.rows, offered.width, address(memory), memory.nbytes)
        self._in_step = False
        with _losing():
            status = self._status(self._link.call(message, offered))
        self._in_step = True
        if status:
            raise LostError(REFUSALS.get(status, f"the daemon answered with status {status}"))

    def _status(self, answer: bytes) -> int:
        if len(answer) < REPLY.size or not answer.startswith(MAGIC):
            raise LostError("what answered is not snimpi-dpu")
        _, version, sequence, status = REPLY.unpack_from(answer)
        if version != VERSION:
            raise LostError(
                f"the daemon speaks protocol {version} and this snimpi {VERSION}; "
                "build both from one release"
            )
        if sequence != self._sequence:
            raise LostError("the daemon answered out of turn")
        return int(status)


class RemoteForecaster:
    def __init__(self, site: RemoteSite, window: Window, name: str) -> None:
        self._site, self._window, self._name = site, window, name

    def push(self, rows: HostArray, epoch: int) -> None:
        self._call(Opcode.PUSH, epoch, rows)

    def forecast(self, epoch: int, out: HostArray) -> None:
        self._call(Opcode.FORECAST, epoch, out)

    def export_state(self) -> HostArray:
        state = np.empty(state_bytes(self._window.rows, self._window.width, self._name), np.uint8)
        for number, piece, staged in self._pieces(state):
            self._call(Opcode.EXPORT, number, staged)
            piece[:] = staged
        return state

    def load_state(self, state: HostArray) -> None:
        for number, piece, staged in self._pieces(state):
            staged[:] = piece
            self._call(Opcode.LOAD, number, staged)

    def _pieces(self, state: HostArray) -> Iterator[tuple[int, HostArray, HostArray]]:
        """Yield a state's header and blocks, each with its place in an inbox."""
        block_bytes = max(1, 4 * self._window.rows * self._window.width)
        pieces = np.split(state, range(HEADER_BYTES, len(state), block_bytes))
        for number, piece in enumerate(pieces):
            yield number, piece, self._window.inboxes[0][: len(piece)]

    def _call(self, operation: Opcode, number: int, rows: HostArray) -> None:
        self._site.call(operation, self._window, number, self._window.offset(rows))


@contextlib.contextmanager
def _losing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LostError(error.strerror or str(error)) from error
