"""Writes predictions, block by block, as HDF5, .npz or CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError

Columns = dict[str, HostArray]
Append = Callable[[Columns], None]

FORMULA = re.compile(r"\s*(?![+-][\d.]+$)[=+\-@]")  # what a spreadsheet would run


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--out {path} has no known ending.\nUse one of {', '.join(_FORMATS)}.")


@contextmanager
def writer(path: Path, classes: HostArray) -> Iterator[Append]:
    """The file appears, or replaces an older one, only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")

    def append(block: Columns) -> None:
        with _explained(path):
            write(block)

    with _explained(path):
        file = partial.open("w+b")
    try:
        with _explained(path), file, _FORMATS[path.suffix.lower()](file, classes) as write:
            yield append
        with _explained(path):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}.\nGive another --out."
        ) from error


@contextmanager
def _hdf5(file: BinaryIO, classes: HostArray) -> Iterator[Append]:
    def append(block: Columns) -> None:
        for name, values in block.items():
            text, row = values.dtype.kind == "U", values.shape[1:]
            if name not in store:
                dtype = h5py.string_dtype() if text else values.dtype
                store.create_dataset(name, (0, *row), dtype, maxshape=(None, *row))
            start = len(store[name])
            store[name].resize(start + len(values), axis=0)
            store[name][start:] = values.astype(object) if text else values

    with h5py.File(file, "w") as store:
        append({"classes": classes})
        yield append


@contextmanager
def _npz(file: BinaryIO, classes: HostArray) -> Iterator[Append]:
    blocks: list[Columns] = []
    yield blocks.append
    whole: dict[str, Any] = {name: np.concatenate([b[name] for b in blocks]) for name in blocks[0]}
    np.savez(file, classes=classes, **whole)


@contextmanager
def _csv(file: BinaryIO, classes: HostArray) -> Iterator[Append]:
    def append(block: Columns) -> None:
        text = io.StringIO()
        table = csv.writer(text)
        if not file.tell():
            table.writerow(
                title for name, v in block.items() for title in _titles(name, v, classes)
            )
        columns = [column for values in block.values() for column in _cells(values)]
        table.writerows(zip(*columns, strict=True))
        file.write(text.getvalue().encode())

    yield append


def _titles(name: str, values: HostArray, classes: HostArray) -> list[str]:
    if values.ndim == 1:
        return [name]
    if name == "embeddings":
        return [f"embedding_{column}" for column in range(values.shape[1])]
    return [f"{'label' if name == 'label' else 'probability'}_{label}" for label in classes]


def _cells(values: HostArray) -> list[list[str]]:
    if values.dtype.kind == "U":
        return [["'" + cell if FORMULA.match(cell) else cell for cell in values.tolist()]]
    cells: list[list[str]] = values.reshape(len(values), -1).T.astype(str).tolist()
    return cells


_FORMATS = {".h5": _hdf5, ".hdf5": _hdf5, ".npz": _npz, ".csv": _csv}
