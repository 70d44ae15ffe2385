"""Reads a trace."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.runs.files import check_version
from snimpi.runs.folder import TRACE
from snimpi.runs.trace.layout import INDEX, piece_file, piece_starts


@dataclass(frozen=True)
class TraceRows:
    """Some rows of one stream, over all of a trace's epochs."""

    values: HostArray  # epochs × rows × width
    node_id: HostArray
    least_ratio: HostArray
    thinning: int  # one traced row in this many is here


class Trace:
    def __init__(self, path: Path) -> None:
        """`path` is a run's folder, its trace folder, or the index."""
        found = [each for each in (path / TRACE / INDEX, path / INDEX, path) if each.is_file()]
        if not found:
            raise InputError(f"{path} holds no trace.\nRecord one with `snimpi train --trace`.")
        self.path = found[0]
        with self._open() as handle:
            check_version(self.path, int(handle.attrs["format_version"]))
            if "ranks" not in handle.attrs:
                raise InputError(f"{self.path} is one rank's file. Give the {INDEX} beside it.")
            self.config: dict[str, Any] = json.loads(handle.attrs["notes"])["config"]
            self.epochs: HostArray = handle["epoch"][:]
            streams = handle["streams"].items()
            self.exchanged = {name: g["exchanged"][: len(self.epochs)] == 1 for name, g in streams}
            ranks = np.unique(np.concatenate([g["rank"][:] for _, g in streams]))
            self._require_files(ranks, piece_starts(handle))

    def read(self, stream: str, block: str, most_values: int) -> TraceRows:
        """Return the `true` or `used` rows, evenly thinned out to about `most_values` values."""
        with self._open() as handle:
            group, count = handle["streams"][stream], len(self.epochs)
            dataset = group[block]
            step = max(1, math.ceil(count * math.prod(dataset.shape[1:]) / most_values))
            node_id = group["node_id"][::step]
            values = np.empty((count, len(node_id), dataset.shape[2]), np.float32)
            for place in range(count):
                values[place] = dataset[place][::step]
            return TraceRows(values, node_id, group["least_ratio"][::step], step)

    def _require_files(self, ranks: HostArray, starts: list[int]) -> None:
        """Refuse missing or short pieces, for whose rows HDF5 would quietly give NaN."""
        for number, (first, end) in enumerate(pairwise([*starts, len(self.epochs)])):
            for path in (self.path.with_name(piece_file(rank, number)) for rank in ranks):
                with self._open(path) as handle:
                    if len(handle["epoch"]) < end - first:
                        raise InputError(f"{path} has fewer epochs than its index. Copy it again.")

    @contextmanager
    def _open(self, path: Path | None = None) -> Iterator[h5py.File]:
        try:
            with h5py.File(path or self.path, locking=False) as handle:
                yield handle
        except (OSError, KeyError, ValueError, IndexError, RuntimeError) as error:
            raise InputError(
                f"{path or self.path} cannot be read as part of a snimpi trace: {error}.\n"
                f"A trace is the whole folder RUN/{TRACE}, written by `snimpi train --trace`."
            ) from error
