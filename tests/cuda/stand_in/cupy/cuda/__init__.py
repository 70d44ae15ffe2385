from cupy import _memory as memory
from cupy._memory import MemoryPool
from cupy._streams import Event, Stream, get_current_stream, get_elapsed_time

__all__ = ["Event", "MemoryPool", "Stream", "get_current_stream", "get_elapsed_time", "memory"]
