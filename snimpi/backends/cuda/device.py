"""Memory, copies and time on a GPU."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import DTypeLike

from snimpi.backends.base import (
    Array,
    Backend,
    Copy,
    HostArray,
    Shape,
    require_shapes,
    size_in_bytes,
)
from snimpi.backends.cuda.staging import Staging
from snimpi.backends.cuda.streams import CudaStream, Event, wait
from snimpi.errors import RunError

MIB = 2**20


class CudaDevice(Backend):
    """All computing is queued on `stream`, so freed memory is reused only by later work."""

    def __init__(self, number: int = 0) -> None:
        super().__init__()
        self.number = number
        self.watch: Callable[[float], None] | None = None  # may end a wait that lasts, by raising
        self._pool = cupy.cuda.MemoryPool()
        self._large = cupy.cuda.MemoryPool()  # those that may spill, within the allowance
        self._spilled = cupy.cuda.MemoryPool(self._pinned)
        self._on_host: list[range] = []
        self._peak = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        runtime.setDevice(self.number)  # for good: going back would open GPU 0 on every rank
        # The caller's own stream, so that a trainer around us needs no events of its own.
        self.stream = CudaStream(cupy.cuda.get_current_stream())
        self._down, self._up = _Landing(self), _Landing(self)
        self._staging = Staging(self.stream, self.catch_up)
        unpin = self.pin(self._staging.memory)
        try:
            yield
        finally:
            with self.called():
                self._staging.empty()
                unpin()
                self.trim()

    @contextmanager
    def called(self) -> Iterator[None]:
        """For a caller that may have made another GPU or stream current since `running` began.

        Work in this block follows what is on the caller's stream, and precedes what comes after.
        """
        outer = runtime.getDevice()
        runtime.setDevice(self.number)
        theirs = CudaStream(cupy.cuda.get_current_stream())
        if foreign := theirs.cupy.ptr != self.stream.cupy.ptr:
            self.stream.follow(theirs.mark())
        try:
            with self.stream.cupy:
                yield
            if foreign:
                theirs.follow(self.stream.mark())
        finally:
            if outer:  # 0 may only mean that this thread never chose, and must not be opened
                runtime.setDevice(outer)

    def trim(self) -> None:
        for pool in (self._pool, self._large, self._spilled):
            pool.free_all_blocks()

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        if not self.may_spill(shape):
            return self._take(self._pool, shape, dtype)
        size = size_in_bytes(shape, dtype)
        if self._large.used_bytes() + size > self.allowance:
            return self._take(self._spilled, shape, dtype)
        array = self._take(self._large, shape, dtype)
        if self._large.total_bytes() > self.allowance:
            self._large.free_all_blocks()
        return array

    def on_device(self, rows: Array) -> Array:
        """For a kernel that reads rows many times. The others read spilled rows where they lie."""
        if not any(rows.data.ptr in span for span in self._on_host):
            return rows
        self.copy(rows, near := self._take(self._pool, rows.shape, rows.dtype))
        return near

    def _pinned(self, size: int) -> Any:
        """Host memory, which a GPU addresses as its own."""
        host = cupy.cuda.PinnedMemory(size)
        self._on_host.append(span := range(host.ptr, host.ptr + size))
        weakref.finalize(owner := _Owner(host), self._on_host.remove, span)
        memory = cupy.cuda.UnownedMemory(host.ptr, size, owner, self.number)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _take(self, pool: Any, shape: Shape, dtype: DTypeLike) -> Array:
        size = size_in_bytes(shape, dtype)
        try:
            memory = pool.malloc(size)
        except cupy.cuda.memory.OutOfMemoryError as error:
            free, total = runtime.memGetInfo()
            raise RunError(
                f"GPU {self.number} is out of memory: this rank holds "
                f"{self._pool.used_bytes() / MIB:,.0f} MiB and needs {size / MIB:,.1f} MiB more, "
                f"but {free / MIB:,.0f} of {total / MIB:,.0f} MiB are free.\n"
                "Use more GPUs, --memory-gib, a smaller --hidden, or --device cpu."
            ) from error
        self._peak = max(self._peak, self.memory_bytes()[0])
        return cupy.ndarray(shape, dtype, memory)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def upload(self, array: HostArray) -> Array:
        source = np.ascontiguousarray(array)
        out = self.empty(source.shape, source.dtype)
        copy = self._staging.upload if self._staging.fits(source) else self._copy_now
        copy(source, out)
        return out

    def download(self, array: Array) -> HostArray:
        return self.download_later(array)()

    def download_later(self, array: Array) -> Callable[[], HostArray]:
        """Queue a `download`. Its result needs no wait once any later one has been had."""
        if self._staging.fits(array):
            return self._staging.download(array)
        out = np.empty(array.shape, array.dtype)
        self._copy_now(array, out)
        return lambda: out

    def _copy_now(self, source: Any, out: Any) -> None:
        self.wait(self.stream.mark())  # here, or the driver would wait, and with no deadline
        self.stream.copy(source, out)
        self.wait(self.stream.mark())

    def catch_up(self) -> None:
        self.wait(self.stream.mark())

    def copy(self, source: Array, out: Array) -> None:
        require_shapes((source.shape, out.shape), (source.dtype, out.dtype))
        if source.data.ptr != out.data.ptr:
            self.stream.copy(source, out)

    def clear(self, out: Array) -> None:
        if out.nbytes:
            runtime.memsetAsync(out.data.ptr, 0, out.nbytes, self.stream.cupy.ptr)

    def pin(self, memory: HostArray) -> Callable[[], None]:
        try:
            runtime.hostRegister(memory.ctypes.data, memory.nbytes, 0)
        except runtime.CUDARuntimeError as error:
            raise RunError(
                f"cannot pin {memory.nbytes / MIB:,.0f} MiB of host memory for the GPU: {error}\n"
                "Ask the scheduler for more memory, or use more nodes."
            ) from error
        return lambda: runtime.hostUnregister(memory.ctypes.data)

    def copy_to_host(self, source: Array, out: HostArray) -> Copy:
        link = self._down
        self.stream.follow(link.free)
        landing = link.take(source.nbytes)
        self.stream.copy(source, landing)
        link.stream.follow(self.stream.mark())
        link.stream.copy(landing, out)
        link.free = link.stream.mark()
        return _Copy(self, link.free)

    def copy_from_host(self, source: HostArray, out: Array) -> Copy:
        link = self._up
        landing = link.take(source.nbytes)
        link.stream.follow(link.free)
        link.stream.copy(source, landing)
        arrived = link.stream.mark()
        self.stream.follow(arrived)
        self.stream.copy(landing, out)
        link.free = self.stream.mark()
        return _Copy(self, arrived)

    def wait(self, event: Event) -> None:
        wait(event, self.watch)

    def stamp(self) -> Any:
        return self.stream.mark(timed=True)

    def seconds_between(self, earlier: Any, later: Any) -> float:
        self.wait(later)
        return float(cupy.cuda.get_elapsed_time(earlier, later)) / 1000

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0] // self.sharers)

    def memory_bytes(self) -> tuple[int, int]:
        return self._pool.total_bytes() + self._large.total_bytes(), self._peak


@dataclass(eq=False)
class _Owner:
    """CuPy's own objects take no weak references."""

    memory: Any


class _Landing:
    """GPU memory at one end of a copy stream, so that computing need not wait for the slow link."""

    def __init__(self, device: CudaDevice) -> None:
        self.stream, self.free = CudaStream(), device.stream.mark()
        self._device, self._block = device, device.empty(0, np.uint8)

    def take(self, size: int) -> Array:
        if len(self._block) < size:
            self._block = self._device.empty(size, np.uint8)
            self.free = self._device.stream.mark()  # queued work may still use the memory
        return self._block[:size]


@dataclass(frozen=True)
class _Copy:
    device: CudaDevice
    done: Event

    def wait(self) -> None:
        runtime.setDevice(self.device.number)  # a new thread would open GPU 0
        self.device.wait(self.done)
