"""The files of a trace (docs/traces.md): each rank's pieces, and an index that joins them.

Every file is built in memory and renamed into place, so a kill or a full disk leaves the old one.
"""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snimpi.backends.base import HostArray
from snimpi.runs.files import FORMAT_VERSION, replacing

INDEX = "index.h5"
BLOCKS = ("true", "used")
CHUNK_VALUES = 2**18
HDF5_FORMAT = ("v110", "v110")  # the first with virtual datasets
UNREADABLE = (OSError, KeyError, RuntimeError)


@dataclass(frozen=True)
class Traced:
    """What one rank traces of one stream."""

    width: int
    facts: Mapping[str, HostArray]

    @property
    def rows(self) -> int:
        return len(self.facts["node_id"])


def piece_file(rank: int, number: int) -> str:
    return f"rank-{rank}.{number}.h5" if number else f"rank-{rank}.h5"


def new_piece(streams: Mapping[str, Traced], signature: str) -> io.BytesIO:
    """Return a file for one rank's rows over a stretch of epochs, with no epoch yet."""
    with h5py.File(piece := io.BytesIO(), "w", libver=HDF5_FORMAT) as file:
        file.attrs.update({"format_version": FORMAT_VERSION, "signature": signature})
        file.create_dataset("epoch", (0,), np.int64, maxshape=(None,))
        for name, traced in streams.items():
            if not traced.rows:
                continue
            group = file.create_group(f"streams/{name}")
            group.update(traced.facts)
            chunk_rows = min(traced.rows, max(1, CHUNK_VALUES // traced.width))
            for block in BLOCKS:
                group.create_dataset(
                    block,
                    (0, traced.rows, traced.width),
                    np.float32,
                    maxshape=(None, traced.rows, traced.width),
                    chunks=(1, chunk_rows, traced.width),
                    compression=1,  # gzip, which every reader has, at its fastest
                    shuffle=True,
                )
    return piece


def put(piece: io.BytesIO, place: int, values: Mapping[str, Any]) -> None:
    """Store one epoch's values, by dataset, as entry number `place`, and drop any later entries."""
    with h5py.File(piece, "r+", libver=HDF5_FORMAT) as file:
        for name, value in values.items():
            dataset = file[name]
            dataset.resize(place + 1, axis=0)
            dataset[place] = value


def save(image: io.BytesIO, path: Path) -> None:
    with replacing(path) as file:
        file.write(image.getvalue())


def holds(path: Path, signature: str, epochs: int) -> bool:
    """Return whether a piece is readable, traces the same rows, and has that many epochs."""
    try:
        with h5py.File(path, locking=False) as file:
            return bool(file.attrs["signature"] == signature and len(file["epoch"]) >= epochs)
    except UNREADABLE:
        return False


def piece_starts(index: h5py.File) -> list[int]:
    """Return the entry at which each piece begins."""
    return index["piece_start"][:].tolist() if "piece_start" in index else [0]


@dataclass(frozen=True)
class Index:
    ranks: Sequence[Mapping[str, Traced]]
    signature: str
    notes: Mapping[str, Any]
    epochs: list[int] = field(default_factory=list)
    exchanged: list[list[bool]] = field(default_factory=list)  # by epoch, then by stream
    starts: list[int] = field(default_factory=lambda: [0])

    def spans(self) -> list[tuple[int, int]]:
        """Return each piece's first entry, and the entry after its last."""
        return list(pairwise([*self.starts, len(self.epochs)]))

    def continuing(self, path: Path, first_epoch: int) -> "Index | None":
        """Take over the stored epochs before `first_epoch`; None if they are of other rows."""
        try:
            with h5py.File(path, locking=False) as file:
                if file.attrs["signature"] != self.signature:
                    return None
                epochs = [epoch for epoch in file["epoch"][:].tolist() if epoch < first_epoch]
                flags = [file[f"streams/{name}/exchanged"][: len(epochs)] for name in self.ranks[0]]
                starts = [start for start in piece_starts(file) if start < max(1, len(epochs))]
        except UNREADABLE:
            return None
        return replace(self, epochs=epochs, exchanged=np.transpose(flags).tolist(), starts=starts)

    def image(self) -> io.BytesIO:
        with h5py.File(image := io.BytesIO(), "w", libver=HDF5_FORMAT) as file:
            file.attrs.update({"format_version": FORMAT_VERSION, "signature": self.signature})
            file.attrs.update({"ranks": len(self.ranks), "notes": json.dumps(self.notes)})
            file.update({"epoch": np.array(self.epochs, np.int64), "piece_start": self.starts})
            for number, name in enumerate(self.ranks[0]):
                shards = [streams[name] for streams in self.ranks]
                group = file.create_group(f"streams/{name}")
                for fact in shards[0].facts:
                    group[fact] = np.concatenate([shard.facts[fact] for shard in shards])
                counts = [shard.rows for shard in shards]
                group["rank"] = np.repeat(np.arange(len(shards), dtype=np.int32), counts)
                group["exchanged"] = np.array([each[number] for each in self.exchanged], np.uint8)
                for block in BLOCKS:
                    joined = self._joined(f"{group.name}/{block}", counts, shards[0].width)
                    group.create_virtual_dataset(block, joined, fillvalue=np.nan)
        return image

    def _joined(self, dataset: str, counts: Sequence[int], width: int) -> h5py.VirtualLayout:
        """Lay the ranks' rows side by side, and each rank's pieces one after another."""
        joined = h5py.VirtualLayout((len(self.epochs), sum(counts), width), np.float32)
        for rank, (low, high) in enumerate(pairwise(np.cumsum([0, *counts]))):
            for number, (first, end) in enumerate(self.spans()):
                if low < high and first < end:
                    shape = end - first, high - low, width
                    source = h5py.VirtualSource(piece_file(rank, number), dataset, shape)
                    joined[first:end, low:high] = source[: end - first]  # it may hold more
        return joined
