"""The host memory through which one history's rows travel."""

import ctypes
import fcntl
import mmap
import os

import numpy as np

from snimpi._core.forecaster import HEADER_BYTES
from snimpi.backends.base import HostArray

SLOTS = 2  # in each direction, so that one is filled while the other is read
MAP_FIXED = 0x10
LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.mmap.restype = ctypes.c_void_p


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
        self.memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        place = ctypes.c_void_p(address(self.memory)), ctypes.c_size_t(size)
        # Mapped over that, since Python would hold the file open: a rank has thousands of windows.
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        flags |= MAP_FIXED | mmap.MAP_POPULATE
        access = mmap.PROT_READ | mmap.PROT_WRITE
        if LIBC.mmap(*place, access, flags, self.file, ctypes.c_long(0)) != address(self.memory):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # Past `ulimit -l` this fails, and the memory is merely swappable. Unmapping unlocks it.
        LIBC.mlock(*place)
        slots = list(self.memory.reshape(2 * SLOTS, slot_bytes))
        self.inboxes, self.outboxes = slots[:SLOTS], slots[SLOTS:]

    def block(self, slot: HostArray) -> HostArray:
        return slot[: 4 * self.rows * self.width].view(np.float32).reshape(self.rows, self.width)

    def offset(self, view: HostArray) -> int:
        return address(view) - address(self.memory)

    def close(self) -> None:
        """Close the file. The memory goes with the last array that views it."""
        if self.file >= 0:
            os.close(self.file)
        self.file = -1


def _sealed_file(size: int) -> int:
    """Return a nameless file that cannot shrink under the process that it is sent to."""
    file = os.memfd_create("snimpi-window", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(file, size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    return file
