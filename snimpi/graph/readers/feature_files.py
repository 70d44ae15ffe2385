"""--features and --labels: what a source lacks, from an array, JSON or text beside it."""

import json
import logging
import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import check_rows, load, load_sparse, open_npy, open_npz
from snimpi.graph.readers.lists import column_flags, lists_name_columns
from snimpi.graph.readers.text import line_blocks, unexpected
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source, reading, report_unused
from snimpi.graph.spelling import find_names, plain
from snimpi.graph.spool import moved_rows

log = logging.getLogger("snimpi")
LABEL_HEADERS = ("label", "labels", "class", "classes", "y", "target", "category")


def is_keyed(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def add_features(graph: Source, options: PartitionOptions, scratch: Path) -> None:
    path = Path(options.features or "")
    if graph.features is not None:
        report_unused(graph.name, ["its own features, which --features replaces"])
    if is_keyed(path):
        graph.features, graph.feature_names = _from_json(path, graph, options)
        return
    graph.features = matrix = open_matrix(path)
    graph.feature_names, rows, names = None, graph.table_rows, graph.node_names
    if rows is None or names is None or matrix.shape[:1] != rows.shape:
        return
    if (names[0], names[-1]) == (0, len(names) - 1) and (np.diff(rows) < 0).any():
        log.warning("%s: its rows are taken in the node table's order, not by id.", path)
    if issparse(matrix):
        graph.features = matrix.tocsr()[rows]
    else:
        graph.features = moved_rows(matrix, rows.argsort(), scratch)


def add_labels(graph: Source, path: Path) -> None:
    """Give the nodes the file's labels, in the order of their table or else of their numbers."""
    rows, names = graph.table_rows, graph.node_names
    if rows is None and names is not None and names.dtype == object:
        raise InputError(
            f"{graph.name} has ids of text, so the order of {path} is unclear.\n"
            "Give the labels beside their ids, with --nodes."
        )
    if graph.labels is not None:
        report_unused(graph.name, ["its own labels, which --labels replaces"])
    graph.labels_are_cells = path.suffix.lower() not in (".npy", ".npz")
    labels = _label_lines(path, graph.nodes) if graph.labels_are_cells else load(open_matrix(path))
    check_rows(f"{path}: the labels have", labels, graph.nodes, "nodes")
    graph.labels, graph.target_names = labels if rows is None else labels[rows], None


def _label_lines(path: Path, nodes: int) -> NDArray[Any]:
    labels = []
    for number, line in (each for block in line_blocks(path) for each in block.numbered()):
        label = line.strip().rstrip(",;\t")
        if re.match(r'[^"]*[,;|\t]|"[^"]*"\s*\S|[-0-9.]+ +\S', label):
            raise unexpected(path, number, line, "one label (give a table to --nodes)")
        labels += [label.strip('" ')] if label else []
    if labels and plain(labels[0]) in LABEL_HEADERS and labels[0] not in labels[1:]:
        del labels[0]
    if len(labels) != nodes:
        raise InputError(
            f"{path} holds {len(labels):,} labels, which begin {labels[:3]}, but there are "
            f"{nodes:,} nodes.\nWrite a line for each node, NA for none, and no header but `label`."
        )
    return np.array(labels, object)


def open_matrix(path: Path) -> Any:
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".gz", ".parquet"):
        raise InputError(f"--features takes .npy, .npz or .json. Give {path} with --nodes.")
    if path.suffix.lower() != ".npz":
        return open_npy(path)
    arrays = open_npz(path)
    if "format" in arrays:
        return load_sparse(path)
    if len(arrays) != 1:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}, where one matrix belongs.\n"
            "Save it with numpy.save or scipy.sparse.save_npz."
        )
    return next(iter(arrays.values()))


def load_keyed(path: Path) -> dict[str, Any]:
    with reading(path):
        rows = json.loads(path.read_bytes())
    kinds = set(map(type, rows.values())) if isinstance(rows, dict) else None
    if kinds not in ({list}, {dict}):
        raise InputError(f'{path} does not map ids to lists. Write it as {{"id": [4, 17], ...}}.')
    return dict(rows)


def _from_json(path: Path, graph: Source, options: PartitionOptions) -> tuple[Any, Any]:
    """Return the matrix of features, and its columns' names if they have any."""
    keyed = load_keyed(path)
    names = np.arange(graph.nodes) if graph.node_names is None else graph.node_names
    nodes = find_names(keyed, names)
    if (nodes < 0).any():
        raise InputError(
            f"{path} names {list(keyed)[nodes.argmin()]!r}, which is no node of {graph.name}.\n"
            "Remove it or, if the ids are in another column, give --id-column."
        )
    rows: list[Any] = [[]] * graph.nodes
    for node, row in zip(nodes, keyed.values(), strict=True):
        rows[node] = row
    if absent := graph.nodes - len(set(nodes)):
        log.warning("%s: %d nodes are not in it, so their features are empty.", path, absent)
    try:
        if any(isinstance(row, dict) for row in rows):
            return _from_mappings(rows)
        values = np.fromiter(chain.from_iterable(rows), np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} holds a feature that is no number. Correct it.") from error
    lengths = np.array([len(row) for row in rows])
    texts = [list(map(str, row)) for row in list(keyed.values())[:1000]]
    if lists_name_columns(texts, str(path), options.lists, usually=True):
        return column_flags(values, lengths, str(path)), None
    if len(set(lengths[lengths > 0])) > 1:
        raise InputError(f"{path} holds vectors of unequal lengths. Correct them, or see --lists.")
    matrix = np.full((graph.nodes, lengths.max()), np.nan)
    matrix[lengths > 0] = values.reshape(-1, max(lengths.max(), 1))
    return matrix, None


def _from_mappings(rows: list[Any]) -> tuple[csr_array, list[str] | None]:
    """Make a matrix of rows that map columns, by number or by name, to their values."""
    keys = list(chain.from_iterable(rows))
    names = None if all(map(str.isdecimal, keys)) else sorted(set(keys))
    columns = find_names(keys, names) if names else np.array(keys, np.int64)
    values = np.array([row[key] for row in rows for key in row], np.float64)
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((values, columns, starts), (len(rows), columns.max(initial=-1) + 1)), names
