"""Open Graph Benchmark node property sets, in the text and the binary variant."""

import logging
import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.arrays import RowSource
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.named import listed_edges, npz_arrays
from snimpi.graph.readers.pickles import load_torch_arrays
from snimpi.graph.readers.text import Lines, line_blocks, number_blocks
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Edges, Source, report_unused

log = logging.getLogger("snimpi")
# Only their split's name tells that products and proteins store each undirected edge once.
UNDIRECTED_SPLITS = {"sales_ranking", "species"}
READ = ("data", "edge", "node-feat", "node-label", "num-node-list", "num-edge-list")  # in raw/


def _numbers(path: Path, dtype: type, rows: int | None = None, width: int = 0) -> RowSource:
    """Open comma-separated numbers without a header. The first line gives the default `width`."""
    width = width or next(line_blocks(path), Lines(1, "")).text.partition("\n")[0].count(",") + 1
    texts, record = map(_with_nan, line_blocks(path)), (dtype, (width,))
    blocks = number_blocks(path, texts, record, f"{width} numbers", rows, delimiter=",")
    return RowSource((rows or 0, width), chain([np.empty((0, width), dtype)] * (not rows), blocks))


def _with_nan(lines: Lines) -> Lines:
    """Spell out the empty cells that pandas writes for NaN."""
    if '""' in lines.text or ",," in lines.text:
        return Lines(lines.first, re.sub('(?m)""|(?<=,)(?=,|$)|^(?=,)', "nan", lines.text))
    return lines


def _load(path: Path, dtype: type = np.int64, rows: int | None = None) -> NDArray[Any]:
    return np.concatenate([*_numbers(path, dtype, rows).blocks])


def read(folder: Path, options: PartitionOptions, scratch: Path) -> Source:
    raw = folder / "raw"
    if (raw / "triplet-type-list.csv.gz").exists():
        raise InputError(f"{folder} has several types of node. Export one type and its edges.")
    source = _read_binary(raw) if (raw / "data.npz").exists() else _read_text(raw)
    files = sorted(file.name for file in raw.glob("[!.]*"))
    report_unused(raw, [name for name in files if name.partition(".")[0] not in READ])
    splits = sorted(each for each in folder.glob("split/*") if each.is_dir())
    source.symmetric = any(each.name in UNDIRECTED_SPLITS for each in splits)
    if len(splits) > 1 and not options.split:
        names = ", ".join(f"{index} ({each.name})" for index, each in enumerate(splits))
        log.warning("%s holds the splits %s. --split-index picks one.", folder, names)
    if len(splits) == 1 or not options.split:
        source.splits = [_read_split(each) for each in splits]
    return source


def _only_count(counts: NDArray[Any], name: object) -> int:
    if counts.size != 1:
        raise InputError(f"{name} lists {counts.size:,} graphs. Give a set with one graph.")
    return int(counts.item())


def _read_text(raw: Path) -> Source:
    sizes = raw / "num-node-list.csv.gz", raw / "num-edge-list.csv.gz"
    nodes, count = (_only_count(_load(path), path) for path in sizes)
    check_node_count(raw, nodes)
    pairs = _numbers(raw / "edge.csv.gz", np.int64, count, width=2)
    features, labels = raw / "node-feat.csv.gz", raw / "node-label.csv.gz"
    return Source(
        name=str(raw.parent),
        nodes=nodes,
        edges=(Edges(*block.T) for block in pairs.blocks),
        features=_numbers(features, np.float64, nodes) if features.exists() else None,
        labels=_load(labels, np.float64, nodes) if labels.exists() else None,
    )


def _read_binary(raw: Path) -> Source:
    arrays, labels = npz_arrays(data := raw / "data.npz"), raw / "node-label.npz"
    source = Source(
        name=str(raw.parent),
        nodes=_only_count(arrays["num_nodes_list"].load(), data),
        edges=listed_edges(Arrays({"edge_index": arrays["edge_index"]}, data)),
        features=arrays["node_feat"] if "node_feat" in arrays else None,  # noqa: SIM401
        labels=npz_arrays(labels)["node_label"].load() if labels.exists() else None,
    )
    arrays.used.add("num_edges_list")  # only repeats the shape of the edges
    arrays.account()
    return source


def _read_split(folder: Path) -> dict[str, NDArray[Any]]:
    if (pickled := folder / "split_dict.pt").exists():
        arrays = Arrays(load_torch_arrays(pickled), pickled)
        return {name: arrays[name].ravel() for name in SPLITS}
    return {name: _load(folder / f"{name}.csv.gz").ravel() for name in SPLITS}
