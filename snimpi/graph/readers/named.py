"""Sets of named arrays: PyG's names, gnn-benchmark's, heterophilous-graphs' and SciPy's."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import (
    StoredArray,
    StoredCsr,
    even_bounds,
    load,
    open_npz,
    pieces,
    row_blocks,
)
from snimpi.graph.limits import check_node_count
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Edges, Source, reading
from snimpi.graph.spool import numbered

Arrays = Mapping[str, Any]
MASKS = {
    "train": ("train_mask", "train_masks"),
    "valid": ("val_mask", "valid_mask", "val_masks"),
    "test": ("test_mask", "test_masks"),
}


def read_npz(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    return from_named_arrays(open_npz(path), str(path), options)


def read_hdf5(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    with reading(path):
        file = h5py.File(path, "r", locking=False)  # closes with the last of its datasets
        arrays = {name: each for name, each in file.items() if isinstance(each, h5py.Dataset)}
        if "num_nodes" in file.attrs:
            arrays["num_nodes"] = np.asarray(file.attrs["num_nodes"])
        return from_named_arrays(arrays, str(path), options)


def from_named_arrays(arrays: Arrays, name: str, options: PartitionOptions) -> Source:
    features = _first(arrays, "x", "node_features", "attr_matrix")
    if features is None:
        features = sparse_matrix(arrays, name, "attr_", "attr_matrix.")
    labels = _first(arrays, "y", "node_labels", "labels")
    nodes = next((each.shape[0] for each in (features, labels) if _has_rows(each)), None)
    if "num_nodes" in arrays:
        [nodes] = _integers(arrays["num_nodes"], 1, f"{name}: `num_nodes`")
    if (pairs := _first(arrays, "edge_index", "edges")) is not None:
        weights = None if options.weighted is False else arrays.get("edge_weight")
        if options.weighted and weights is None:
            raise InputError(f"{name} has no `edge_weight`. Add it, or drop --weighted.")
        by_row = "edge_index" not in arrays
        edges = pair_edges(pairs, name, weights, by_row=by_row)
        if nodes is None:
            nodes = _nodes_reached(pair_edges(pairs, name, by_row=by_row))
    else:
        nodes, edges = matrix_edges(arrays, name, weighted=bool(options.weighted))
    check_node_count(name, nodes)
    return Source(
        name=name,
        nodes=nodes,
        edges=edges,
        symmetric="edges" in arrays and "node_features" in arrays,
        features=features,
        labels=None if labels is None else load(labels),
        split=_split(arrays, name, options.split_index),
    )


def _first(arrays: Arrays, *names: str) -> Any:
    return next((arrays[name] for name in names if name in arrays), None)


def _has_rows(array: Any) -> bool:
    return array is not None and bool(array.shape)


def _integers(array: Any, count: int, what: str) -> list[int]:
    values = load(array).ravel()
    if values.dtype.kind not in "iu" or len(values) != count or values.min() < 0:
        raise InputError(f"{what} is {values[:4]}, where {count} whole numbers belong.")
    return [int(value) for value in values]


def _nodes_reached(edges: Iterator[Edges]) -> int:
    ends = (end for run in edges for end in run[:2] if end is not None and end.dtype.kind in "iuf")
    return int(np.nan_to_num(max((end.max() for end in ends), default=-1))) + 1


def pair_edges(pairs: Any, name: str, weights: Any = None, *, by_row: bool) -> Iterator[Edges]:
    """The edges of a (2, E) or (E, 2) array. `by_row` settles which a 2 × 2 one is."""
    shape = tuple(pairs.shape)
    if len(shape) != 2 or 2 not in shape or issparse(pairs):
        raise InputError(f"{name}: the edges have shape {shape}. Save them as a (2, E) array.")
    by_row = by_row if shape == (2, 2) else shape[1] == 2
    count = shape[not by_row]
    if weights is not None and tuple(weights.shape) not in ((count,), (count, 1)):
        raise InputError(
            f"{name}: `edge_weight` has shape {weights.shape}, but there are {count:,} edges.\n"
            "Give each edge one weight."
        )
    bounds = even_bounds(count, 2)
    if by_row or isinstance(pairs, StoredArray):
        runs = pieces(pairs if by_row else pairs.transposed(), bounds)
    else:
        runs = (pairs[:, first:last].T for first, last in pairwise(bounds))
    values = repeat(None) if weights is None else map(np.ravel, pieces(weights, bounds))
    with reading(name):
        for run, value in zip(runs, values, strict=False):
            yield Edges(run[:, 0], run[:, 1], value)


def sparse_matrix(arrays: Arrays, name: str, *prefixes: str) -> StoredCsr | None:
    for prefix in prefixes:
        if prefix + "indptr" in arrays:
            shape, indptr, indices, data = (
                member(arrays, prefix + key, name) for key in ("shape", "indptr", "indices", "data")
            )
            rows, width = _integers(shape, 2, f"{name}: `{prefix}shape`")
            return StoredCsr(f"{name}: `{prefix}*`", (rows, width), load(indptr), indices, data)
    return None


def member(arrays: Arrays, key: str, name: object) -> Any:
    if key not in arrays:
        raise InputError(f"{name} has no `{key}`, only {', '.join(arrays) or 'no arrays'}. Add it.")
    return arrays[key]


def matrix_edges(arrays: Arrays, name: str, *, weighted: bool) -> tuple[int, Iterator[Edges]]:
    """The node count and edges of an adjacency matrix: entry (i, j) goes from i to j."""
    if "row" in arrays and "col" in arrays:
        shape = tuple(_integers(member(arrays, "shape", name), 2, f"{name}: `shape`"))
        entries = _coo_entries(arrays, name)
    else:
        matrix = arrays.get("adj", sparse_matrix(arrays, name, "adj_", "adj_matrix.", ""))
        if matrix is None:
            member(arrays, "edge_index", name)
        by_column = "format" in arrays and load(arrays["format"]).item() in (b"csc", "csc")
        shape, entries = tuple(matrix.shape), _row_entries(matrix, by_column)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"{name}: the adjacency matrix has shape {shape}. Give a square one.")
    return shape[0], (nonzero_edges(*run, weighted=weighted) for run in entries)


def nonzero_edges(rows: Any, columns: Any, values: Any, *, weighted: bool) -> Edges:
    """A stored zero is no edge."""
    keep = values != 0
    return Edges(rows[keep], columns[keep], values[keep] if weighted else None)


def _coo_entries(arrays: Arrays, name: str) -> Iterator[tuple[Any, ...]]:
    columns = [member(arrays, key, name) for key in ("row", "col", "data")]
    if len({each.shape for each in columns}) > 1 or len(columns[0].shape) != 1:
        raise InputError(f"{name}: `row`, `col` and `data` differ in length. Save it again.")
    bounds = even_bounds(columns[0].shape[0], 2)
    return zip(*(pieces(each, bounds) for each in columns), strict=True)


def _row_entries(matrix: Any, by_column: bool) -> Iterator[tuple[Any, ...]]:
    for rows, block in numbered(row_blocks(matrix)):
        if isinstance(block, csr_array):
            entries = block.tocoo()
            row, column, values = entries.row, entries.col, entries.data
        else:
            row, column = np.nonzero(block)
            values = block[row, column]
        line = row.astype(np.int64) + rows.start
        yield (column, line, values) if by_column else (line, column, values)


def _split(arrays: Arrays, name: str, index: int | None) -> dict[str, NDArray[Any]]:
    split: dict[str, NDArray[Any]] = {}
    for role, keys in MASKS.items():
        if key := next((key for key in keys if key in arrays), None):
            masks = load(arrays[key])
            if masks.ndim not in (1, 2) or not ((masks == 0) | (masks == 1)).all():
                raise InputError(
                    f"{name}: `{key}` is not a mask of 0s and 1s.\n"
                    "Give lists of node ids in a file of their own, with --split."
                )
            # PyG keeps several splits as columns, heterophilous-graphs as rows.
            masks = np.atleast_2d(masks if key.endswith("s") else masks.T)
            # WikiCS has one test set for all of its splits.
            shared = role == "test" and split and len(masks) == 1
            if (index or 0) >= len(masks) and not shared:
                raise InputError(
                    f"{name}: `{key}` holds {len(masks)} splits, so --split-index is at most "
                    f"{len(masks) - 1}."
                )
            split[role] = masks[0 if shared else index or 0].astype(bool)
    if index is not None and not split:
        raise InputError(f"{name} holds no split for --split-index. Use --split-seed to draw one.")
    return split
