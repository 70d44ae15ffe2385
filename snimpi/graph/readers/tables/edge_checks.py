"""Checks that a table of edges means what it seems to. Each stops with the flag that settles it."""

import logging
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

log = logging.getLogger("snimpi")
MOST_PLAIN_CELLS = 4  # in a line of edges: both ends, a weight and a time
COUNTS = ("vertices", "nodes", "edges", "arcs", "links", "total", "sum")
NAME_THE_ENDS = "If each line is one edge, give --source-column and --target-column."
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
    shaped = not table.names and len(table.sample) == 2 and table.width > MOST_PLAIN_CELLS
    return shaped and all(map(all_integers, table.sample))


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second)


def _follows(first: list[str], second: list[str]) -> bool:
    """Whether two columns always differ by the same step, as along a path or round a ring."""
    if not all_integers(first + second):
        return False
    steps = [int(as_integer(b)) - int(as_integer(a)) for a, b in zip(first, second, strict=True)]
    return len(set(steps)) <= 2 and 0 not in steps  # the second step closes the ring


def holds_triples(table: Table, columns: list[list[str]]) -> bool:
    """Whether the rows are `head relation tail`. Stop if they may be, but it is not plain."""
    heads, middles, tails = (set(column) for column in columns[:3])
    named = table.is_text(1) and middles.isdisjoint(heads | tails)
    if all_integers(tails):  # a count or a rating may equal an id by chance
        clear = len(middles) < len(tails) and _overlap(heads, tails) > 0.1
    else:  # between blanks, further cells may be the rest of an id
        clear = bool(heads & tails) and not (
            table.text and table.text.separator == " " and columns[3:]
        )
    if named and clear:
        cure = "If that is wrong, give --source-column and --target-column."
        log.warning("%s: read each row as head, relation and tail. %s", table.path, cure)
        return True
    alike = table.is_text(0) == table.is_text(2) and all_integers(heads) == all_integers(tails)
    few = 2 * len(middles) <= len(tails)
    linked = _overlap(heads, tails) > max(0.1, 2 * _overlap(heads, middles))
    if alike and few and (named or (linked and len(columns[0]) >= ENOUGH_ROWS)):
        raise InputError(
            f"{table.path}: column 2 may hold relations, between a head and a tail.\n"
            "If so, give --source-column 1 --edge-type-column 2 --target-column 3. "
            "If not, give --source-column 1 --target-column 2."
        )
    return False


def check_plain_ends(table: Table, extras: list[int], columns: list[list[str]]) -> None:
    """Refuse lines without a header whose `extras` suggest that the ends are not cells 1 and 2.

    `columns` holds the first few thousand cells of each column.
    """
    senders, receivers, third, *_ = ({as_integer(cell) for cell in each} for each in columns)
    for cell in columns[0] + columns[1]:
        if re.fullmatch(r"[(\[{][^)\]}]*,?|[^(\[{]*[)\]}]", cell):  # half of an id such as (0, 1)
            raise InputError(
                f"{table.path}: {cell!r} looks like an id that was cut in two.\n"
                f"Separate the ids by tabs. {NAME_THE_ENDS}"
            )
    ends, rows, width = senders | receivers, len(columns[0]), table.width
    numeric = all(is_number(cell) for column in columns for cell in column)
    if numeric and width > MOST_PLAIN_CELLS:
        matrix = rows <= width + 1 or len(ends) < 3 or not all_integers(ends)
    else:
        diagonal = {as_integer(column[at]) for at, column in enumerate(columns[:rows])}
        binary = rows - width in (0, 1) and (ends | third) <= {"0", "1"}
        matrix = numeric and ((rows == width and diagonal == {"0"}) or binary)
    if matrix:
        raise InputError(
            f"{table.path} looks like a matrix of {width:,} columns, not a list of edges.\n"
            f"Save it with scipy.sparse.save_npz. {NAME_THE_ENDS}"
        )
    if (
        2 in extras
        and rows > 3
        and len(senders) == rows
        and len(third) > 1
        and all_integers(senders)
    ):
        alike = all_integers(third) if all_integers(receivers) else not any(map(is_number, third))
        counter = counts_up(columns[0]) and _overlap(senders, receivers) < 0.75
        ring = alike and _follows(*columns[:2]) and not _follows(*columns[1:3])
        if alike and not ring and (counter or _overlap(receivers, third) >= 0.5):
            raise InputError(
                f"{table.path}: column 1 may count the rows, or each line list a node's "
                "neighbours.\nGive --source-column 2 --target-column 3, or --format adjlist, or "
                "--source-column 1 --target-column 2."
            )
    words = {cell for column in extras for cell in columns[column] if not is_number(cell)} - {""}
    blanks = table.text is not None and table.text.separator == " "
    if words & ends or (blanks and words and not all_integers(ends) and not senders & receivers):
        raise InputError(
            f"{table.path}: a line has {width} cells, and which are the ids is unclear.\n"
            + "Separate ids that hold blanks by tabs. " * blanks
            + NAME_THE_ENDS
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
    if edges > ENOUGH_ROWS and table.sample[0] in counts:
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
