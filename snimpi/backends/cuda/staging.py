"""Pinned memory through which short copies pass, in turn with the kernels and without a wait."""

import mmap
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from snimpi.backends.base import Array, HostArray, Shape, size_in_bytes
from snimpi.backends.cuda.streams import CudaStream

CAPACITY = 2**25  # bytes


class Staging:
    """The memory fills from the front, and is emptied whenever the host waits for a copy."""

    def __init__(self, stream: CudaStream, catch_up: Callable[[], None]) -> None:
        """`catch_up` waits for all the work on `stream`."""
        self.memory = np.frombuffer(mmap.mmap(-1, CAPACITY, mmap.MAP_PRIVATE), np.uint8)
        self._stream, self._catch_up, self._used = stream, catch_up, 0
        self._coming: dict[int, tuple[HostArray, HostArray]] = {}  # place and result, by its id

    def fits(self, array: Array | HostArray) -> bool:
        return bool(array.nbytes <= len(self.memory))

    def upload(self, source: HostArray, out: Array) -> None:
        place = self._take(source.shape, source.dtype)
        place[...] = source
        self._stream.copy(place, out)

    def download(self, array: Array) -> Callable[[], HostArray]:
        place, out = self._take(array.shape, array.dtype), np.empty(array.shape, array.dtype)
        self._stream.copy(array, place)
        self._coming[id(out)] = place, out

        def result() -> HostArray:
            if id(out) in self._coming:
                self.empty()
            return out

        return result

    def empty(self) -> None:
        if self._used:
            self._catch_up()
        for place, out in self._coming.values():
            out[...] = place
        self._coming, self._used = {}, 0

    def _take(self, shape: Shape, dtype: DTypeLike) -> HostArray:
        size = size_in_bytes(shape, dtype)
        if self._used + size > len(self.memory):
            self.empty()
        start, self._used = self._used, self._used + size + -size % 16
        return self.memory[start : start + size].view(dtype).reshape(shape)
