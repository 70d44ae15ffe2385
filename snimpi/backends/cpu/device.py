"""Memory, threads and time on the CPU."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from snimpi.backends.base import Array, Backend, Copy, HostArray, Shape, Sparse, size_in_bytes
from snimpi.backends.cpu.pool import Pool, aligned_zeros
from snimpi.graph.limits import memory_limit


class _Finished:
    def wait(self) -> None:
        """A copy on the CPU ends before its call returns."""


class CpuDevice(Backend):
    piece_values = 1 << 19  # which stay in the cache

    def __init__(self, threads: int = 1) -> None:
        super().__init__()
        self.threads, self._pool = threads, Pool()

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        return self._pool.take(size_in_bytes(shape, dtype)).view(dtype).reshape(shape)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        return aligned_zeros(size_in_bytes(shape, dtype)).view(dtype).reshape(shape)

    def trim(self) -> None:
        self._pool.idle.clear()

    def upload(self, array: HostArray) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> HostArray:
        return np.array(array)

    def sparse(self, matrix: csr_array) -> Sparse:
        return Sparse(
            matrix.shape,
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float32),
        )

    def copy(self, source: Array, out: Array) -> None:
        np.copyto(out, source, casting="no")

    def clear(self, out: Array) -> None:
        out.fill(0)

    def pin(self, memory: HostArray) -> Callable[[], None]:
        return lambda: None

    def copy_to_host(self, source: Array, out: HostArray) -> Copy:
        self.copy(source, out)
        return _Finished()

    def copy_from_host(self, source: HostArray, out: Array) -> Copy:
        self.copy(source, out)
        return _Finished()

    @contextmanager
    def running(self) -> Iterator[None]:
        # Our threads call BLAS, each on its own rows; a pool of its own would only compete.
        with threadpool_limits(1, "blas"):
            yield
        self.trim()

    def stamp(self) -> Any:
        return time.perf_counter()

    def seconds_between(self, earlier: Any, later: Any) -> float:
        return float(later - earlier)

    def free_bytes(self) -> int:
        return memory_limit() // self.sharers - resident_bytes("VmRSS")

    def memory_bytes(self) -> tuple[int, int]:
        return resident_bytes("VmRSS"), resident_bytes("VmHWM")


def resident_bytes(field: str) -> int:
    # Not getrusage, whose peak includes that of the process that started this one.
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])
