"""Checks that a table of edges means what it seems to. Each stops with the flag that settles it."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables.table import ENOUGH_ROWS, Table
from snimpi.graph.spelling import (
    TOTAL,
    all_integers,
    as_integer,
    counts_up,
    is_number,
    plain,
    words_of,
)

MOST_PLAIN_CELLS = 4  # in a line of edges: both ends, a weight and a time
COUNTS = ("vertices", "nodes", "edges", "arcs", "links", "total", "sum")
HALF_AN_ID = r"[(\[{][^)\]}]*,?|[^(\[{]*[)\]}]"  # of one such as (0, 1)
# Words that say nothing about what a column's ids stand for.
FILLERS = frozenset(
    "id ids idx index key no num number code name uuid node vertex entity col column".split()  # noqa: SIM905
)
# Words for the part that a node plays in an edge. Any kind of node may play such a part.
ROLES = frozenset(
    """source src from start origin orig target tgt trg dst dest destination to end sink
    head tail subject object left right first second one two in out row prev previous next
    parent child ancestor descendant predecessor successor sender receiver recipient
    friend neighbor neighbour contact partner peer ego alter other follower followee follows
    manager boss supervisor advisor spouse coauthor collaborator interactor regulator
    following followed citing cited reference ref cites citation
    winner loser home away buyer seller lender borrower
    departure arrival pre post bait prey predator""".split()  # noqa: SIM905
)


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


def check_one_id_space(table: Table, ends: list[int], shared: object) -> None:
    """Refuse to merge user 1 with item 1. `shared` is an id that occurs at both ends."""
    names = [table.untyped_names[end] for end in ends]
    first, second = map(_kind, names)
    # A word that occurs at both ends, such as a person's name, is most likely one node.
    coded = is_number(str(shared)) or all(name.lower().endswith("id") for name in names)
    if coded and first and second and first != second:
        raise InputError(
            f"{table.path}: {' and '.join(map(table.title, ends))} name two kinds of node, but "
            f"both hold the id {shared}, which would become one node.\nGive each kind its own ids, "
            f"such as u{shared} and i{shared}. If equal ids are one node, give --same-ids."
        )


def _kind(name: str) -> str:
    """Return the stem of the name's last noun, so that `payer` and `payee` are of one kind."""
    words = (re.sub("(?<=..)id$", "", word) for word in words_of(name))
    nouns = [word for word in words if word[1:] and word not in FILLERS | ROLES]
    if nouns[1:]:  # as in `paper_citing`
        nouns = [word for word in nouns if not word.endswith(("ing", "ed"))]
    return re.sub("(?<=...)(er|ee|or|ing|ed|s)$", "", nouns[-1]) if nouns else ""
