"""A graph from a table of edges, with or without a table of nodes."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snimpi.errors import InputError, NotInSourceError
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.feature_files import is_keyed, load_keyed, open_matrix
from snimpi.graph.readers.tables.attribute_lists import attribute_list
from snimpi.graph.readers.tables.edge_table import EdgeRows, EdgeTable
from snimpi.graph.readers.tables.node_ids import NodeIndex, as_ids, distinct, whole_floats
from snimpi.graph.readers.tables.node_table import NodeTable
from snimpi.graph.readers.tables.opening import AnyIsNode, open_table
from snimpi.graph.readers.tables.table import Table
from snimpi.graph.readers.text import line_blocks
from snimpi.graph.settings import OF_NODES, PartitionOptions
from snimpi.graph.source import Edges, Source
from snimpi.graph.spelling import is_integer, is_number
from snimpi.graph.spool import Spool
from snimpi.options import flag

log = logging.getLogger("snimpi")


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    def edges(any_is_node: AnyIsNode) -> Table:
        return attribute_list(path) or open_table(path, options, any_is_node)

    return from_tables(edges, None, options, scratch)


def read_konect(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    source = read(path, options, scratch)
    source.symmetric = bool(re.match(r"% *(sym|bip)\b", next(line_blocks(path)).text))
    return source


def from_tables(
    edge_table: Callable[[AnyIsNode], Table],
    node_table: Table | None,
    options: PartitionOptions,
    scratch: Path,
) -> Source:
    """Read the graph. `node_table` stands in for --nodes.

    `edge_table` opens the edges, given a test of ids that helps it to tell a header from an edge.
    """
    if options.nodes:
        node_table = open_table(Path(options.nodes), options)
    if node_table:
        nodes = NodeTable(node_table, options)
        edges = EdgeTable(edge_table(nodes.holds_any), options)
        source = nodes.read(edges.first_ids, scratch)
        if options.nodes:
            source.name = f"{edges.table.path} with {options.nodes}"
        source.edges = _between(nodes.index, edges, edges.runs(), str(node_table.path), nodes)
        return source
    for name in OF_NODES:
        if getattr(options, name):
            raise NotInSourceError(
                f"{flag(name)} describes the table of nodes. Give that with --nodes.", name
            )
    if not options.features:
        return _from_edges_alone(EdgeTable(edge_table(lambda ids: False), options), scratch)
    if is_keyed(path := Path(options.features)):
        index, known = NodeIndex(distinct([as_ids(pa.array(load_keyed(path).keys()))])), str(path)
    else:
        check_node_count(path, count := (*open_matrix(path).shape, 0)[0])
        index = NodeIndex(pa.array(np.arange(count)))
        known = f"{path}, whose rows are nodes 0 to {count - 1}"
    edges = EdgeTable(edge_table(lambda ids: bool(index.find(pa.array(ids)).max() >= 0)), options)
    return Source(
        name=str(edges.table.path),
        nodes=len(index.names),
        edges=_between(index, edges, edges.runs(), known),
        node_names=index.names if is_keyed(path) else None,
    )


def _from_edges_alone(edges: EdgeTable, scratch: Path) -> Source:
    table, spool = edges.table, Spool(scratch)
    ids = distinct(end for run in spool.keeping(edges.runs()) for end in run.ends)
    if (integers := whole_floats(ids)) is not None:
        ids = distinct([integers])
    index = NodeIndex(ids)
    if index.by_text is not None:
        for name in index.names:
            composed = unicodedata.normalize("NFC", name)
            if composed != name and composed in index.by_text:
                raise InputError(
                    f"{table.path}: the ids {name!a} and {composed!a} are one word, with its "
                    "accents encoded in two ways.\nSpell both alike, or list both in --nodes."
                )
        odd = next((name for name in index.names if not is_integer(name)), None)
        if odd and any(map(is_number, index.names)):
            log.warning(
                "%s: some ids are numbers, but %r is no integer, so all are read as text.",
                table.path,
                odd,
            )
    return Source(
        name=str(table.path),
        nodes=len(index.names),
        edges=_between(index, edges, spool.drain(), "the table"),
        node_names=index.names,
    )


def _between(
    index: NodeIndex,
    edges: EdgeTable,
    runs: Iterator[EdgeRows],
    known: str,
    nodes: NodeTable | None = None,
) -> Iterator[Edges]:
    """Yield the edges between the nodes of `index`, which messages call `known`."""
    table, listed, unknown, first = edges.table, 0, 0, ""
    sends, receives = np.zeros((2, len(index.names)), bool)
    for ends, values, places, file in runs:
        senders, receivers = map(index.find, ends)
        keep: Any = (senders >= 0) & (receivers >= 0)
        if not first and not keep.all():
            row = int(keep.argmin())
            name = ends[int(senders[row] >= 0)][row].as_py()
            first = f"{name!r} in {'line' if table.separator else 'row'} {places[row]}"
            first += f" of {file}" * (file != table.path)
        listed, unknown = listed + len(keep), unknown + len(keep) - int(keep.sum())
        run = Edges(senders, receivers, *values).where(keep)
        sends[run.senders] = receives[run.receivers] = True
        yield run
    edges.check_ids(index.names, sends, receives)
    if nodes and unknown < listed:
        nodes.check_no_total(sends | receives)
    if not unknown:
        return
    count = f"{unknown:,} edges name" if unknown != 1 else "1 edge names"
    fact = f"{table.path}: {count} a node that is not in {known}; the first is {first}."
    if edges.options.drop_unknown and unknown < listed:
        log.warning("%s Dropped them.", fact)
        return
    cure = "Check how the ids are spelt, and their columns: --id-column, --source-column and "
    droppable = " Or add the nodes, or drop such edges with --drop-unknown." * (unknown < listed)
    raise InputError(f"{fact}\n{cure}--target-column.{droppable}")
