"""A NetworkX graph, or a file that NetworkX reads, as a table of nodes and a table of edges."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snimpi.errors import InputError
from snimpi.graph.readers.tables.graph import from_tables
from snimpi.graph.readers.tables.table import NETWORKX_ENDS, CellBatch, Table
from snimpi.graph.readers.text import line_blocks
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source, reading, report_unused


class NetworkxGraph:
    def __init__(self, graph: Any, name: object) -> None:
        self.name, self.directed = name, graph.is_directed()
        notes = dict(graph.graph)
        nodes, edges = list(graph.nodes(data=True)), list(graph.edges(data=True))
        self.ids = _column([_id(node) for node, _ in nodes])
        self.ends = [_column([_id(edge[end]) for edge in edges]) for end in (0, 1)]
        self.node_data = _columns([data for _, data in nodes], notes.pop("node_default", {}))
        self.edge_data = _columns([data for *_, data in edges], notes.pop("edge_default", {}))
        self.notes = [f"the graph's `{key}`" for key in notes if key != "name"]

    def read(self, options: PartitionOptions, scratch: Path) -> Source:
        report_unused(self.name, self.notes)
        edges = self._table(
            [("u", self.ends[0]), ("v", self.ends[1]), *self.edge_data.items()], NETWORKX_ENDS
        )
        nodes = self._table([("node", self.ids), *self.node_data.items()], {"id": 0})
        if options.nodes:
            report_unused(self.name, [f"the nodes' `{key}`" for key in self.node_data])
        source = from_tables([lambda _: edges], [nodes], options, scratch)
        source.symmetric = not self.directed
        return source

    def _table(self, columns: list[tuple[str, Any]], fixed: dict[str, int]) -> Table:
        names, cells = map(list, zip(*columns, strict=True))
        batch = CellBatch(cells, np.arange(len(cells[0])) + 1, self.name)
        return Table(self.name, names, lambda: [batch], fixed=fixed)


def _id(node: Any) -> str:
    return str(node.item() if isinstance(node, np.generic) else node)


def _columns(records: list[dict[Any, Any]], defaults: dict[Any, Any]) -> dict[str, Any]:
    keys = dict.fromkeys(key for record in [*records, defaults] for key in record)
    return {
        str(key): _column([record.get(key, defaults.get(key)) for record in records])
        for key in keys
    }


def _column(values: list[Any]) -> Any:
    """Make an Arrow column. Values of mixed or unknown types become text."""
    values = [each.tolist() if hasattr(each, "tolist") else each for each in values]
    try:
        return pa.array(values, None if any(each is not None for each in values) else pa.string())
    except (pa.ArrowException, OverflowError):
        return pa.array([None if each is None else str(each) for each in values])


def read_graphml(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    with networkx_reading(path) as networkx:
        graph = networkx.read_graphml(path)
    return NetworkxGraph(graph, path).read(options, scratch)


def read_gml(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    with networkx_reading(path) as networkx:
        graph = _named_by_labels(networkx.parse_gml(_lines(path), label=None), networkx)
    return NetworkxGraph(graph, path).read(options, scratch)


def read_gexf(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    with networkx_reading(path) as networkx:
        graph = _named_by_labels(networkx.read_gexf(path), networkx)
    if graph.graph.pop("mode", None) == "dynamic":
        raise InputError(f"{path} is a graph that changes with time. Export one moment of it.")
    for *_, data in [*graph.nodes(data=True), *graph.edges(data=True)]:
        data.pop("viz", None)  # how it is drawn
    for *_, data in graph.edges(data=True):
        data.pop("id", None)
    return NetworkxGraph(graph, path).read(options, scratch)


def _named_by_labels(graph: Any, networkx: Any) -> Any:
    """Make each node's `label` its id if each has one of its own, as NetworkX writes it."""
    labels = {str(label) for _, label in graph.nodes(data="label") if label is not None}
    if len(labels) < len(graph):
        return graph
    ids = {node: str(data.pop("label")) for node, data in graph.nodes.items()}
    return networkx.relabel_nodes(graph, ids)


def read_adjacency_list(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    rows = [words for line in _lines(path) if (words := line.partition("#")[0].split())]
    # In this order, row i of --features is node i.
    nodes = sorted({node for row in rows for node in row}, key=lambda node: (len(node), node))
    odd = [node for node in nodes if re.search(r"[,;{}()]|:$", node)]
    complete = any(line.startswith("# GMT") for line in islice(_lines(path), 3))  # NetworkX's
    if odd or len(rows) != len(nodes if complete else {row[0] for row in rows}):
        fault = f"{odd[0]!r} is no plain id" if odd else "the nodes do not have one line each"
        raise InputError(
            f"{path}: {fault}.\nWrite one line per node: its id, then its neighbours', between "
            "blanks. Save ids that hold blanks as GraphML, and read edges with --format snap."
        )
    with networkx_reading(path) as networkx:
        graph = networkx.DiGraph(dict.fromkeys(nodes, ()) | {row[0]: row[1:] for row in rows})
    return NetworkxGraph(graph, path).read(options, scratch)


def _lines(path: Path) -> Iterable[str]:
    return (line for block in line_blocks(path) for line in block.text.split("\n"))


@contextmanager
def networkx_reading(path: Path) -> Iterator[Any]:
    """Yield NetworkX, and report its failure to read `path` as bad input."""
    try:
        import networkx
    except ImportError as error:
        raise InputError(
            f"{path} is read by NetworkX. Install it: pip install 'snimpi[networkx]'."
        ) from error
    with reading(
        path, networkx.NetworkXException, SyntaxError, LookupError, TypeError, AttributeError
    ):
        yield networkx
