# ruff: noqa: N802, N816
import ctypes
import mmap

from cupy import _machine, _memory, _streams
from cupy._machine import lock, require, thread

memcpyDefault = 4


class CUDARuntimeError(RuntimeError):
    pass


def getDeviceCount():
    if not _machine.gpus:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(_machine.gpus)


def setDevice(device):
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    thread.device = device


def getDevice():
    getDeviceCount()
    return _machine.device()


def deviceGetPCIBusId(device):
    return _machine.gpus[device]


def getDeviceProperties(device):
    return {"name": b"stand-in", "totalGlobalMem": _machine.capacity}


def memGetInfo():
    used = sum(pool.used_bytes() for pool in _memory._pools if not pool._allocator)
    return _machine.capacity - used, _machine.capacity


def eventQuery(event):
    return _machine.fault or (0 if _streams.events[event]._poll() else 600)


def hostRegister(ptr, size, flags):
    require(size and ptr % mmap.PAGESIZE == 0 and not flags, "pin whole pages")
    require(not _pinned(ptr, 1), "the memory is pinned already")
    _memory.pinned[ptr] = _memory.Block(ptr, size)


def hostUnregister(ptr):
    for stream, uses in _memory.pinned.pop(ptr).uses.items():
        busy = any(place > _streams._done(stream) for place in uses.values())
        require(not busy, "a race: memory was unpinned while a copy may be using it")


def _pinned(address, size):
    return next((block for block in _memory.pinned.values() if block.holds(address, size)), None)


def memsetAsync(ptr, value, size, stream):
    spans = [_memory.span(ptr, size)]
    _machine.counts["copies"] += 1
    _streams.stream_at(stream)._enqueue(lambda: _memory.at(ptr, size).fill(value), writes=spans)


def memcpyAsync(dst, src, size, kind, stream):
    """Unlike the real one, it is late even with pageable memory, which must live until it runs."""
    require(kind == memcpyDefault, "only the default kind is known")
    require(dst + size <= src or src + size <= dst, "the two ranges overlap")
    with lock:
        require(_memory.find(src, size) or _memory.find(dst, size), "neither end is on the GPU")
        spans = [
            [(block, end, size)] if (block := _memory.find(end, size) or _pinned(end, size)) else []
            for end in (src, dst)
        ]
        queue = _streams.stream_at(stream)
        _machine.counts["copies"] += 1
        if not all(spans):
            require(queue.record()._known(), "pageable memory would make the driver wait")
        queue._enqueue(lambda: ctypes.memmove(dst, src, size), *spans)
