"""Opens a file as a `Table`, and decides whether its first row names the columns."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from snimpi.errors import InputError
from snimpi.graph.archives import part_files
from snimpi.graph.labels import NO_LABEL
from snimpi.graph.readers.tables.attribute_lists import adjacency_list, attribute_list
from snimpi.graph.readers.tables.delimited import Delimited
from snimpi.graph.readers.tables.parquet import is_parquet, open_parquet
from snimpi.graph.readers.tables.table import (
    ENOUGH_ROWS,
    CellBatch,
    Table,
    is_numbered,
    matches,
    roles_named,
)
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import report_unused
from snimpi.graph.spelling import is_integer, is_number, plain, unguarded

log = logging.getLogger("snimpi")
AnyIsNode = Callable[[list[str]], bool]
OWN_TITLES = re.compile(r"node,(.*,)?(probability_|predicted_|embedding_0|target,score$)")
NAME_OF_IDS = r"[A-Za-z_ ]+([_ -](?i:id)|Id|ID)|(?i:(user|item)(id|s)?)"
FLAGGED = {  # the roles that a flag may give to one column
    "nodes": ("id", "label", "split", "node_type"),
    "edges": ("source", "target", "weight", "edge_type"),
}


def open_edges(path: Path, options: PartitionOptions, is_node: AnyIsNode) -> Table:
    if options.format == "adjlist" or (not options.format and ".adjlist" in path.suffixes):
        return adjacency_list(path)
    return attribute_list(path) or open_table(path, options, is_node)


def with_own_columns(tables: list[Table], options: PartitionOptions) -> list[PartitionOptions]:
    """Return the settings for each of several tables, less the columns that only others have."""

    def own(table: Table, name: str) -> Any:
        if table.has(given := getattr(options, name)):
            return str(given)
        kept = (c for c in given.split(",") if table.has(c) or not any(t.has(c) for t in tables))
        # A table without the named labels or features has none, and its other roles are guessed.
        return ",".join(kept) or ("" if name in ("label_column", "feature_columns") else None)

    told = [name for name in options.given() if name.endswith(("_column", "_columns"))]
    return [replace(options, **{name: own(table, name) for name in told}) for table in tables]


def open_table(path: Path, options: PartitionOptions, is_node: AnyIsNode | None = None) -> Table:
    """Open a table of nodes, or one of edges if `is_node` helps to tell its header from an edge."""
    kind = "edges" if is_node else "nodes"
    if not (files := part_files(path)):
        raise InputError(f"{path} holds no numbered parts of one table. Give the table's file.")
    if is_parquet(files[0]):
        return open_parquet(path, files)
    folders = {name for file in files for name in file.relative_to(path).parts[:-1]}
    keys = {name.partition("=")[0] for name in folders if "=" in name}
    report_unused(path, [f"`{key}` (only Parquet's folders are columns)" for key in keys])
    given = (getattr(options, f"{role}_column") for role in FLAGGED[kind])
    asked_for = {plain(name) for name in given if name and not is_number(name)} - {""}

    def is_header(row: list[str]) -> bool:
        roles = roles_named(row)
        has_id = kind == "nodes" and "id" in roles and not is_number(row[0])
        has_ends = {"source", "target"} <= roles or (kind == "edges" and "edge type" in roles)
        return has_id or has_ends or bool(asked_for & {*map(plain, row)})

    text = Delimited(files, is_header, options)
    names, first = _commented_names(text), text.sample[0]
    if not names:
        if options.header:
            has_header: bool | None = options.header in ("both", kind)
        elif not (has_header := is_header(first) or text.parts_start_alike()):
            has_header = _edges_have_header(text, is_node) if is_node else _nodes_have_header(text)
        if has_header is None:
            raise InputError(
                f"{text.path}, line {text.tops[text.path][0]}: {', '.join(first[:4])} could be "
                "column names or data.\nSay which tables have a header: "
                "--header both|edges|nodes|none."
            )
        names = text.take_header() if has_header else []
    read = partial(_unguarded, text) if OWN_TITLES.match(",".join(names)) else text.batches
    return Table(path, names, read, text.width, text.separator, text.opening)


def _unguarded(text: Delimited) -> Iterator[CellBatch]:
    """Read a CSV that snimpi wrote, without the apostrophes that keep formulas from running."""

    def restored(cells: Any) -> Any:
        if not matches(cells, "^'").any():
            return cells
        return pa.array(map(unguarded, cells.to_pylist()), pa.string())

    return (batch._replace(columns=[*map(restored, batch.columns)]) for batch in text.batches())


def _commented_names(text: Delimited) -> list[str]:
    """Return the names in a header such as `# source target` or `#citing,cited`, if any."""
    comment = text.last_comment()
    names = text.cells(comment.lstrip("#% "))
    if not comment or len(names) != text.width or text.is_header(text.sample[0]):
        return []
    words = re.match(r"[#%]\w", comment) and text.numeric_ids and not any(map(is_number, names))
    words = words and is_number(text.sample[0][0])
    return names if words or text.is_header(names) or "label" in map(plain, names) else []


def _first_and_rest(text: Delimited) -> tuple[list[str], list[list[str]]]:
    first, *rest = text.sample
    return first, [row for row in rest if row != first] or rest  # a header may come again


def _numbers_the_columns(first: list[str], rest: list[list[str]]) -> bool:
    """Whether the row is pandas's header `0,1,2`, as a column with no other integer shows."""
    columns = zip(*rest, strict=True)
    return is_numbered(first) and any(not any(map(is_integer, column)) for column in columns)


def _nodes_have_header(text: Delimited) -> bool | None:
    first, rest = _first_and_rest(text)
    numeric = [c for c in range(text.width) if any(is_number(row[c]) for row in rest)]
    words = {c for c in numeric if not is_number(first[c]) and first[c].lower() not in NO_LABEL}
    if words - {0} or first[0] == "" or _numbers_the_columns(first, rest):
        return True
    recurs = any(first[c] == row[c] for row in rest for c in range(1, text.width))
    return False if recurs or len(numeric) > len(words) else None


def _edges_have_header(text: Delimited, any_is_node: AnyIsNode) -> bool | None:
    first, rest = _first_and_rest(text)
    numeric = [c for c in range(text.width) if rest and all(is_number(row[c]) for row in rest)]
    if (first[0] == "" and text.width > 2) or _numbers_the_columns(first, rest):
        return True
    if is_numbered(first) and text.separator != " ":
        if not _starts_with_edge(text.sample):
            return None
        cure = "If it is pandas's header, give --header edges or both."
        log.warning("%s: read its first row as the edge 0 to 1. %s", text.path, cure)
    if any(map(is_number, first[:2])) or any_is_node(first[:2]):
        return False
    if numeric:
        return not any(is_number(first[c]) for c in numeric)
    paths = all("/" in row[0] for row in text.sample)  # as knowledge graphs' ids often are
    if paths or any({*first[:2]} & {*row[:2]} for row in rest):
        return False
    named = all(re.fullmatch(NAME_OF_IDS, cell) for cell in first[:2])
    return True if named or "id" in roles_named(first) else None


def _starts_with_edge(rows: list[list[str]]) -> bool:
    """Whether `0,1` is plausible as an edge: the next edges go on from it, or all are in order."""
    edges = [{*row[:2]} for row in rows[:5]]
    linked = all(edge & set().union(*edges[:at]) for at, edge in enumerate(edges) if at)
    columns = ([(len(row[end]), row[end]) for row in rows] for end in (0, 1))
    return len(rows) <= ENOUGH_ROWS or linked or any(cells == sorted(cells) for cells in columns)
