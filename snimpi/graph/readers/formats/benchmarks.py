"""The folders of DGL's Reddit, of GraphSAINT's sets and of the Illinois Graph Benchmark."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.arrays import StoredArray, open_bytes, open_npy
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.named import listed_edges, matrix_edges, npz_arrays
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Source, reading, report_unused
from snimpi.graph.targets import read_id_lists

IGB_LABELS = {19: "node_label_19.npy", 2983: "node_label_2K.npy"}
IGB_FEATURES = 1024
IGB_FULL_NODES = 269_346_174
IGB_FULL_LABELLED = {19: 227_130_858, 2983: 157_675_969}  # the first so many nodes


def read_reddit(folder: Path, options: PartitionOptions, scratch: Path) -> Source:
    graph = min(folder.glob("reddit*graph.npz"), default=folder / "reddit_graph.npz")
    nodes, edges = matrix_edges(npz_arrays(graph), weighted=False)
    arrays = npz_arrays(folder / "reddit_data.npz")
    features, labels, roles = arrays["feature"], arrays["label"].load(), arrays["node_types"].load()
    arrays.account()
    return Source(
        name=str(folder),
        nodes=nodes,
        edges=edges,
        features=features,
        labels=labels,
        splits=[{name: roles == code for code, name in enumerate(SPLITS, 1)}],
    )


def read_graphsaint(folder: Path, options: PartitionOptions, scratch: Path) -> Source:
    graph = folder / "adj_full.npz"
    nodes, edges = matrix_edges(npz_arrays(graph), weighted=False)
    check_node_count(graph, nodes)
    report_unused(folder, [file.name for file in folder.glob("adj_train.npz")])
    return Source(
        name=str(folder),
        nodes=nodes,
        edges=edges,
        features=open_npy(folder / "feats.npy"),
        labels=_class_map(folder / "class_map.json", nodes),
        splits=[read_id_lists(folder / "role.json")],
    )


def _class_map(path: Path, nodes: int) -> NDArray[Any]:
    with reading(path, TypeError):
        table = json.loads(path.read_bytes())
        if not isinstance(table, dict) or not all(0 <= int(key) < nodes for key in table):
            raise ValueError(f"its keys are not node ids from 0 to {nodes - 1}")
        values = np.array(list(table.values()), np.float64)
        labels = np.full((nodes, *values.shape[1:]), np.nan)
        labels[[int(key) for key in table]] = values
    return labels


def read_igb(folder: Path, options: PartitionOptions, scratch: Path) -> Source:
    if (classes := options.classes or 19) not in IGB_LABELS:
        raise InputError(f"--classes takes 19 or 2983, not {classes}.")
    features = _npy_or_dump(folder / "paper/node_feat.npy", IGB_FEATURES)
    labels = _npy_or_dump(folder / "paper" / IGB_LABELS[classes]).load()
    if len(labels) == IGB_FULL_NODES:
        labels = np.where(np.arange(len(labels)) < IGB_FULL_LABELLED[classes], labels, np.nan)
    others = sorted(folder.glob("paper/*.npy"))
    used = ("node_feat.npy", IGB_LABELS[classes])
    report_unused(folder, [file.name for file in others if file.name not in used])
    pairs = open_npy(folder / "paper__cites__paper/edge_index.npy")
    return Source(
        name=str(folder),
        nodes=len(labels),
        edges=listed_edges(Arrays({"edges": pairs}, pairs.name)),
        features=features,
        labels=labels,
    )


def _npy_or_dump(path: Path, *width: int) -> StoredArray:
    """Open an .npy file, or the bare float32 values that IGB's large sets store under that name."""
    with reading(path), path.open("rb") as file:
        if file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX:
            return open_npy(path)
        rows, rest = divmod(path.stat().st_size, 4 * int(np.prod(width)))
        if rest:
            raise ValueError("it ends within a row")
    opener = partial(open_bytes, path)
    return StoredArray(str(path), opener, (rows, *width), np.dtype("<f4"), place=(path, 0))
