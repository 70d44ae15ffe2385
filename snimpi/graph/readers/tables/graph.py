"""A graph from tables of edges, with or without tables of nodes."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snimpi.errors import InputError, NotInSourceError
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.feature_files import is_keyed, load_keyed, open_matrix
from snimpi.graph.readers.joined import joined, padded
from snimpi.graph.readers.tables.edge_table import EdgeRows, EdgeTable
from snimpi.graph.readers.tables.node_ids import NodeIndex, as_ids, distinct, whole_floats
from snimpi.graph.readers.tables.node_table import NodeTable
from snimpi.graph.readers.tables.node_types import (
    UNTYPED,
    file_stem,
    types_of_ends,
    types_of_tables,
)
from snimpi.graph.readers.tables.opening import AnyIsNode, open_edges, open_table, with_own_columns
from snimpi.graph.readers.tables.table import Table
from snimpi.graph.readers.text import line_blocks
from snimpi.graph.settings import OF_NODES, PartitionOptions
from snimpi.graph.source import Edges, Source
from snimpi.graph.spelling import is_integer, is_number
from snimpi.graph.spool import Spool
from snimpi.options import flag

log = logging.getLogger("snimpi")
Opener = Callable[[AnyIsNode], Table]  # of edges; the test of ids helps to tell a header from one


class IdSpace:
    """The nodes of one type, or of a whole graph without types."""

    def __init__(self, index: NodeIndex, known: str = "", table: NodeTable | None = None) -> None:
        """`known` is what messages call the file that lists the nodes, if one does."""
        self.index, self.known, self.table = index, known, table
        self.first = 0  # the first node's number in the whole graph
        self.linked = np.zeros(len(index.names), bool)
        self.nodes = Source(name=known, nodes=len(index.names), edges=(), node_names=index.names)


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    return read_several([path], options, scratch)


def read_several(paths: list[Path], options: PartitionOptions, scratch: Path) -> Source:
    return from_tables([partial(open_edges, p, options) for p in paths], [], options, scratch)


def read_konect(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    source = read(path, options, scratch)
    source.symmetric = bool(re.match(r"% *(sym|bip)\b", next(line_blocks(path)).text))
    return source


def from_tables(
    openers: list[Opener], node_tables: list[Table], options: PartitionOptions, scratch: Path
) -> Source:
    """Read a graph. `node_tables` stand in for --nodes where that is not given."""
    node_tables = [open_table(Path(path), options) for path in options.node_tables] or node_tables
    nodes = [*map(NodeTable, node_tables, with_own_columns(node_tables, options))]
    spaces = {} if nodes else _without_node_tables(options)

    def any_is_node(ids: list[str]) -> bool:
        found = (space.index.find(pa.array(ids)).max() >= 0 for space in spaces.values())
        return any(found) or any(each.holds_any(ids) for each in nodes)

    tables = [opener(any_is_node) for opener in openers]
    edges = [*map(EdgeTable, tables, with_own_columns(tables, options))]
    ends = types_of_ends(edges, node_tables, options)
    types = sorted({kind for pair in ends for kind in pair})
    places = {  # each type's tables of edges, and its end of them
        kind: [(at, end) for at, pair in enumerate(ends) for end in (0, 1) if pair[end] == kind]
        for kind in types
    }
    for kind, table in zip(types_of_tables(node_tables, types), nodes, strict=True):
        source = table.read(
            [id for at, end in places[kind] for id in edges[at].first_ids[end]], scratch
        )
        spaces[kind] = IdSpace(table.index, source.name, table)
        spaces[kind].nodes = source
    runs = [each.runs() for each in edges]
    if unlisted := [kind for kind in types if kind not in spaces]:
        spools = [Spool(scratch) for _ in edges]
        for spool, rows in zip(spools, runs, strict=True):
            for run in rows:
                spool.put(run)
        for kind in unlisted:
            ids = (run.ends[end] for at, end in places[kind] for run in spools[at].read())
            spaces[kind] = IdSpace(_index_of(ids, edges[places[kind][0][0]].table))
        runs = [spool.drain() for spool in spools]
    for before, kind in pairwise(types):
        spaces[kind].first = spaces[before].first + spaces[before].nodes.nodes
    name = ", ".join(str(each.table.path) for each in edges)
    name += f" with {', '.join(options.node_tables)}" if options.nodes else ""
    if types == [UNTYPED]:
        graph = replace(spaces[UNTYPED].nodes, name=name)
    else:
        by_type = {kind: spaces[kind].nodes for kind in types}
        graph = joined(name, by_type, regression=options.regression, apart=True)
    graph.edges = _all_edges(edges, runs, ends, spaces)
    return graph


def _without_node_tables(options: PartitionOptions) -> dict[str, IdSpace]:
    """Return the nodes that --features lists, if it is given."""
    for name in OF_NODES:
        if getattr(options, name):
            raise NotInSourceError(
                f"{flag(name)} describes the table of nodes. Give that with --nodes.", name
            )
    if not options.features:
        return {}
    if is_keyed(path := Path(options.features)):
        ids = distinct([as_ids(pa.array(load_keyed(path).keys()))])
        return {UNTYPED: IdSpace(NodeIndex(ids), str(path))}
    check_node_count(path, count := (*open_matrix(path).shape, 0)[0])
    known = f"{path}, whose rows are nodes 0 to {count - 1}"
    space = IdSpace(NodeIndex(pa.array(np.arange(count))), known)
    space.nodes.node_names = None
    return {UNTYPED: space}


def _index_of(runs: Iterable[Any], table: Table) -> NodeIndex:
    """Number the nodes that only the edges name."""
    ids = distinct(runs)
    check_node_count(table.path, len(ids))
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
    return index


def _all_edges(
    edges: list[EdgeTable],
    runs: list[Iterator[EdgeRows]],
    ends: list[tuple[str, str]],
    spaces: dict[str, IdSpace],
) -> Iterator[Edges]:
    """Yield the edges of all tables. With several tables or node types, a file's name is a type."""
    names = [file_stem(each.table.path) for each in edges]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two tables of edges are named {twice[0]}. Name each after its type.")
    typed = len(edges) > 1 or UNTYPED not in spaces
    weighted = any(each.weight is not None for each in edges)
    width = max(each.attribute_width() for each in edges) if edges[1:] else 0
    for table, name, rows, pair in zip(edges, names, runs, ends, strict=True):
        for run in _between(table, rows, [spaces[kind] for kind in pair], UNTYPED in spaces):
            count = len(run.senders)
            if typed and run.types is None:
                run = run._replace(types=np.full(count, name, object))
            if weighted and run.weights is None:
                run = run._replace(weights=np.ones(count))
            yield run._replace(attributes=padded(run.attributes, count, width)) if width else run
    for space in spaces.values():
        if space.table and space.linked.any():
            space.table.check_no_total(space.linked)


def _between(
    edges: EdgeTable, runs: Iterator[EdgeRows], spaces: list[IdSpace], untyped: bool
) -> Iterator[Edges]:
    """Yield one table's edges, from the nodes of the first space to those of the second."""
    table, listed, unknown, first = edges.table, 0, 0, ""
    start, end = spaces
    sends, receives = np.zeros_like(start.linked), np.zeros_like(end.linked)
    for ends, values, places, file in runs:
        senders, receivers = start.index.find(ends[0]), end.index.find(ends[1])
        keep: Any = (senders >= 0) & (receivers >= 0)
        if not first and not keep.all():
            row = int(keep.argmin())
            side = int(senders[row] >= 0)
            name, known = ends[side][row].as_py(), spaces[side].known
            first = f"{name!r} in {'line' if table.separator else 'row'} {places[row]}"
            first += f" of {file}" * (file != table.path)
        listed, unknown = listed + len(keep), unknown + len(keep) - int(keep.sum())
        run = Edges(senders, receivers, *values).where(keep)
        sends[run.senders] = receives[run.receivers] = True
        yield Edges(run.senders + start.first, run.receivers + end.first, *run[2:])
    start.linked |= sends
    end.linked |= receives
    if untyped:
        edges.check_one_id_space(start.index.names[sends & receives])
    if not (start.known and end.known):
        edges.check_ids(*_side_by_side(start, end, sends, receives))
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


def _side_by_side(start: IdSpace, end: IdSpace, sends: Any, receives: Any) -> tuple[Any, Any, Any]:
    """Return the ids that a table's edges name, and which of them start and end an edge."""
    if start is end:
        used = sends | receives
        return start.index.names[used], sends[used], receives[used]
    ids = np.concatenate([start.index.names[sends], end.index.names[receives]])
    is_source = np.arange(len(ids)) < sends.sum()
    return np.array([*map(str, ids)], object) if ids.dtype == object else ids, is_source, ~is_source
