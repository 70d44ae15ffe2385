"""Reads one rank's parts, and trusts nothing in them: the kernels check no index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.limits import MOST_PART_ROWS, check_memory, index_type
from snimpi.graph.part import Part
from snimpi.graph.source import SPLITS
from snimpi.graph.store.manifest import CURE, Contents, part_file, parts_of_rank, read_manifest
from snimpi.graph.targets import packed, unpacked

ANY = object()  # as a range of values: NaN too


def read_part(
    folder: str | os.PathLike[str],
    rank: int,
    ranks: int,
    manifest: Contents | None = None,
    *,
    typed: bool = True,
) -> Part:
    """Return the rows that `rank` owns among `ranks`, which must divide the number of parts.

    Given the `manifest` that a job has read, files of any other partitioning are refused.
    Without `typed`, the edges' types and attributes stay on disk.
    """
    files = _RankParts(Path(folder), rank, ranks, manifest)
    contents = files.contents
    files.check_size(typed)
    edges = files.csr("edges", contents.part_edges, contents.nodes, contents.weighted)
    features: Any = None
    if contents.sparse_features:
        features = files.csr("features", contents.part_feature_entries, contents.features, True)
    elif contents.features:
        features = files.rows("features", np.float32, contents.features)
    if contents.splits > 1:
        splits = files.rows("splits", np.uint8, contents.splits, within=(0, 8))
    else:
        splits = packed({key: files.flags(key) for key in SPLITS})[:, None]
    if (labelled := files.labelled()) is not None:
        splits *= labelled[:, None]
    node_type = None
    if contents.node_type_names:
        node_type = files.rows("node_type", np.int64, within=(0, len(contents.node_type_names)))
    return Part(
        offsets=np.cumsum([0, *contents.part_rows])[:: len(files.parts)].copy(),
        node_ids=files.rows("node_ids", np.int64, within=(0, contents.nodes)),
        edges=edges,
        features=features,
        labels=files.labels() if contents.classes else None,
        node_type=node_type,
        labelled=labelled,
        splits=splits,
        **unpacked(splits[:, contents.split_index or 0]),
        **(files.typed_edges() if typed else {}),
    )


def read_edges(folder: Path, rank: int, ranks: int, manifest: Contents) -> csr_array:
    """Return only the edges of the rank's part."""
    files = _RankParts(folder, rank, ranks, manifest)
    return files.csr("edges", manifest.part_edges, manifest.nodes, manifest.weighted)


def read_node_names(
    folder: str | os.PathLike[str], rank: int, ranks: int, manifest: Contents | None = None
) -> NDArray[Any]:
    """Return the user's own ids of the rank's rows, as int64 or `str` objects."""
    files, names = _RankParts(Path(folder), rank, ranks, manifest), []
    for part in files.parts:
        with files.opened(part) as file:
            stored = file["node_names" if "node_names" in file else "node_ids"]
            if isinstance(stored, h5py.Group):
                text, ends = stored["utf8"][:].tobytes(), [0, *stored["ends"][:].tolist()]
                names.append(np.array([text[a:b].decode() for a, b in pairwise(ends)], object))
            else:
                names.append(stored[:])
            _require(len(names[-1]) == files.contents.part_rows[part], "it lacks node names")
    return np.concatenate(names)


def read_positions(folder: str | os.PathLike[str], contents: Contents) -> NDArray[np.int64]:
    """Return the positions of all nodes, in source order."""
    files = _RankParts(Path(folder), 0, 1, contents)
    return files.rows("node_ids", np.int64, within=(0, contents.nodes)).argsort()


def read_names_by_id(folder: str | os.PathLike[str], contents: Contents) -> NDArray[Any]:
    """Return the user's own ids of all nodes, in source order."""
    return np.asarray(read_node_names(folder, 0, 1, contents)[read_positions(folder, contents)])


def read_nodes(
    folder: str | os.PathLike[str], contents: Contents
) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.uint8]]:
    """Return all nodes' own ids, labelled flags and default split, in source order."""
    files = _RankParts(Path(folder), 0, 1, contents)
    if (labelled := files.labelled()) is None:
        raise InputError(
            f"{folder} does not record which nodes are labelled.\nRun `snimpi partition` again."
        )
    order = read_positions(folder, contents)
    split = packed({key: files.flags(key) for key in SPLITS})
    return read_node_names(folder, 0, 1, contents)[order], labelled[order], split[order]


def check_files(folder: str | os.PathLike[str]) -> None:
    """Open every part's file, which finds those that are missing, cut short or mismatched."""
    files = _RankParts(Path(folder), 0, 1, None)
    for part in files.parts:
        with files.opened(part):
            pass


class _RankParts:
    """The consecutive parts of one rank, read straight into the arrays that join them."""

    def __init__(self, folder: Path, rank: int, ranks: int, manifest: Contents | None) -> None:
        self.folder, self.contents = folder, manifest or read_manifest(folder)
        self.parts = parts_of_rank(folder, self.contents.parts, rank, ranks)
        self.row_bounds = self.bounds(self.contents.part_rows)

    def bounds(self, counts: list[int]) -> list[int]:
        return [0, *np.cumsum(counts[self.parts.start : self.parts.stop]).tolist()]

    def check_size(self, typed: bool) -> None:
        cure = f"Use more ranks; {self.folder} has {self.contents.parts} parts."
        if (rows := self.row_bounds[-1]) > MOST_PART_ROWS:
            raise InputError(f"A rank would own {rows:,} rows, over {MOST_PART_ROWS:,}.\n{cure}")
        paths = (part_file(self.folder, part) for part in self.parts)
        size = sum(path.stat().st_size for path in paths if path.exists())
        if not typed and (counts := self.contents.part_typed_edges):
            size -= self.bounds(counts)[-1] * 4 * (2 + self.contents.edge_features)
        check_memory(size, f"One rank's share of {self.folder}", cure)

    @contextmanager
    def opened(self, part: int) -> Iterator[h5py.File]:
        path = part_file(self.folder, part)
        if not path.exists():
            raise InputError(f"{path} is missing.\n{CURE}")
        try:
            with h5py.File(path, "r", locking=False, rdcc_nbytes=0) as file:
                if file.attrs["identity"] != self.contents.identity.encode():
                    raise InputError(
                        f"{path} belongs to another partitioning.\n"
                        f"If {self.folder} has just been replaced, start this job again. {CURE}"
                    )
                _require(file.attrs["part"] == part, f"it holds part {file.attrs['part']}")
                yield file
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is damaged or cut short: {error}.\n{CURE}") from error

    def rows(
        self, name: str, dtype: type, *width: int, within: Any = None, counts: Any = None
    ) -> NDArray[Any]:
        """Join a dataset of the parts. `counts` has its lengths, if they are not the rows'."""
        bounds = self.bounds(counts) if counts else self.row_bounds
        concatenated: NDArray[Any] = np.empty((bounds[-1], *width), dtype)
        for part, (first, last) in zip(self.parts, pairwise(bounds), strict=True):
            with self.opened(part) as file:
                _fill(concatenated[first:last], file, name, within)
        return concatenated

    def flags(self, name: str) -> NDArray[np.bool_]:
        return self.rows(name, np.uint8, within=(0, 2)).view(bool)

    def labels(self) -> NDArray[Any]:
        contents = self.contents
        if contents.regression:
            dtype = np.float64 if contents.float64_targets else np.float32
            return self.rows("labels", dtype, contents.classes)
        if contents.multilabel:
            return self.rows("labels", np.uint8, contents.classes, within=(0, 2))
        return self.rows("labels", np.int32, within=(-1, contents.classes))

    def labelled(self) -> NDArray[np.bool_] | None:
        """Flag the rows that have a label. Return None if an older partition cannot tell."""
        contents = self.contents
        if contents.unlabelled in (0, contents.nodes):
            return np.full(self.row_bounds[-1], not contents.unlabelled)
        if contents.task == "classes":
            return self.labels() >= 0
        return None if contents.lacks_labelled else self.flags("labelled")

    def typed_edges(self) -> dict[str, Any]:
        """Return the fields of a `Part` that have an entry for each typed edge."""
        contents, found = self.contents, dict[str, Any]()
        if not contents.part_typed_edges:
            return found
        read = partial(self.rows, counts=contents.part_typed_edges)
        first = sum(contents.part_rows[: self.parts.start])
        sources = read("typed_edges/sources", np.int64, within=(0, contents.nodes))
        targets = read("typed_edges/targets", np.int64, within=(first, first + self.row_bounds[-1]))
        targets -= first
        found["edge_reversed"] = np.zeros(len(sources), bool)
        if contents.reversed_edges:
            found["edge_reversed"] = read("typed_edges/reversed", np.uint8, within=(0, 2)) > 0
        if contents.weighted:
            found["typed_weights"] = read("typed_edges/weights", np.float32)
        if names := contents.edge_type_names:
            found["edge_type"] = read("typed_edges/types", np.int64, within=(0, len(names)))
        if width := contents.edge_features:
            found["edge_attr"] = read("typed_edges/attributes", np.float32, width, within=ANY)
        return found | {"typed_edges": (sources, targets)}

    def csr(self, name: str, counts: list[int], width: int, valued: bool) -> csr_array:
        index = index_type(max(width, self.bounds(counts)[-1]))
        indices = self.rows(f"{name}/indices", index, within=(0, width), counts=counts)
        data = np.broadcast_to(np.float32(1), len(indices))  # which takes no memory
        if valued:
            data = self.rows(f"{name}/data", np.float32, counts=counts)
        lengths = [np.zeros(1, np.int64)]
        for part in filter(self.contents.part_rows.__getitem__, self.parts):
            with self.opened(part) as file:
                starts = np.empty(self.contents.part_rows[part] + 1, np.int64)
                _fill(starts, file, f"{name}/indptr")
                lengths.append(np.diff(starts))
                whole = starts[0] == 0 and starts[-1] == counts[part]
                _require(whole and lengths[-1].min() >= 0, f"{name}/indptr is out of order")
        indptr = np.concatenate(lengths).cumsum(dtype=index)
        matrix = csr_array((data, indices, indptr), (self.row_bounds[-1], width))
        if not matrix.has_canonical_format:
            raise InputError(f"{self.folder} is damaged: {name}/indices is unsorted.\n{CURE}")
        return matrix


def _fill(out: NDArray[Any], file: h5py.File, name: str, within: Any = None) -> None:
    """Overwrite `out`, whose values must be finite, and in the half-open range `within`."""
    if out.size:
        dataset = file[name]
        _require(dataset.shape == out.shape, f"{name} has shape {dataset.shape}, not {out.shape}")
        dataset.read_direct(out)
        if within is ANY:
            return
        least, most = out.min(), out.max()
        low, high = within or (-np.inf, np.inf)
        valid = np.isfinite(least) and low <= least.item() and most.item() < high
        _require(valid, f"{name} holds values from {least} to {most}")


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
