from cupy import _memory as memory
from cupy._machine import thread
from cupy._memory import MemoryPool
from cupy._streams import Event, Stream, get_elapsed_time
from cupy.cuda import runtime

__all__ = ["Device", "Event", "MemoryPool", "Stream", "get_elapsed_time", "memory", "runtime"]


class Device:
    def __init__(self, device=None):
        self._number = device

    def __enter__(self):
        self._outer = getattr(thread, "device", 0)
        runtime.setDevice(self._number)
        return self

    def __exit__(self, *args):
        thread.device = self._outer
