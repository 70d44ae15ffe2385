"""Writes HDF5 and .npz files piece by piece, and puts a finished folder in place."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from snimpi.disk import cannot_write, proves, scratch_beside
from snimpi.errors import InputError
from snimpi.graph.store.manifest import FORMAT_VERSION, MANIFEST, is_partition, part_file

CHUNK_BYTES = 1 << 20


class _Disk(io.FileIO):
    """Hides a failed write from HDF5, which could then not close its file, until `check`."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = OSError(*error.args)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = OSError(*error.args)
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def creating_hdf5(path: Path, **settings: Any) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yield the new file, and a function to call now and then that raises the disk's errors."""
    with _Disk(path, "w+") as disk:
        try:
            with h5py.File(disk, "w", **settings) as file:
                yield file, disk.check
        finally:
            disk.check()  # also where HDF5 has stumbled over what was not written
        os.fsync(disk.fileno())


def add_to_npz(
    archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], dtype: Any, runs: Iterable[Any]
) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(member, header)
        for run in runs:
            member.write(run.tobytes())


class PartWriter:
    """Datasets grow as blocks arrive. Each chunk carries a checksum."""

    def __init__(self, file: h5py.File, check_disk: Callable[[], None], nodes: int) -> None:
        self.file, self.check_disk, self.nodes = file, check_disk, nodes

    def append(self, name: str, rows: NDArray[Any]) -> None:
        if name not in self.file:
            row_bytes = rows.dtype.itemsize * int(np.prod(rows.shape[1:]))
            height = max(min(CHUNK_BYTES // row_bytes, max(self.nodes + 1, len(rows))), 1)
            self.file.create_dataset(
                name,
                (0, *rows.shape[1:]),
                rows.dtype,
                maxshape=(None, *rows.shape[1:]),
                chunks=(height, *rows.shape[1:]),
                fletcher32=True,
            )
        dataset = self.file[name]
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[len(dataset) - len(rows) :] = rows
        self.check_disk()

    def append_csr(self, name: str, block: Any, index: type) -> None:
        """Add rows to a CSR matrix. Boolean entries are stored without values."""
        if f"{name}/indptr" not in self.file:
            self.append(f"{name}/indptr", np.zeros(1, np.int64))
        before = self.file[f"{name}/indptr"][-1]
        self.append(f"{name}/indptr", block.indptr[1:].astype(np.int64) + before)
        self.append(f"{name}/indices", block.indices.astype(index, copy=False))
        if block.dtype != bool:
            self.append(f"{name}/data", block.data)

    def append_names(self, names: NDArray[Any]) -> None:
        if names.dtype.kind in "iu":
            self.append("node_names", names.astype(np.int64))
            return
        encoded = [str(name).encode() for name in names]
        self.append("node_names/ends", np.cumsum([len(name) for name in encoded], dtype=np.int64))
        self.append("node_names/utf8", np.frombuffer(b"".join(encoded), np.uint8))


@contextmanager
def writing_part(folder: Path, part: int, identity: str, nodes: int) -> Iterator[PartWriter]:
    path = part_file(folder, part)
    with creating_hdf5(path, libver=("v110", "v110"), rdcc_nbytes=0) as (file, check_disk):
        file.attrs.update(format_version=FORMAT_VERSION, part=part, identity=np.bytes_(identity))
        yield PartWriter(file, check_disk, nodes)


@contextmanager
def staged(out: Path, *, replace: bool) -> Iterator[tuple[Path, Path]]:
    """Give a folder that becomes `out` once it is whole, and a scratch folder on the same disk.

    Without `replace`, an `out` that another job has made meanwhile stays.
    """
    target = out.resolve()
    try:
        _check_replaceable(out)
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_beside(target) as stage:
            (stage / "new").mkdir()
            yield stage / "new", stage
            _move_in(stage, target, replace)
    except OSError as error:
        cure = "Make room there or choose another --out. An earlier partition is unchanged."
        raise cannot_write(out, error, cure) from error


def _check_replaceable(out: Path) -> None:
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if out.exists() and out.samefile("."):
        raise InputError(f"{out} is the current folder. Give --out a folder of its own.")
    names, paths = re.compile(rf"part-\d{{5}}\.h5|{re.escape(MANIFEST)}"), sorted(out.glob("*"))
    # Names prove nothing, so one file's content must. The others may then be damaged.
    proven = any(proves(partial(_is_of_a_partition, path)) for path in paths)
    for path in paths:
        if not (proven and names.fullmatch(path.name) and path.is_file()):
            raise InputError(
                f"{out} holds {path.name}, which is no part of a partition and would be lost.\n"
                "Move it, or choose another --out."
            )


def _is_of_a_partition(path: Path) -> bool:
    if path.name == MANIFEST:
        return b'"part_halo_rows"' in path.read_bytes()
    if not path.match("part-*.h5"):
        return False
    with h5py.File(path, locking=False) as file:
        return {"format_version", "part", "identity"} <= set(file.attrs)


def _move_in(stage: Path, target: Path, replace: bool) -> None:
    if replace and target.exists():
        _check_replaceable(target)
        target.rename(stage / "old")
    try:
        (stage / "new").rename(target)
    except BaseException:
        if (stage / "old").exists() and not target.exists():
            (stage / "old").rename(target)
        elif not replace and is_partition(target):
            return
        raise
