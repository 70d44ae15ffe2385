"""Checks that a table of edges means what it seems to. Each stops with the flag that settles it."""

import logging
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables.table import ENOUGH_ROWS, Table
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spelling import (
    TOTAL,
    all_integers,
    as_integer,
    counts_up,
    is_number,
    plain,
)

log = logging.getLogger("snimpi")
MOST_PLAIN_CELLS = 4  # in a line of edges: both ends, a weight and a time
COUNTS = ("vertices", "nodes", "edges", "arcs", "links", "total", "sum")
HALF_AN_ID = r"[(\[{][^)\]}]*,?|[^(\[{]*[)\]}]"  # of one such as (0, 1)


def is_edge_index(table: Table) -> bool:
    """Whether the table is a 2 × E array, as `numpy.savetxt` writes PyG's edges."""
    shaped = not table.names and len(table.sample[0]) == 2 and table.width > MOST_PLAIN_CELLS
    return shaped and all(map(all_integers, table.sample))


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second)


def _follows(first: list[str], second: list[str]) -> bool:
    """Whether two columns always differ by the same step, as along a path or round a ring."""
    if not all_integers(first + second):
        return False
    steps = [int(as_integer(b)) - int(as_integer(a)) for a, b in zip(first, second, strict=True)]
    return len(set(steps)) <= 2 and 0 not in steps  # the second step closes the ring


def check_plain_ends(table: Table, extras: list[int], columns: list[list[str]]) -> None:
    """Refuse lines without a header whose `extras` suggest that the ends are not cells 1 and 2.

    `columns` holds the first few thousand cells of each column.
    """
    senders, receivers = ({*map(as_integer, each)} for each in columns[:2])
    ends = senders | receivers
    words = {cell for column in extras for cell in columns[column] if not is_number(cell)} - {""}
    spaced = table.separator == " " and words and not all_integers(ends) and not senders & receivers
    cut_in_two = spaced or any(re.fullmatch(HALF_AN_ID, cell) for cell in ends)
    third_is_id = 2 in extras and (_are_triples(table, columns) or _start_with_counter(columns))
    if cut_in_two or words & ends or third_is_id or _is_matrix(columns, ends):
        raise InputError(
            f"{table.path} has {table.width:,} columns and no header, and which of them hold an "
            "edge's ends is unclear.\nGive --source-column and --target-column, with "
            "--edge-type-column for a column of relations; or give --format adjlist.\nSeparate ids "
            "that hold blanks by tabs, and save a matrix with scipy.sparse.save_npz."
        )


def warn_of_ratings(table: Table, options: PartitionOptions) -> None:
    """Warn of lines such as MovieLens's: a user, an item, 1 to 5 stars and a time."""
    stars = table.width == 4 and all(re.fullmatch(r"[0-5](\.[05])?", c) for c in table.sample[2])
    if stars and not (options.source_type or options.same_ids or table.opening.startswith("%")):
        cure = "If they are users and items, give --source-type user --target-type item."
        log.warning("%s: equal ids in its first two columns are one node. %s", table.path, cure)


def are_surely_triples(table: Table, columns: list[list[str]]) -> bool:
    """Whether each row has a word between two ids, and some ids occur on both sides of it."""
    if not (table.is_text(1) and all(map(table.is_empty, range(3, table.width)))):
        return False
    heads, middles, tails = map(set, columns[:3])
    linked = middles.isdisjoint(heads | tails) and _overlap(heads, tails) > 0.02
    return linked and _are_triples(table, columns)


def _are_triples(table: Table, columns: list[list[str]]) -> bool:
    """Whether the rows may be `head relation tail`."""
    heads, middles, tails = map(set, columns[:3])
    named, shared = table.is_text(1) and middles.isdisjoint(heads | tails), _overlap(heads, tails)
    if named and len(middles) < len(tails) and shared > 0.1:
        return True
    alike = table.is_text(0) == table.is_text(2) and all_integers(heads) == all_integers(tails)
    linked = shared > max(0.1, 2 * _overlap(heads, middles)) and len(columns[0]) >= ENOUGH_ROWS
    return alike and 2 * len(middles) <= len(tails) and (named or linked)


def _start_with_counter(columns: list[list[str]]) -> bool:
    """Whether column 1 may count the rows, or each line list a node's neighbours."""
    first, second, third = ({*map(as_integer, each)} for each in columns[:3])
    unique = len(first) == len(columns[0]) > 3 and all_integers(first)
    alike = all_integers(third) if all_integers(second) else not any(map(is_number, third))
    counter = counts_up(columns[0]) and _overlap(first, second) < 0.75
    ring = _follows(*columns[:2]) and not _follows(*columns[1:3])
    linked = counter or _overlap(second, third) >= 0.5
    return unique and alike and len(third) > 1 and linked and not ring


def _is_matrix(columns: list[list[str]], ends: set[str]) -> bool:
    rows, width = len(columns[0]), len(columns)
    if not all(is_number(cell) for column in columns for cell in column):
        return False
    if width > MOST_PLAIN_CELLS:
        return rows <= width + 1 or len(ends) < 3 or not all_integers(ends)
    hollow = rows == width and {as_integer(each[at]) for at, each in enumerate(columns)} == {"0"}
    return hollow or (
        rows - width in (0, 1) and {*ends, *map(as_integer, columns[2])} <= {"0", "1"}
    )


def check_no_stray_rows(
    table: Table, ids: NDArray[Any], sends: NDArray[Any], receives: NDArray[Any], last: str
) -> None:
    """Refuse a comment, a total or a second header that was read as an edge.

    `ids` holds all the ids as text. The masks tell which of them start and end an edge, and
    `last` is the id that starts the last row.
    """
    words = np.array([not is_number(name) for name in ids])
    marked = np.array([name[0] in "#%" for name in ids])
    among_numbers = 2 * words.sum() <= len(ids)
    # A header has a word at each end, and neither occurs at the other.
    header = (words & receives).any() and not (words & sends & receives).any()
    hashtags = table.names or (marked & receives).any() or marked.sum() == sends.sum()
    for word in ids[words & ~receives]:
        odd = header or not word[0].isalnum() or plain(word) in COUNTS
        total = word == last and re.match(TOTAL, word)
        if total or (among_numbers and odd) or (word[0] in "#%" and not hashtags):
            raise InputError(
                f"{table.path}: a line starts with {word!r}, which may be no id.\n"
                "Remove it, or give --comments to skip lines that start with # or %, or "
                "--no-comments to read each line as an edge."
            )


def check_first_row_is_no_count(table: Table, nodes: int, edges: int) -> None:
    """Refuse a first line with the numbers of nodes and edges, which many tools write."""
    counts = [[str(nodes - new), str(edges - 1)] for new in range(3)]  # it may add ids of its own
    if edges > ENOUGH_ROWS and [cells[0] for cells in table.sample] in counts:
        raise InputError(
            f"{table.path}: its first line may be the numbers of nodes and edges.\n"
            "Give --header edges to skip it, or --header none to read it as an edge."
        )
