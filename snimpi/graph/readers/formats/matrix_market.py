"""Matrix Market: entry (i, j) is an edge from node i to node j. Nodes are named from 1.

`scipy.io.mmread` is not used. It crashes the process on a last line that ends in a blank, reads
the weight `1,5` as 1, accepts a symmetric array that is cut short, and holds the matrix in memory.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.named import nonzero_edges
from snimpi.graph.readers.text import (
    Lines,
    header_and_body,
    line_blocks,
    number_blocks,
    unexpected,
    whole_numbers,
)
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source
from snimpi.graph.spool import numbered

VALUES = {"pattern": 0, "integer": 1, "real": 1, "double": 1, "complex": 2}  # after the indices
SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    number, header, body = header_and_body(path)
    dense, values, symmetry = _banner(path)
    sizes = whole_numbers(header)
    if len(sizes) != 3 - dense:
        raise unexpected(path, number, header, "the numbers of rows, columns and entries")
    if (nodes := sizes[0]) != sizes[1]:
        raise InputError(f"{path} is {nodes:,} × {sizes[1]:,}. Give a square adjacency matrix.")
    check_node_count(path, nodes)
    if dense:
        entries = _dense_entries(path, body, nodes, values, symmetry)
    else:
        entries = _listed_entries(path, body, nodes, values, sizes[2])
    valued = ((*ends, _valued(each)) for *ends, each in entries)
    return Source(
        name=str(path),
        nodes=nodes,
        edges=nonzero_edges(valued, path, weighted=options.weighted and values == 1),
        symmetric=symmetry != "general",
        first_id=1,
    )


def _banner(path: Path) -> tuple[bool, int, str]:
    line = next(line_blocks(path)).text.lstrip().partition("\n")[0]
    match line.lower().lstrip("%").split():
        case ["matrixmarket", "matrix", "coordinate" | "array" as layout, field, symmetry]:
            if field in VALUES and symmetry in SYMMETRIES:
                return layout == "array", VALUES[field], symmetry
    raise unexpected(path, 1, line, "`%%MatrixMarket matrix coordinate FIELD SYMMETRY`")


def _valued(values: NDArray[Any]) -> NDArray[Any]:
    """Give each entry one value, although a pattern has none and a complex matrix two."""
    if not values.shape[1]:
        return np.ones(len(values), bool)
    return values[:, 0] if values.shape[1] == 1 else np.asarray(np.abs(values).max(axis=1))


def _listed_entries(
    path: Path, body: Iterator[Lines], nodes: int, values: int, promised: int
) -> Iterator[tuple[Any, ...]]:
    def valid(entries: NDArray[Any]) -> Any:
        return ((entries["ends"] >= 1) & (entries["ends"] <= nodes)).all()

    record = [("ends", np.int64, (2,)), *[("values", np.float64, (values,))][:values]]
    expected = f"indices from 1 to {nodes}" + ", and a value" * values
    for entries in number_blocks(path, body, record, expected, promised, valid):
        ends = entries["ends"]
        yield ends[:, 0] - 1, ends[:, 1] - 1, entries["values"] if values else ends[:, :0]


def _dense_entries(
    path: Path, body: Iterator[Lines], nodes: int, values: int, symmetry: str
) -> Iterator[tuple[Any, ...]]:
    """Yield a dense matrix's entries, by column. A symmetric one stores only its lower triangle."""
    tops = np.arange(nodes) * (symmetry != "general") + (symmetry == "skew-symmetric")
    starts, record = np.append(0, np.cumsum(nodes - tops)), (np.float64, (max(values, 1),))
    for rows, entries in numbered(number_blocks(path, body, record, "a value", int(starts[-1]))):
        places = np.arange(rows.start, rows.stop)
        columns = np.searchsorted(starts, places, "right") - 1
        yield places - starts[columns] + tops[columns], columns, entries
