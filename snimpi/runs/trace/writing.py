"""Writes an HDF5 file beside its place, so that a kill or a full disk leaves the old one whole."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from snimpi import disk
from snimpi.runs.files import replacing, writing

FORMAT = ("v110", "v110")  # the first with virtual datasets
TABLE_BYTES = 2**16  # room for HDF5's own tables, beside a share of the data


@contextmanager
def creating(path: Path) -> Iterator[h5py.File]:
    image = io.BytesIO()
    with h5py.File(image, "w", libver=FORMAT) as handle:
        yield handle
    with replacing(path) as file:
        file.write(image.getvalue())


@contextmanager
def changing(path: Path, added_bytes: int = 0) -> Iterator[h5py.File]:
    """A copy of the file, which then takes its place."""
    with writing(path), disk.replacing(path) as new:
        shutil.copyfile(path, new)
        with new.open("r+b") as file:
            # HDF5 cannot close a file after a failed write, so a full disk must show before.
            room = added_bytes + added_bytes // 16 + TABLE_BYTES
            os.posix_fallocate(file.fileno(), new.stat().st_size, room)
            with h5py.File(file, "r+", libver=FORMAT) as handle:
                yield handle
