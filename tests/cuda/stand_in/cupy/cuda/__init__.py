from cupy import _memory as memory
from cupy._memory import MemoryPointer, MemoryPool, PinnedMemory, UnownedMemory
from cupy._streams import Event, Stream, get_current_stream, get_elapsed_time

__all__ = [
    "Event",
    "MemoryPointer",
    "MemoryPool",
    "PinnedMemory",
    "Stream",
    "UnownedMemory",
    "get_current_stream",
    "get_elapsed_time",
    "memory",
]
