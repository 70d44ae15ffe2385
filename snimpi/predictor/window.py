"""The host memory through which one history's rows travel."""

import ctypes
import fcntl
import mmap
import os

import numpy as np

from snimpi._core.forecaster import HEADER_BYTES
from snimpi.backends.base import HostArray

SLOTS = 2  # in each direction, so that one is filled while the other is read


def address(array: HostArray) -> int:
    return int(array.ctypes.data)


class Window:
    """Page-aligned slots: inboxes for what goes to the predictor, outboxes for what comes back.

    A slot holds a block of rows or a state's header.
    """

    def __init__(self, rows: int, width: int, *, shared: bool) -> None:
        self.rows, self.width = rows, width
        needed = max(4 * rows * width, HEADER_BYTES)
        slot_bytes = -(-needed // mmap.PAGESIZE) * mmap.PAGESIZE
        size = 2 * SLOTS * slot_bytes
        self.file = _sealed_file(size) if shared else -1
        flags = (mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE) | mmap.MAP_POPULATE
        self.memory = np.frombuffer(mmap.mmap(self.file, size, flags), np.uint8)
        # Past `ulimit -l` this fails, and the memory is merely swappable. Unmapping unlocks it.
        ctypes.CDLL(None).mlock(ctypes.c_void_p(address(self.memory)), ctypes.c_size_t(size))
        slots = list(self.memory.reshape(2 * SLOTS, slot_bytes))
        self.inboxes, self.outboxes = slots[:SLOTS], slots[SLOTS:]

    def block(self, slot: HostArray) -> HostArray:
        return slot[: 4 * self.rows * self.width].view(np.float32).reshape(self.rows, self.width)

    def offset(self, view: HostArray) -> int:
        return address(view) - address(self.memory)

    def close(self) -> None:
        """The memory itself goes with the last array that views it."""
        if self.file >= 0:
            os.close(self.file)


def _sealed_file(size: int) -> int:
    """Nameless memory that cannot shrink under the process that it is sent to."""
    file = os.memfd_create("snimpi-window", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(file, size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    return file
