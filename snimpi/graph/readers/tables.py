"""The user's own edge table or a SNAP edge list, with or without a table of nodes."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snimpi.errors import InputError
from snimpi.graph.arrays import open_npy
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.columns import Table, listing
from snimpi.graph.readers.delimited import is_number
from snimpi.graph.readers.node_ids import INTEGER, NodeIndex, distinct, read_ids
from snimpi.graph.readers.node_table import NodeTable
from snimpi.graph.readers.numbers import Numbers
from snimpi.graph.readers.text import line_blocks
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Edges, Source
from snimpi.graph.spool import Spool
from snimpi.options import flag

log = logging.getLogger("snimpi")


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    if options.nodes:
        nodes = NodeTable(Path(options.nodes), options, scratch)
        edges = EdgeTable(path, options, nodes.index)
        return Source(
            name=f"{path} with {options.nodes}",
            nodes=len(nodes.index.names),
            edges=edges.between(nodes.index, edges.runs(), options.nodes),
            features=nodes.features,
            feature_names=nodes.feature_names,
            labels=nodes.labels,
            split=nodes.split,
            node_names=nodes.index.names,
        )
    for name in ("id_column", "label_column", "feature_columns", "split_column"):
        if getattr(options, name):
            raise InputError(f"{flag(name)} describes the table of nodes. Give that with --nodes.")
    if options.features:  # the ids are its row numbers
        count = (*open_npy(Path(options.features)).shape, 0)[0]
        check_node_count(options.features, count)
        index = NodeIndex(pa.array(np.arange(count)))
        edges = EdgeTable(path, options, index)
        known = f"{options.features}, whose rows are nodes 0 to {count - 1}"
        return Source(name=str(path), nodes=count, edges=edges.between(index, edges.runs(), known))
    return _from_edges_alone(EdgeTable(path, options, None), scratch)


def _from_edges_alone(edges: "EdgeTable", scratch: Path) -> Source:
    path, spool = edges.table.path, Spool(scratch)
    for run in edges.runs():
        spool.put(run)
    index = NodeIndex(distinct(end for ends, _, _ in spool.read() for end in ends))
    if index.by_text is not None and any(map(is_number, index.names)):
        odd = next(name for name in index.names if not re.match(INTEGER, name))
        log.warning("%s: some ids are integers, but %r is not, so all are read as text.", path, odd)
    return Source(
        name=str(path),
        nodes=len(index.names),
        edges=edges.between(index, spool.drain(), "the table"),
        node_names=index.names,
    )


class EdgeTable:
    def __init__(self, path: Path, options: PartitionOptions, index: NodeIndex | None) -> None:
        self.table, self.options = Table(path), options
        if self.table.width < 2:
            raise InputError(
                f"{path} has one column, but an edge needs two ids.\n"
                "Separate them by a comma, a semicolon, a tab or blanks."
            )
        wanted = [options.source_column, options.target_column, options.weight_column]
        self.table.settle_header(options.has_header("edges"), wanted, lambda: self._guess(index))
        self.weight = self._weight_column()
        self.ends = self._end_columns()
        weights = [] if self.weight is None else [self.weight]
        unused = [c for c in range(self.table.width) if c not in (*self.ends, *weights)]
        roles = {"from": self.ends[:1], "to": self.ends[1:], "weight": weights, "unused": unused}
        said = (f"{role}: {listing(self.table, columns)}" for role, columns in roles.items())
        log.info("%s: %s.", path, "; ".join(said))

    def _guess(self, index: NodeIndex | None) -> bool | None:
        """Whether the first row is a header, if its cells or the ids elsewhere show it."""
        first, *rest = self.table.sample
        numeric = [
            c for c in range(self.table.width) if rest and all(is_number(r[c]) for r in rest)
        ]
        if first[0] == "" and len(first) > 2:
            return True
        if any(map(is_number, first[:2])):
            return False
        if index is not None and (index.find(pa.array(first[:2])) >= 0).any():
            return False
        if numeric and not any(is_number(first[c]) for c in numeric):
            return True
        return False if numeric or any(set(first[:2]) & set(row[:2]) for row in rest) else None

    def _weight_column(self) -> int | None:
        table, options = self.table, self.options
        if options.weighted is False:
            return None
        column = table.one(options.weight_column, "weight")
        if column is None and options.weighted:
            if table.width != 3:
                raise InputError(f"{table.path}: name the weights' column with --weight-column.")
            return 2
        return column

    def _end_columns(self) -> list[int]:
        table, options = self.table, self.options
        source = table.one(options.source_column, "source")
        target = table.one(options.target_column, "target")
        named = source, target
        taken = (*named, self.weight, table.by_role("weight"), table.by_role("row number"))
        free = [c for c in range(table.width) if c not in taken and not table.is_empty(c)]
        needed = named.count(None)
        # Without a header the ends come first; with one, any column may hold them.
        unclear = table.names and len(free) > needed > 0
        if unclear or len(free) < needed or (source == target and not needed):
            raise InputError(
                f"{table.path}: which two of {listing(table, list(range(table.width)))} hold an "
                "edge's ends?\nGive --source-column and --target-column."
            )
        return [free.pop(0) if column is None else column for column in named]

    def runs(self) -> Iterator[tuple[list[Any], Any, Any]]:
        """Both ends' ids, the weights and the lines."""
        table, found = self.table, 0
        numbers = (
            None if self.weight is None else Numbers(table, [self.weight], self.options.decimal)
        )
        for batch in table.batches():
            ends = [read_ids(table, batch, column) for column in self.ends]
            weights = numbers.read(batch) if numbers else None
            if weights is not None and ((weights < 0).any() or weights.shape[1] > 1):
                fault = "but a weight is one number, not below 0. Correct it, or use --no-weighted."
                raise table.refuse(batch, (weights[:, 0] < 0).argmax(), self.weight or 0, fault)
            found += len(batch.places)
            yield ends, None if weights is None else weights[:, 0], batch.places
        self._check_declared(found)

    def _check_declared(self, found: int) -> None:
        """SNAP's comment gives the only sign that a plain edge list was cut short."""
        head = next(line_blocks(self.table.path)).text[:4096] if self.table.text else ""
        declared = re.search(r"(?m)^# *Nodes: *[0-9]+\s+Edges: *([0-9]{1,18})", head)
        if declared and found < int(declared[1]):
            raise InputError(
                f"{self.table.path} holds {found:,} edges, but its comment declares "
                f"{int(declared[1]):,}.\nCopy it again or, if it is whole, remove that comment."
            )

    def between(self, index: NodeIndex, runs: Iterator[Any], known: str) -> Iterator[Edges]:
        unknown, first = 0, ""
        for ends, weights, places in runs:
            senders, receivers = map(index.find, ends)
            keep = (senders >= 0) & (receivers >= 0)
            if not first and not keep.all():
                row = int(keep.argmin())
                name = ends[int(senders[row] >= 0)][row].as_py()
                first = f"{name!r} in {'line' if self.table.text else 'row'} {places[row]}"
            unknown += len(keep) - int(keep.sum())
            yield Edges(senders[keep], receivers[keep], None if weights is None else weights[keep])
        count = f"{unknown:,} edges name" if unknown != 1 else "1 edge names"
        fact = f"{self.table.path}: {count} a node that is not in {known}; the first is {first}."
        if unknown and not self.options.drop_unknown:
            raise InputError(f"{fact}\nAdd the nodes, or drop such edges with --drop-unknown.")
        if unknown:
            log.info("%s Dropped them.", fact)
