"""Writes predictions, block by block, as HDF5, .npz or CSV. Text comes as `str` objects."""

import csv
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from snimpi.backends.base import HostArray
from snimpi.disk import cannot_write, replacing, require_own
from snimpi.errors import InputError
from snimpi.graph.spelling import guarded
from snimpi.graph.store.writing import add_to_npz, creating_hdf5

Columns = dict[str, HostArray]
Append = Callable[[Columns], None]

DATASETS = [
    {"classes", "node", "label", "probabilities"},
    {"targets", "node", "predicted"},
    {"node", "target", "score"},
    {"node", "embeddings"},
]
EXTRAS = {"embeddings", "split", "labelled", "true_label", "true", "rank", "relation"}
TITLES_OF_LINKS = re.compile(rb"node,((rank,|relation,)?target,score\r\n|embedding_0)")
TITLES_OF_CLASSES = re.compile(rb'(?s)node,"?label.*,"?probability_')
TITLES_OF_TARGETS = re.compile(
    rb'node(,predicted_[^,\r]*|,"predicted_([^"]|"")*+")+(,split,"?true_|,embedding_0|\r\n)'
)
CELLS_AT_ONCE = 2**15  # as text, a number takes 50 times its bytes
BYTES_AT_ONCE = 2**22
MOST_PADDED_BYTES, MOST_PADDING = 2**32, 100  # an .npz's text may pass one of them


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--out {path} has no known ending.\nUse one of {', '.join(_FORMATS)}.")
    require_own(path, _holds_predictions)


@contextmanager
def writer(path: Path, classes: HostArray, title: str = "classes") -> Iterator[Append]:
    """Yield a function that appends a block. The file is put in place once it is whole.

    `classes` names the columns of the predictions, and is stored under `title` if there are any.
    """

    def append(block: Columns) -> None:
        with _explained(path):
            write(block)

    with _explained(path), replacing(path) as new:
        with _FORMATS[path.suffix.lower()](new, title, classes) as write:
            yield append
        check_output(path)


def _holds_predictions(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        with path.open("rb") as file:
            start = file.read(2**24)
        return any(t.match(start) for t in (TITLES_OF_CLASSES, TITLES_OF_TARGETS, TITLES_OF_LINKS))
    with np.load(path) if zipfile.is_zipfile(path) else h5py.File(path, locking=False) as stored:
        return any(names <= set(stored) <= names | EXTRAS for names in DATASETS)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def _hdf5(path: Path, title: str, classes: HostArray) -> Iterator[Append]:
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
        append({title: classes} if len(classes) else {})
        yield append


@contextmanager
def _npz(path: Path, title: str, classes: HostArray) -> Iterator[Append]:
    """Write an .npz. A zip takes one member at a time, so the columns wait in scratch files."""
    spools: dict[str, _Spool] = {}

    def append(block: Columns) -> None:
        for name, values in block.items():
            if name not in spools:
                file = files.enter_context(path.with_name(name).open("w+b"))
                spools[name] = _Spool(file, values)
            spools[name].append(values)

    with ExitStack() as files:
        append({title: classes} if len(classes) else {})
        yield append
        with zipfile.ZipFile(path, "w", compresslevel=1) as archive:
            for name, spool in spools.items():
                spool.move_to(archive, name)


class _Spool:
    """One column: numbers as they are, and text as a line of JSON for each block."""

    def __init__(self, file: IO[bytes], like: HostArray) -> None:
        self._file, self._dtype, self._row = file, like.dtype, like.shape[1:]
        self._rows = self._longest = self._characters = 0

    def append(self, values: HostArray) -> None:
        self._rows += len(values)
        if self._dtype.hasobject:
            self._longest = max([self._longest, *map(len, values)])
            self._characters += sum(map(len, values))
            self._file.write(json.dumps(values.tolist()).encode() + b"\n")
        else:
            self._file.write(values.tobytes())

    def move_to(self, archive: zipfile.ZipFile, name: str) -> None:
        """Store the column. NumPy's text has one width, so text is padded and deflated."""
        text = self._dtype.hasobject
        dtype = np.dtype(f"U{self._longest or 1}") if text else self._dtype
        padded = self._rows * dtype.itemsize
        if text and padded > max(MOST_PADDED_BYTES, MOST_PADDING * self._characters):
            raise InputError(
                f"An .npz would pad each `{name}` to {self._longest:,} characters, the longest.\n"
                "Give --out a .h5 or .csv file."
            )
        archive.compression = zipfile.ZIP_DEFLATED if text else zipfile.ZIP_STORED
        self._file.seek(0)
        add_to_npz(archive, name, (self._rows, *self._row), dtype, self._pieces(dtype))
        self._file.truncate(0)  # frees the disk for the next column

    def _pieces(self, dtype: np.dtype[Any]) -> Iterator[HostArray]:
        step = max(1, BYTES_AT_ONCE // dtype.itemsize)
        if self._dtype.hasobject:
            for texts in map(json.loads, self._file):
                yield from (
                    np.array(texts[i : i + step], dtype) for i in range(0, len(texts), step)
                )
        else:
            while piece := self._file.read(step * dtype.itemsize):
                yield np.frombuffer(piece, dtype)


@contextmanager
def _csv(path: Path, _: str, classes: HostArray) -> Iterator[Append]:
    def append(block: Columns) -> None:
        shown = {name: values for name, values in block.items() if name != "labelled"}
        titles = [title for name, v in shown.items() for title in _titles(name, v, classes)]
        if not file.tell():
            table.writerow(titles)
        step = max(1, CELLS_AT_ONCE // len(titles))
        for start in range(0, len(block["node"]), step):
            rows = slice(start, start + step)
            groups = {name: _cells(values[rows]) for name, values in shown.items()}
            for name in groups.keys() & {"true", "true_label"}:
                groups[name][~block["labelled"][rows]] = ""
            table.writerows(np.hstack(list(groups.values())).tolist())

    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        yield append


def _titles(name: str, values: HostArray, classes: HostArray) -> list[str]:
    if values.ndim == 1:
        return [name]
    if name == "embeddings":
        return [f"embedding_{column}" for column in range(values.shape[1])]
    return [f"{'probability' if name == 'probabilities' else name}_{label}" for label in classes]


def _cells(values: HostArray) -> HostArray:
    if values.dtype.hasobject:
        return np.array([[guarded(cell)] for cell in values], object)
    return values.reshape(len(values), -1).astype(str).astype(object)


_FORMATS = {".h5": _hdf5, ".hdf5": _hdf5, ".npz": _npz, ".csv": _csv}
