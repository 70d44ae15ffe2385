"""Writes predictions, block by block, as HDF5, .npz or CSV. Text comes as `str` objects."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from snimpi.backends.base import HostArray
from snimpi.disk import replacing, require_own
from snimpi.errors import InputError
from snimpi.graph.writing import add_to_npz, creating_hdf5

Columns = dict[str, HostArray]
Append = Callable[[Columns], None]

FORMULA = re.compile(r"\s*(?![+-][\d.]+$)[=+\-@]")  # what a spreadsheet would run
DATASETS = {"classes", "node", "label", "probabilities"}
CELLS_AT_ONCE = 2**15  # as text, a number takes 50 times its bytes
PADDED_BYTES_AT_ONCE = 2**22
MOST_PADDED_BYTES, MOST_PADDING = 2**32, 100  # an .npz's text may pass one of them


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--out {path} has no known ending.\nUse one of {', '.join(_FORMATS)}.")
    require_own(path, _holds_predictions)


@contextmanager
def writer(path: Path, classes: HostArray) -> Iterator[Append]:
    """The file appears, or replaces an older one, only once it is whole."""

    def append(block: Columns) -> None:
        with _explained(path):
            write(block)

    with _explained(path), replacing(path) as new:
        with _FORMATS[path.suffix.lower()](new, classes) as write:
            yield append
        check_output(path)


def _holds_predictions(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        with path.open("rb") as file:
            return bool(re.match(rb'(?s)node,"?label.*,"?probability_', file.read(2**24)))
    with np.load(path) if zipfile.is_zipfile(path) else h5py.File(path, locking=False) as stored:
        return set(stored) - {"embeddings"} == DATASETS


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}.\nGive another --out."
        ) from error


@contextmanager
def _hdf5(path: Path, classes: HostArray) -> Iterator[Append]:
    def append(block: Columns) -> None:
        for name, values in block.items():
            if name not in store:
                dtype = h5py.string_dtype() if values.dtype.hasobject else values.dtype
                row = values.shape[1:]
                store.create_dataset(name, (0, *row), dtype, maxshape=(None, *row))
            start = len(store[name])
            store[name].resize(start + len(values), axis=0)
            store[name][start:] = values
            check_disk()

    with creating_hdf5(path) as (store, check_disk):
        append({"classes": classes})
        yield append


@contextmanager
def _npz(path: Path, classes: HostArray) -> Iterator[Append]:
    blocks: list[Columns] = []
    yield blocks.append
    columns = {"classes": [classes]} | {name: [b[name] for b in blocks] for name in blocks[0]}
    with zipfile.ZipFile(path, "w", compresslevel=1) as archive:
        for name, runs in columns.items():
            if runs[0].dtype.hasobject:
                _add_text(archive, name, np.concatenate(runs))
            else:
                shape = (sum(map(len, runs)), *runs[0].shape[1:])
                add_to_npz(archive, name, shape, runs[0].dtype, runs)


def _add_text(archive: zipfile.ZipFile, name: str, texts: HostArray) -> None:
    """NumPy stores text only at one width. So it is padded piece by piece, and deflated."""
    dtype = np.dtype(f"U{max(map(len, texts)) or 1}")
    if len(texts) * dtype.itemsize > max(MOST_PADDED_BYTES, MOST_PADDING * sum(map(len, texts))):
        raise InputError(
            f"An .npz would pad each `{name}` to {dtype.itemsize // 4:,} characters, the longest.\n"
            "Give --out a .h5 or .csv file."
        )
    step = max(1, PADDED_BYTES_AT_ONCE // dtype.itemsize)
    pieces = (texts[start : start + step].astype(dtype) for start in range(0, len(texts), step))
    archive.compression = zipfile.ZIP_DEFLATED
    add_to_npz(archive, name, texts.shape, dtype, pieces)
    archive.compression = zipfile.ZIP_STORED


@contextmanager
def _csv(path: Path, classes: HostArray) -> Iterator[Append]:
    def append(block: Columns) -> None:
        titles = [title for name, v in block.items() for title in _titles(name, v, classes)]
        if not file.tell():
            table.writerow(titles)
        step = max(1, CELLS_AT_ONCE // len(titles))
        for start in range(0, len(block["node"]), step):
            groups = [_cells(values[start : start + step]) for values in block.values()]
            table.writerows(np.hstack(groups).tolist())

    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        yield append


def _titles(name: str, values: HostArray, classes: HostArray) -> list[str]:
    if values.ndim == 1:
        return [name]
    if name == "embeddings":
        return [f"embedding_{column}" for column in range(values.shape[1])]
    return [f"{'label' if name == 'label' else 'probability'}_{label}" for label in classes]


def _cells(values: HostArray) -> HostArray:
    if values.dtype.hasobject:
        return np.array([["'" + cell if FORMULA.match(cell) else cell] for cell in values], object)
    return values.reshape(len(values), -1).astype(str).astype(object)


_FORMATS = {".h5": _hdf5, ".hdf5": _hdf5, ".npz": _npz, ".csv": _csv}
