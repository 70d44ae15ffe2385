"""The files of a trace (docs/traces.md): one per rank, and an index that joins them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from snimpi.backends.base import HostArray
from snimpi.runs.files import FORMAT_VERSION
from snimpi.runs.trace.writing import changing, creating

INDEX = "index.h5"
BLOCKS = ("true", "used")
CHUNK_VALUES = 2**18
EPOCHS_PER_CHUNK = 256


@dataclass(frozen=True)
class Traced:
    """What one rank traces of one stream."""

    width: int
    facts: Mapping[str, HostArray]

    @property
    def rows(self) -> int:
        return len(self.facts["node_id"])


def rank_file(rank: int) -> str:
    return f"rank-{rank}.h5"


def create_rank_file(path: Path, streams: Mapping[str, Traced], signature: str) -> None:
    with creating(path) as handle:
        _begin(handle, signature)
        for name, traced in streams.items():
            if not traced.rows:
                continue
            group = handle.create_group(f"streams/{name}")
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
                    fillvalue=np.nan,
                )


def create_index(
    path: Path, ranks: Sequence[Mapping[str, Traced]], signature: str, notes: Mapping[str, Any]
) -> None:
    with creating(path) as handle:
        _begin(handle, signature)
        handle.attrs.update({"ranks": len(ranks), "notes": json.dumps(notes)})
        for name in ranks[0]:
            shares = [streams[name] for streams in ranks]
            group = handle.create_group(f"streams/{name}")
            for fact in shares[0].facts:
                group[fact] = np.concatenate([share.facts[fact] for share in shares])
            counts = [share.rows for share in shares]
            group["rank"] = np.repeat(np.arange(len(ranks), dtype=np.int32), counts)
            _series(group, "exchanged", np.uint8)
            for block in BLOCKS:
                _join(group, block, counts, shares[0].width)


def append(path: Path, place: int, epochs: ArrayLike, values: Mapping[str, Any]) -> None:
    """Store the values of some epochs, by dataset, from entry number `place` on."""
    arrays = {name: np.asarray(each) for name, each in {**values, "epoch": epochs}.items()}
    with changing(path, sum(each.nbytes for each in arrays.values())) as handle:
        for name, array in arrays.items():
            dataset = handle[name]
            dataset.resize(place + np.size(epochs), axis=0)
            dataset[place:] = array


def cut(path: Path, length: int) -> None:
    """Keep the first `length` epochs."""
    with changing(path) as handle:
        handle["epoch"].resize(length, axis=0)
        for group in handle["streams"].values():
            for name in ["exchanged"] if path.name == INDEX else BLOCKS:
                group[name].resize(length, axis=0)


def stored_epochs(path: Path, signature: str) -> HostArray | None:
    """None unless the file is readable and traces the same rows."""
    try:
        with h5py.File(path, locking=False) as handle:
            same = handle.attrs["signature"] == signature
            return handle["epoch"][:] if same else None
    except (OSError, KeyError, RuntimeError):
        return None


def _begin(handle: h5py.File, signature: str) -> None:
    handle.attrs.update({"format_version": FORMAT_VERSION, "signature": signature})
    _series(handle, "epoch", np.int64)
    handle.create_group("streams")


def _series(group: h5py.Group, name: str, dtype: type) -> None:
    group.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(EPOCHS_PER_CHUNK,))


def _join(group: h5py.Group, block: str, counts: Sequence[int], width: int) -> None:
    """A virtual dataset of the ranks' rows side by side, which grows as their files do."""
    endless = h5py.h5s.UNLIMITED

    def span(rows: int, first: int, count: int) -> Any:
        space = h5py.h5s.create_simple((0, rows, width), (endless, rows, width))
        space.select_hyperslab((0, first, 0), (1, 1, 1), block=(endless, count, width))
        return space

    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_fill_value(np.array(np.nan, np.float32))
    total, first, source = sum(counts), 0, f"{group.name}/{block}".encode()
    for rank, count in enumerate(counts):
        if count:
            file = rank_file(rank).encode()
            settings.set_virtual(span(total, first, count), file, source, span(count, 0, count))
        first += count
    whole = h5py.h5s.create_simple((0, total, width), (endless, total, width))
    h5py.h5d.create(group.id, block.encode(), h5py.h5t.IEEE_F32LE, whole, dcpl=settings)
