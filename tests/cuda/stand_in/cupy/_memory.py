"""Memory that starts as NaN, ends at a guard page, and is spoilt as soon as it is freed."""

import bisect
import ctypes
import mmap
import weakref
from types import SimpleNamespace

import numpy as np

from cupy import _machine, _streams
from cupy._machine import MisuseError, lock, require

_libc = ctypes.CDLL(None)
_starts, _blocks = [], {}
pinned = {}  # Blocks by address


class OutOfMemoryError(MemoryError):
    pass


class Block:
    def __init__(self, start, size, keep=None):
        self.start, self.size, self.keep, self.uses = start, size, keep, {}
        self.device = _machine.device()

    def holds(self, address, size):
        return self.start <= address and address + size <= self.start + self.size


def at(address, size, dtype=np.uint8):
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def find(address, size):
    """The live block of the GPU's memory that holds these bytes, if any."""
    place = bisect.bisect_right(_starts, address) - 1
    block = _blocks.get(_starts[place]) if place >= 0 else None
    return block if block and block.holds(address, size) else None


def span(address, size):
    block = find(address, size)
    require(block, "these bytes are not within one live array on the GPU")
    require(block.device == _machine.device(), "this array is on another GPU")
    return block, address, size


def _guarded(size):
    padded = -(-size // 16) * 16
    pages = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    memory[:pages] = 0xFF
    _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + pages), ctypes.c_size_t(mmap.PAGESIZE), 0)
    return Block(memory.ctypes.data + pages - padded, size, memory)


class PinnedMemory:
    def __init__(self, size, flags=0):
        self._block = _guarded(size)
        self.ptr = self._block.start


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        require(owner is not None, "nothing would keep the memory alive")
        self.ptr, self._owner = ptr, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.ptr, self._owner = mem.ptr + offset, mem


class MemoryPool:
    """Memory from an `allocator` is not the GPU's, and does not count against its capacity."""

    def __init__(self, allocator=None):
        self._used, self._most, self._freed, self._allocator = 0, 0, [], allocator

    def malloc(self, size):
        if not size:
            return MemoryPointer(SimpleNamespace(ptr=0), 0)
        with lock:
            self._settle()
            if not self._allocator and self._used + size > _machine.capacity:
                raise OutOfMemoryError(size)
            if self._used + size > self._most:  # only then must the real pool ask the driver
                _machine.counts["allocations"] += 1
                self._most = self._used + size
            given, stream = self._allocator and self._allocator(size), _streams.get_current_stream()
            block = Block(given.ptr, size, given) if given else _guarded(size)
            # The memory may have been freed just now, with work on it still queued on this stream.
            stream._push(lambda: None, writes=[(block, block.start, size)])
            self._used += size
            bisect.insort(_starts, block.start)
            _blocks[block.start] = block
            pointer = MemoryPointer(SimpleNamespace(ptr=block.start), 0)
            weakref.finalize(pointer, self._freed.append, (block, stream))
            _pools.add(self)
            return pointer

    def _settle(self):
        """The real pool hands freed memory to the next array that is made on the same stream."""
        while self._freed:
            block, stream = self._freed.pop()
            self._used -= block.size
            _starts.remove(block.start)
            del _blocks[block.start]
            try:
                stream._push(_spoiling(block), writes=[(block, block.start, block.size)])
            except MisuseError:
                _streams.late_faults.append("a race: memory was freed while another stream uses it")

    def used_bytes(self):
        with lock:
            self._settle()
        return self._used

    def total_bytes(self):
        return self.used_bytes()

    def free_all_blocks(self, stream=None):
        with lock:
            self._settle()


_pools = weakref.WeakSet()
_streams.before_work.append(lambda: [pool._settle() for pool in _pools])


def _spoiling(block):
    return lambda: at(block.start, block.size).fill(0xFF)
