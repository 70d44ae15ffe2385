"""MATLAB's .mat files up to version 7, as sets of named arrays."""

import logging
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import load
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.named import from_named_arrays
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Source, reading

log = logging.getLogger("snimpi")
# A damaged file can crash SciPy's reader, so that runs in a process of its own.
LOAD = """
import pickle, sys, scipy.io
pickle.dump(scipy.io.loadmat(sys.stdin.buffer, simplify_cells=True), sys.stdout.buffer)
"""


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    arrays = Arrays(_variables(path), str(path))
    if "group" in arrays and not arrays.find("labels"):  # DeepWalk's name
        arrays.held["y"] = arrays.held.pop("group")
    if not arrays.find("edges") and not arrays.find("adjacency"):
        square = [
            key for key, each in arrays.held.items() if each.shape == each.shape[:1] * 2 > (1,)
        ]
        if len(square) == 1:
            log.warning("%s: took `%s`, its only square matrix, for the edges.", path, *square)
            arrays.held["adj"] = arrays.held.pop(*square)
    listed = [arrays.held[key] for role in ("edges", *SPLITS) if (key := arrays.find(role))]
    if listed and all(each.size and each.min() > 0 for each in map(load, listed)):
        raise InputError(
            f"{path} lists node ids, none of them 0, and MATLAB counts from 1.\n"
            "Save the edges as an adjacency matrix, and a split as logical masks."
        )
    graph = from_named_arrays(arrays, options)
    rows = None if options.regression else graph.labels
    if (
        rows is not None
        and rows.ndim == 2
        and np.isin(rows, (0, 1)).all()
        and rows.sum(1).max() == 1
    ):
        log.info("%s: the labels are one-hot rows, so their columns are the classes.", path)
        graph.labels = np.where(rows.any(axis=1), rows.argmax(axis=1), np.nan)
    return graph


def _variables(path: Path) -> dict[str, Any]:
    """Load the variables. The fields of a struct, such as SuiteSparse's `Problem`, count too."""
    variables: dict[str, Any] = {}
    with reading(path), path.open("rb", buffering=0) as file:
        if file.read(10) == b"MATLAB 7.3":
            raise InputError(f"{path} is of version 7.3. Save it with `save -v7`.")
        file.seek(0)
        done = subprocess.run([sys.executable, "-P", "-c", LOAD], stdin=file, capture_output=True)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ValueError(last_line or "SciPy's reader crashed")
        stored = pickle.loads(done.stdout)  # the child's own pickle, not the file's
        for name, value in stored.items():
            for key, each in value.items() if isinstance(value, dict) else [(name, value)]:
                if not name.startswith("__"):
                    taken = key != name and (key in stored or key in variables)
                    variables[f"{name}.{key}" if taken else key] = _as_array(each)
    return variables


def _as_array(value: Any) -> Any:
    if issparse(value):
        value = value.tocsc()
        value.check_format(full_check=True)  # SciPy's loops trust the indices
        return value
    array = np.array(value, object) if isinstance(value, list) else np.asarray(value)
    return np.char.rstrip(array) if array.dtype.kind == "U" else array  # MATLAB pads its text
