"""Open Graph Benchmark node property sets, in the text and the binary variant."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.named import npz_arrays, pair_edges
from snimpi.graph.readers.pickles import load_torch_arrays
from snimpi.graph.readers.text import Lines, check_count, line_blocks, number_rows
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Edges, Source, report_unused

log = logging.getLogger("snimpi")
# Only their split's name tells that products and proteins store each undirected edge once.
UNDIRECTED_SPLITS = {"sales_ranking", "species"}
READ = ("data", "edge", "node-feat", "node-label", "num-node-list", "num-edge-list")  # in raw/


@dataclass(frozen=True)
class NumberFile:
    """Comma-separated numbers without a header."""

    path: Path
    dtype: type
    rows: int | None = None

    @property
    def shape(self) -> tuple[int | None, int]:
        head = next(line_blocks(self.path), Lines(1, "")).text
        return self.rows, head.partition("\n")[0].count(",") + 1

    def blocks(self) -> Iterator[NDArray[Any]]:
        found, width = 0, self.shape[1]
        for first, text in line_blocks(self.path):
            if '""' in text or ",," in text:  # how pandas writes NaN
                text = re.sub('(?m)""|(?<=,)(?=,|$)|^(?=,)', "nan", text)
            record, expected = (self.dtype, (width,)), f"{width} numbers"
            block = number_rows(self.path, Lines(first, text), record, expected, delimiter=",")
            found += len(block)
            yield block
        if self.rows is not None:
            check_count(self.path, found, self.rows, "rows")

    def load(self) -> NDArray[Any]:
        return np.concatenate([np.empty((0, self.shape[1]), self.dtype), *self.blocks()])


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
    nodes, count = (
        _only_count(NumberFile(path, np.int64).load(), path)
        for path in (raw / "num-node-list.csv.gz", raw / "num-edge-list.csv.gz")
    )
    pairs = NumberFile(raw / "edge.csv.gz", np.int64, count)
    if count and pairs.shape[1] != 2:
        raise InputError(f"{pairs.path} has {pairs.shape[1]} columns. Give it two.")
    features, labels = raw / "node-feat.csv.gz", raw / "node-label.csv.gz"
    return Source(
        name=str(raw.parent),
        nodes=nodes,
        edges=(Edges(*block.T) for block in pairs.blocks()),
        features=NumberFile(features, np.float64, nodes) if features.exists() else None,
        labels=NumberFile(labels, np.float64, nodes).load() if labels.exists() else None,
    )


def _read_binary(raw: Path) -> Source:
    arrays, labels = npz_arrays(data := raw / "data.npz"), raw / "node-label.npz"
    source = Source(
        name=str(raw.parent),
        nodes=_only_count(arrays["num_nodes_list"].load(), data),
        edges=pair_edges(arrays["edge_index"], str(data), by_row=False),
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
    return {name: NumberFile(folder / f"{name}.csv.gz", np.int64).load().ravel() for name in SPLITS}
