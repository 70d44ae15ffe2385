"""Changes an HDF5 file so that a kill or a full disk leaves what it held before readable.

HDF5 itself flags a file as open, and rewrites its tables in no safe order. So it works on a
stand-in that holds its writes back until it has closed the file.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from snimpi.training.files import replacing, writing

FORMAT = ("v110", "v110")  # its chunk tables only grow, and never move an entry


@contextmanager
def creating(path: Path) -> Iterator[h5py.File]:
    image = io.BytesIO()
    with h5py.File(image, "w", libver=FORMAT) as handle:
        yield handle
    with replacing(path) as file:
        file.write(image.getvalue())


@contextmanager
def changing(path: Path) -> Iterator[h5py.File]:
    with writing(path), path.open("r+b") as file:
        staged = _Staged(file.fileno())
        with h5py.File(staged, "r+", libver=FORMAT) as handle:
            yield handle
        for offset, data in staged.in_safe_order():
            file.seek(offset)
            file.write(data)
            file.flush()
        file.truncate(staged.size)


class _Staged(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0
        self._old_size = self.size = os.fstat(descriptor).st_size
        self._writes: list[tuple[int, bytes]] = []

    def in_safe_order(self) -> list[tuple[int, bytes]]:
        """New blocks, the superblock that admits them, then what points at them, newest first."""
        spans = sorted({(offset, len(data)) for offset, data in self._writes}, reverse=True)
        spans.sort(key=lambda span: (span[0] < self._old_size, span[0] > 0))
        return [(offset, bytes(self._view(offset, length))) for offset, length in spans]

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        out[:] = self._view(self._position, len(out))
        self._position += len(out)
        return len(out)

    def write(self, data: Any) -> int:
        block = bytes(data)
        self._writes.append((self._position, block))
        self._position += len(block)
        self.size = max(self.size, self._position)
        return len(block)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def _view(self, start: int, length: int) -> bytearray:
        """The bytes as they would be after every write so far."""
        view = bytearray(os.pread(self._descriptor, length, start).ljust(length, b"\0"))
        for offset, data in self._writes:
            first, end = max(start, offset), min(start + length, offset + len(data))
            if first < end:
                view[first - start : end - start] = data[first - offset : end - offset]
        return view
