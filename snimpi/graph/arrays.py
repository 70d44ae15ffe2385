"""Reads arrays a block at a time, whether from memory, HDF5, .npy files or inside .npz files."""

import dataclasses
import math
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy.sparse import csr_array, load_npz

from snimpi.errors import InputError
from snimpi.graph import limits
from snimpi.graph.source import reading

Opener = Callable[[], IO[bytes]]


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """An array in a stream that may be compressed, and so is read from front to back."""

    name: str
    open: Opener
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int = 0
    by_column: bool = False
    place: tuple[Path, int] | None = None  # the stream's file and offset, unless it is compressed

    def verify(self) -> None:
        """Check the checksum of an archive's member, which reading it at its `place` skips."""
        with reading(self.name), self.open() as stream:
            while isinstance(stream, zipfile.ZipExtFile) and stream.read(limits.BLOCK_ENTRIES // 4):
                pass

    def transposed(self) -> "StoredArray":
        return dataclasses.replace(self, shape=self.shape[::-1], by_column=not self.by_column)

    def load(self) -> NDArray[Any]:
        count = math.prod(self.shape)
        limits.check_memory(count * self.dtype.itemsize, self.name, "Check its shape.")
        with reading(self.name), self.open() as stream:
            stream.seek(self.start)
            return self._take(stream, count).reshape(
                self.shape, order="F" if self.by_column else "C"
            )

    def pieces(self, bounds: Sequence[int]) -> Iterator[NDArray[Any]]:
        with reading(self.name), ExitStack() as stack:
            if self.by_column and len(self.shape) == 2:
                yield from self._pieces_by_column(bounds, stack)
                return
            stream = stack.enter_context(self.open())
            stream.seek(self.start + bounds[0] * math.prod(self.shape[1:]) * self.dtype.itemsize)
            for first, last in pairwise(bounds):
                shape = (last - first, *self.shape[1:])
                yield self._take(stream, math.prod(shape)).reshape(shape)

    def _pieces_by_column(self, bounds: Sequence[int], stack: ExitStack) -> Iterator[NDArray[Any]]:
        rows, width = self.shape
        streams = [stack.enter_context(self.open()) for _ in range(min(width, 2))]
        if width > 2:  # the columns share one stream, which must then seek backwards cheaply
            if isinstance(streams[0], zipfile.ZipExtFile):
                streams[0] = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(streams[1], streams[0])
            streams = streams[:1] * width
        for first, last in pairwise(bounds):
            columns = []
            for column, stream in enumerate(streams):
                stream.seek(self.start + (column * rows + first) * self.dtype.itemsize)
                columns.append(self._take(stream, last - first))
            yield np.stack(columns).T

    def _take(self, stream: IO[bytes], count: int) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.name} holds pickled objects, and loading those could run code.\n"
                "Save it as an array of numbers or of fixed-width text (`astype(str)`)."
            )
        return np.frombuffer(stream.read(count * self.dtype.itemsize), self.dtype, count)


class Hdf5Array(h5py.Dataset):  # type: ignore[misc]
    """A dataset that another process opens when it is sent there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_dataset, (self.file.filename, self.name)


def _open_dataset(path: str, name: str) -> Hdf5Array:
    with reading(path):
        return Hdf5Array(h5py.File(path, "r", locking=False)[name].id, readonly=True)


def for_any_rank(array: Any) -> Any:
    """Return the array in a form that any rank can read from any row on, or else None."""
    if isinstance(array, StoredArray) and array.place:
        path, offset = array.place
        return dataclasses.replace(
            array, open=partial(open_bytes, path), start=offset + array.start
        )
    return Hdf5Array(array.id, readonly=True) if isinstance(array, h5py.Dataset) else None


class RowSource(NamedTuple):
    """A matrix that comes as consecutive blocks of rows, dense or CSR, and can be read once."""

    shape: tuple[int, ...]
    blocks: Iterator[Any]


def csr_rows(name: str, shape: tuple[int, ...], indptr: Any, indices: Any, data: Any) -> RowSource:
    """Check a CSR matrix as its entries are read."""

    def blocks(indptr: NDArray[np.int64]) -> Iterator[csr_array]:
        if (
            indptr.shape != (shape[0] + 1,)
            or indptr[0] != 0
            or (np.diff(indptr) < 0).any()
            or not indices.shape == data.shape == (indptr[-1],)
        ):
            raise InputError(f"{name} is not a valid CSR matrix. Save it again.")
        rows = block_bounds(np.diff(indptr))
        entries = indptr[rows].tolist()
        runs = pairwise(rows), pieces(indices, entries), pieces(data, entries)
        for (first, last), columns, values in zip(*runs, strict=True):
            check_indices(columns, shape[1], f"{name}: a column index")
            with reading(name):
                starts = indptr[first : last + 1] - indptr[first]
                yield csr_array((values, columns, starts), (last - first, shape[1]), copy=True)

    return RowSource(shape, blocks(load(indptr).astype(np.int64)))


def open_bytes(path: Path) -> IO[bytes]:
    return path.open("rb")


def open_npy(path: Path) -> StoredArray:
    with reading(path):
        return _described(str(path), partial(open_bytes, path), path.stat().st_size, (path, 0))


def open_npz(path: Path) -> dict[str, StoredArray]:
    arrays = {}
    with reading(path, struct.error), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        for member in (each for each in archive.infolist() if each.filename.endswith(".npy")):
            # The data follows a header of 30 bytes, which ends in the lengths of two more fields.
            file.seek(member.header_offset + 26)
            offset = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            place = (path, offset) if member.compress_type == zipfile.ZIP_STORED else None
            name, opener = member.filename[:-4], partial(_member, path, member.filename)
            arrays[name] = _described(f"{path}: `{name}`", opener, member.file_size, place)
    return arrays


def load_sparse(path: Path) -> Any:
    """Load what `scipy.sparse.save_npz` wrote, whole in memory."""
    needed = sum(math.prod(each.shape) * each.dtype.itemsize for each in open_npz(path).values())
    limits.check_memory(needed, str(path), "Use a machine with more memory.")
    with reading(path, KeyError, TypeError, AttributeError):
        matrix = load_npz(path)
        if hasattr(matrix, "check_format"):  # SciPy's loops trust the indices
            matrix.check_format(full_check=True)
    return matrix


def _member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(name)  # which keeps the file open


def _described(name: str, opener: Opener, size: int, place: tuple[Path, int] | None) -> StoredArray:
    with reading(name, TokenError, SyntaxError, TypeError), opener() as stream:
        old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(stream)
        start = stream.tell()
    claimed = 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or start + claimed > size:
        raise InputError(
            f"{name} claims the shape {shape}, but has only {size:,} bytes.\n"
            "It is cut short or its header is wrong: copy or save it again."
        )
    return StoredArray(name, opener, shape, dtype, start, by_column, place)


def load(array: Any) -> NDArray[Any]:
    if isinstance(array, StoredArray):
        return array.load()
    needed = math.prod(array.shape) * array.dtype.itemsize
    limits.check_memory(needed, f"An array of shape {array.shape}", "Check the source.")
    return np.asarray(array.toarray() if hasattr(array, "toarray") else array)


def pieces(array: Any, bounds: Sequence[int]) -> Iterator[Any]:
    """Yield the rows between each two bounds."""
    if isinstance(array, StoredArray):
        return array.pieces(bounds)
    return (array[first:last] for first, last in pairwise(bounds))


def even_bounds(rows: int, width: int = 1, first: int = 0) -> list[int]:
    return [*range(first, rows, max(limits.BLOCK_ENTRIES // max(width, 1), 1)), rows]


def block_bounds(entries: NDArray[Any]) -> list[int]:
    """Cut rows, given the entries of each, into blocks that are cheap to hold."""
    ends = np.cumsum(entries + 1, dtype=np.int64)
    marks = np.arange(limits.BLOCK_ENTRIES, ends[-1] if len(ends) else 0, limits.BLOCK_ENTRIES)
    return sorted({0, *np.searchsorted(ends, marks, "right").tolist(), len(ends)})


def row_blocks(matrix: Any, rows: range | None = None) -> Iterator[Any]:
    """Yield consecutive rows, dense or CSR, of a `RowSource`, an array, or a dense one's `rows`."""
    if hasattr(matrix, "tocsr"):
        matrix = matrix.tocsr()
        matrix = csr_rows("A matrix", matrix.shape, matrix.indptr, matrix.indices, matrix.data)
    if isinstance(matrix, RowSource):
        return matrix.blocks
    rows = range(matrix.shape[0]) if rows is None else rows
    return pieces(matrix, even_bounds(rows.stop, math.prod(matrix.shape[1:]), rows.start))


def check_rows(what: str, array: Any, count: int, things: str, *, flat: bool = False) -> None:
    """Require a value for each of `count` `things` or, unless `flat`, a row of values."""
    shape = tuple(array.shape)
    if shape[:1] != (count,) or len(shape) > 2 or (flat and math.prod(shape) != count):
        raise InputError(
            f"{what} shape {shape}, but there are {count:,} {things}.\n"
            f"Give each of them one value{'' if flat else ', or one row'}."
        )


def check_indices(indices: NDArray[Any], count: int, what: str) -> None:
    if indices.size and indices.dtype.kind not in "iu":
        raise InputError(f"{what} is {indices.dtype}. Save it as an integer.")
    if indices.size and (indices.min() < 0 or indices.max() >= count):
        wrong = indices[(indices < 0) | (indices >= count)][0]
        raise InputError(f"{what} is {wrong}, outside 0 to {count - 1}. Correct or remove it.")
