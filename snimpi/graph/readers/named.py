"""Sets of named arrays: PyG's names, gnn-benchmark's, heterophilous-graphs' and SciPy's."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import (
    RowSource,
    StoredArray,
    check_indices,
    check_rows,
    csr_rows,
    even_bounds,
    load,
    load_sparse,
    open_npz,
    pieces,
    row_blocks,
)
from snimpi.graph.labels import label_text
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.array_names import USUAL, Arrays
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Edges, Source, Split, reading, report_unused
from snimpi.graph.spool import numbered
from snimpi.graph.targets import members


def npz_arrays(path: Path) -> Arrays:
    held = open_npz(path)
    held.pop("_is_array", None)  # SciPy's note to itself
    if "format" in held and "data" in held and (len(held["data"].shape) > 1 or "coords" in held):
        return Arrays({"adj": load_sparse(path)}, path)  # a form that is not read in blocks
    return Arrays(held, path)


def read_npz(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    return from_named_arrays(npz_arrays(path), options)


def read_hdf5(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    with reading(path):
        file = h5py.File(path, "r", locking=False)  # closes with the last of its datasets
        names = list(file)
        file.visit(names.append)
        held = {name: each for name in names if isinstance(each := file.get(name), h5py.Dataset)}
        if "num_nodes" in file.attrs:
            held["num_nodes"] = np.asarray(file.attrs["num_nodes"])
        return from_named_arrays(Arrays(held, path), options)


def from_named_arrays(arrays: Arrays, options: PartitionOptions) -> Source:
    name = arrays.name
    usual = any(key in arrays for key in USUAL["features"])
    features = None if usual else sparse_matrix(arrays, "attr_", "attr_matrix.")
    features = arrays.take("features") if features is None else features
    labels = arrays.take("labels")
    nodes = next((each.shape[0] for each in (features, labels) if getattr(each, "shape", ())), None)
    if "num_nodes" in arrays:
        [nodes] = _integers(arrays["num_nodes"], 1, f"{name}: `num_nodes`")
    edges: Iterable[Edges]
    if key := arrays.find("edges"):
        edges = listed_edges(arrays, weighted=options.weighted)
        nodes = _nodes_reached(arrays[key], name) if nodes is None else nodes
    else:
        nodes, edges = matrix_edges(arrays, weighted=options.weighted)
    check_node_count(name, nodes)
    splits = _splits(arrays, nodes)
    node_types = arrays.take_fitting("node_type", nodes)
    class_names = _class_names(arrays) if options.class_names and not options.labels else None
    filled = {
        "features": features is not None or options.features,
        "labels": labels is not None or options.labels,
        "split": (splits and len(splits[0]) == len(SPLITS)) or options.split,
    }
    arrays.account(*(role for role in filled if not filled[role]), nodes=nodes)
    return Source(
        name=name,
        nodes=nodes,
        edges=edges,
        symmetric="edges" in arrays and "node_features" in arrays,
        features=features,
        labels=None if labels is None else load(labels),
        class_names=class_names,
        splits=splits,
        node_types=None if node_types is None else load(node_types).ravel(),
    )


def _class_names(arrays: Arrays) -> list[str] | None:
    shape = getattr(arrays.held.get("class_names"), "shape", ())
    names = arrays.take_fitting("class_names", shape[0]) if shape else None
    return None if names is None else [*map(label_text, load(names).ravel().tolist())]


def _integers(array: Any, count: int, what: str) -> list[int]:
    values = load(array).ravel()
    if values.dtype.kind not in "iu" or len(values) != count or values.min() < 0:
        raise InputError(f"{what} is {values[:4]}, where {count} whole numbers belong.")
    return [int(value) for value in values]


def _nodes_reached(pairs: Any, name: str) -> int:
    edges = listed_edges(Arrays({"edges": pairs}, name))
    ends = (end for run in edges for end in run[:2] if end is not None and end.dtype.kind in "iuf")
    return int(np.nan_to_num(max((end.max() for end in ends), default=-1))) + 1


@dataclass(frozen=True)
class ListedEdges:
    """Edges in arrays that have an entry or a row for each."""

    name: str
    count: int
    pairs: Any
    by_row: bool  # whether `pairs` has the shape (E, 2), and not (2, E)
    weights: Any
    types: Any
    attributes: Any
    width: int  # the attributes for which a run leaves room

    def __iter__(self) -> Iterator[Edges]:
        return self.among(range(self.count))

    def among(self, edges: range) -> Iterator[Edges]:
        bounds, pairs = even_bounds(edges.stop, 2 + self.width, edges.start), self.pairs
        if self.by_row or isinstance(pairs, StoredArray):
            runs = pieces(pairs if self.by_row else pairs.transposed(), bounds)
        else:
            runs = (pairs[:, first:last].T for first, last in pairwise(bounds))
        arrays = self.weights, self.types, self.attributes
        extras = (repeat(None) if each is None else pieces(each, bounds) for each in arrays)
        with reading(self.name):
            for run, *values, rows in zip(runs, *extras, strict=False):
                weight, kind = (None if each is None else each.ravel() for each in values)
                rows = None if rows is None else rows.reshape(len(run), -1)
                yield Edges(run[:, 0], run[:, 1], weight, kind, rows)


def listed_edges(arrays: Arrays, *, weighted: bool | None = None, width: int = 0) -> ListedEdges:
    """Return the edges of a (2, E) or (E, 2) array, in runs sized for `width` attributes."""
    name, pairs = arrays.name, arrays.take("edges")
    if pairs is None:
        raise arrays.lacks("edge_index")
    shape = tuple(pairs.shape)
    if len(shape) != 2 or 2 not in shape or issparse(pairs):
        raise InputError(f"{name}: the edges have shape {shape}. Save them as a (2, E) array.")
    by_row = "index" not in str(arrays.find("edges")).lower() if shape == (2, 2) else shape[1] == 2
    count = shape[not by_row]
    if (weights := None if weighted is False else arrays.take("weights")) is not None:
        check_rows(f"{name}: `edge_weight` has", weights, count, "edges", flat=True)
    types = arrays.take_fitting("edge_type", count)
    attributes = arrays.take_fitting("edge_attr", count, numbers=True)
    width = max(width, 0 if attributes is None else math.prod(attributes.shape[1:]))
    return ListedEdges(name, count, pairs, by_row, weights, types, attributes, width)


def sparse_matrix(arrays: Arrays, *prefixes: str) -> RowSource | None:
    for prefix in prefixes:
        if prefix + "indptr" in arrays:
            shape, indptr, indices, data = (
                arrays[prefix + key] for key in ("shape", "indptr", "indices", "data")
            )
            sizes = tuple(_integers(shape, 2, f"{arrays.name}: `{prefix}shape`"))
            return csr_rows(f"{arrays.name}: `{prefix}*`", sizes, indptr, indices, data)
    return None


def matrix_edges(arrays: Arrays, *, weighted: bool | None) -> tuple[int, Iterator[Edges]]:
    """Return an adjacency matrix's node count and edges. Entry (i, j) goes from i to j."""
    by_column = "format" in arrays and load(arrays["format"]).item() in (b"csc", "csc")
    if "row" in arrays and "col" in arrays:
        shape = tuple(_integers(arrays["shape"], 2, f"{arrays.name}: `shape`"))
        entries = _coo_entries(arrays)
    else:
        matrix: Any = None if "adj" in arrays else sparse_matrix(arrays, "adj_", "adj_matrix.", "")
        if matrix is None and (matrix := arrays.take("adjacency")) is None:
            raise arrays.lacks("edge_index")
        shape, entries = tuple(matrix.shape), _row_entries(matrix, by_column)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(
            f"{arrays.name}: the adjacency matrix has shape {shape}. Give a square one."
        )
    return shape[0], nonzero_edges(entries, arrays.name, weighted=weighted)


def nonzero_edges(
    entries: Iterable[tuple[Any, ...]], name: object, *, weighted: bool | None
) -> Iterator[Edges]:
    """Yield edges from runs of a matrix's rows, columns and values. A stored zero is no edge."""
    unread = False
    for rows, columns, values in entries:
        keep = values != 0
        unread |= weighted is None and bool((values[keep] != 1).any())
        yield Edges(rows[keep], columns[keep], values[keep] if weighted else None)
    report_unused(name, ["the matrix's values (--weighted reads them)"] * unread)


def _coo_entries(arrays: Arrays) -> Iterator[tuple[Any, ...]]:
    columns = [arrays[key] for key in ("row", "col", "data")]
    if len({each.shape for each in columns}) > 1 or len(columns[0].shape) != 1:
        raise InputError(f"{arrays.name}: `row`, `col` and `data` differ in length. Save it again.")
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


def _splits(arrays: Arrays, nodes: int) -> list[Split]:
    name, split = arrays.name, dict[str, NDArray[Any]]()
    for role in SPLITS:
        key = arrays.find(role)
        if not key or not ("mask" in key or split or role == "train"):  # `val` may mean values
            continue
        masks = load(arrays.take(role))
        if "mask" not in key.lower():
            masks = members(masks, nodes, f"{name}: `{key}`")
            if masks.dtype != bool:
                check_indices(masks, nodes, f"{name}: a node of `{key}`")
                masks = np.isin(np.arange(nodes), masks)
        if masks.ndim not in (1, 2) or not ((masks == 0) | (masks == 1)).all():
            raise InputError(
                f"{name}: `{key}` is not a mask of 0s and 1s.\n"
                f"If it lists node ids, name it `{role}_idx`."
            )
        # PyG keeps several splits as columns, heterophilous-graphs as rows.
        masks = np.atleast_2d(masks if key.endswith("s") else masks.T)
        split[role] = (masks.T if masks.shape[1] != nodes == len(masks) else masks).astype(bool)
    count = max(map(len, split.values()), default=0)
    if len(split.get("test", ())) == 1:  # WikiCS has one test set for all of its splits
        split["test"] = np.broadcast_to(split["test"], (count, split["test"].shape[1]))
    splits = [dict(zip(split, masks, strict=True)) for masks in zip(*split.values(), strict=False)]
    if len(splits) < count:
        report_unused(name, [f"{count - len(splits)} of {count} splits, which lack a set"])
    return splits
