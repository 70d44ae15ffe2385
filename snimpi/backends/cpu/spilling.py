"""A CPU backend whose large buffers may lie in scratch files, and pass through memory in chunks.

A spilled buffer is a mapped file, so every kernel can use it. The kernel keeps what is not mapped
in its cache while it has room, and else on the disk.
"""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from snimpi._core import products
from snimpi.backends.base import (
    Array,
    Dropout,
    HostArray,
    Norm,
    Shape,
    Sparse,
    require_shapes,
    size_in_bytes,
)
from snimpi.backends.cpu import CpuBackend
from snimpi.backends.cpu.pool import Pool, aligned_zeros
from snimpi.backends.cpu.products import edges_of
from snimpi.errors import InputError, RunError

CHUNK_BYTES = 8 << 20  # of each array that an operation walks through
IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "rootfs")


def spill_folder() -> str:
    """Return the folder for scratch files, if they can be made there and will lie on a disk."""
    folder = os.environ.get("TMPDIR") or tempfile.gettempdir()  # which skips an unusable TMPDIR
    cure = "Set TMPDIR to a folder on a local disk."
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            device = os.fstat(file.fileno()).st_dev
    except OSError as error:
        raise InputError(
            f"--memory-gib cannot spill rows into {folder}: {error.strerror}.\n{cure}"
        ) from error
    for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        kind = mount.partition(" - ")[2].split()[0]
        if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}" and kind in IN_MEMORY:
            raise InputError(
                f"--memory-gib cannot spill rows into {folder}: it is a {kind}, whose files take "
                f"memory too.\n{cure}"
            )
    return folder


class SpillingBackend(CpuBackend):
    def __init__(self, threads: int = 1) -> None:
        super().__init__(threads)
        self._folder = spill_folder()
        self._large = Pool(self._allocate)
        self._mappings: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()  # by address
        self._kept: WeakValueDictionary[int, HostArray] = WeakValueDictionary()

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        if not self.may_spill(shape):
            return super().empty(shape, dtype)
        return self._large.take(size_in_bytes(shape, dtype)).view(dtype).reshape(shape)

    def store(self, rows: HostArray) -> Array:
        out = self.rows(*rows.shape)
        for some in self._chunks(out):
            given = np.ascontiguousarray(rows[some])
            CpuBackend.convert(self, given, out[some])
        return out

    def trim(self) -> None:
        super().trim()
        self._large.idle.clear()
        self._unmap_all()
        if trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's own
            trim_heap(0)

    def spmm(
        self,
        matrix: Sparse,
        rows: Array,
        out: Array,
        *,
        add: bool = False,
        present: Array | None = None,
    ) -> None:
        """Any row may need any other, so all of `rows` is in memory meanwhile."""
        require_shapes((matrix.shape, (len(out), len(rows))), (rows.shape[1], out.shape[1]))
        for some in self._chunks(out):
            products.spmm(*edges_of(matrix), rows, present, out, add, self.threads, span=some)

    def matmul(
        self, rows: Array, weight: Array, out: Array, *, add: bool = False, transpose: bool = False
    ) -> None:
        for some in self._chunks(rows, out):
            super().matmul(rows[some], weight, out[some], add=add, transpose=transpose)

    def transposed_matmul(self, left: Array, right: Array, out: Array) -> None:
        total = np.zeros(out.shape)
        for some in self._chunks(left, right):
            super().transposed_matmul(left[some], right[some], out)
            total += out
        out[:] = total

    def convert(self, rows: Array, out: Array) -> None:
        for some in self._chunks(rows, out):
            super().convert(rows[some], out[some])

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array) -> None:
        for some in self._chunks(x, y, out):
            super().combine(a, x[some], b, y[some], out[some])

    def dropout(self, rows: Array, dropout: Dropout, out: Array) -> None:
        for some in self._chunks(rows, out):
            super().dropout(rows[some], _dropout_of(dropout, some), out[some])

    def activate(
        self,
        rows: Array,
        bias: Array,
        norm: Norm | None,
        dropout: Dropout | None,
        out: Array | None = None,
    ) -> None:
        out = rows if out is None else out
        for some in self._chunks(rows, out, *([norm.standardised] if norm else [])):
            draw = dropout and _dropout_of(dropout, some)
            super().activate(rows[some], bias, norm and _norm_of(norm, some), draw, out[some])

    def activate_backward(
        self, gradient: Array, rows: Array, rate: float, norm: Norm | None, bias_gradient: Array
    ) -> None:
        sums = [bias_gradient, *([norm.gain_gradient, norm.shift_gradient] if norm else [])]
        totals = np.zeros(np.shape(sums))
        for some in self._chunks(gradient, rows, *([norm.standardised] if norm else [])):
            part = norm and _norm_of(norm, some)
            super().activate_backward(gradient[some], rows[some], rate, part, bias_gradient)
            totals += sums
        for each, total in zip(sums, totals, strict=True):
            each[:] = total

    def _chunks(self, *arrays: Array) -> Iterator[slice]:
        """Yield slices of the arrays' rows. Each leaves memory when the next is asked for."""
        require_shapes(*((len(each), len(arrays[0])) for each in arrays))
        self._unmap_all()  # what other operations have touched
        spilled = [
            (mapping, each.ctypes.data - start, each.strides[0])
            for each in arrays
            for start, mapping in self._mappings.items()
            if each.size and 0 <= each.ctypes.data - start < len(mapping)
        ]
        if not spilled:
            yield slice(None)
            return
        step = max(1, CHUNK_BYTES // max(stride for _, _, stride in spilled))
        for first in range(0, len(arrays[0]), step):
            yield slice(first, first + step)
            for mapping, offset, stride in spilled:
                page, extra = divmod(offset + first * stride, mmap.PAGESIZE)
                mapping.madvise(mmap.MADV_DONTNEED, page * mmap.PAGESIZE, step * stride + extra)
        self._unmap_all()

    def _unmap_all(self) -> None:
        for mapping in self._mappings.values():
            mapping.madvise(mmap.MADV_DONTNEED)

    def _allocate(self, size: int) -> HostArray:
        if size + sum(map(len, self._kept.values())) <= self.allowance:
            block = aligned_zeros(size)
            self._kept[block.ctypes.data] = block
            return block
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:  # nameless: no crash leaves it
                os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would be a SIGBUS
                mapping = mmap.mmap(file.fileno(), size)
        except OSError as error:
            raise RunError(
                f"cannot spill {size / 2**20:,.0f} MiB into {self._folder}: {error}.\n"
                "Set TMPDIR to a local disk with more room, or raise --memory-gib."
            ) from error
        block = np.frombuffer(mapping, np.uint8)
        self._mappings[block.ctypes.data] = mapping
        return block


def _dropout_of(dropout: Dropout, some: slice) -> Dropout:
    return replace(dropout, node_ids=dropout.node_ids[some])


def _norm_of(norm: Norm, some: slice) -> Norm:
    kept = norm.standardised[some], norm.inverse_deviation[some]
    return replace(norm, standardised=kept[0], inverse_deviation=kept[1])
