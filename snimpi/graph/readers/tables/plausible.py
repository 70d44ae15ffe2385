"""Whether a guess about a table is plausible. A column that the user names is never doubted."""

import logging
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables.columns import Table, listing, roles_named
from snimpi.graph.readers.tables.delimited import COMMENT, flags
from snimpi.graph.spelling import as_integer, is_integer, is_number, plain, words_of
from snimpi.graph.targets import split_named

log = logging.getLogger("snimpi")
ENOUGH_ROWS = 6  # fewer may count up, or all differ, by chance
LONG_DIGITS = 8  # float32 cannot tell such integers apart
MOST_PLAIN_CELLS = 4  # in a line of edges: both ends, a weight and a time
COUNTS = ("vertices", "nodes", "edges", "arcs", "links", "total", "sum")
TOTAL = r"(?i)\W*((.+ |sub-?|grand)?totals?|sum|summe|gesamt\w*|average|avg|mean)\W*(\(.*\))?"
COUNTER = "a row counter"
NAME_THE_ENDS = "If each line is one edge, give --source-column and --target-column."


def _integers(cells: Iterable[str]) -> bool:
    return all(is_integer(as_integer(cell)) for cell in cells)


def _all_differ(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)


def _counts_up(cells: list[str]) -> bool:
    """From 0 or from 1."""
    first = int(bool(cells) and as_integer(cells[0]) == "1")
    return all(as_integer(cell) == str(count) for count, cell in enumerate(cells, first))


def is_index(table: Table, column: int) -> bool:
    """Whether the column is named like the index that pandas or R saves with a table."""
    key, cells = table.keys[column] if table.names else "none", table.first_cells(column)
    if re.fullmatch(r"index|idx|level0|row(id|no|num|number)", key):
        return _integers(cells) and _all_differ(cells)
    return bool(re.fullmatch(r"unnamed0[0-9]*|indexlevel[0-9]+", key)) or (key, column) == ("", 0)


# The table of nodes


def could_be_ids(table: Table, column: int) -> bool:
    cells = table.first_cells(column)
    if "label" in roles_named(table.keys[column : column + 1]) or not _all_differ(cells):
        return False
    return _integers(cells) or table.is_text(column)


def could_be_split(table: Table, column: int) -> bool:
    """A column named `role` or `set` may mean something else."""
    named = any(split_named(cell) for cell in table.first_cells(column))
    return named or table.keys[column] == "split" or not table.is_text(column)


def could_be_mask(table: Table, column: int) -> bool:
    cells = {as_integer(cell).lower() for cell in table.first_cells(column)}
    return "mask" in table.keys[column] or cells <= {"0", "1", "false", "true", ""}


def possible_ids(table: Table) -> list[int]:
    """The column that a name or its place suggests, then its rivals."""
    named = table.by_role("id")
    if "id" in table.fixed:
        return [table.fixed["id"]]
    rivals = [c for c in range(table.width) if c != (named or 0) and could_be_ids(table, c)]
    if named is not None:  # pandas's counter may have been named `id`
        counter = _counts_up(table.first_cells(named))
        rivals = [c for c in rivals if counter and "id" in roles_named([table.keys[c]])]
    return [named or 0, *rivals]


def fit(table: Table, columns: list[int], edge_ids: Iterable[str]) -> dict[int, float]:
    """The share of the edges' ids that each column holds."""
    wanted = pa.array({as_integer(each) for each in edge_ids}, pa.string())
    found = np.zeros((len(columns), len(wanted)), bool)
    for batch in table.batches():
        for held, column in zip(found, columns, strict=True):
            cells = table.words(batch, column)
            if pc.any(pc.match_substring_regex(cells, r"[.+][0-9]+$")).as_py():
                cells = pa.array(map(as_integer, cells.to_pylist()))
            held |= flags(pc.is_in(wanted, cells))
    return dict(zip(columns, found.sum(axis=1) / max(len(wanted), 1), strict=True))


def id_column(table: Table, edge_ids: list[str]) -> int:
    first, *rivals = columns = possible_ids(table)
    shares = fit(table, columns, edge_ids) if rivals else {first: 1}
    trusted = shares[first] > 0.5 and not is_index(table, first)
    if (best := max(shares.values())) <= 0.5 or (trusted and len(table.sample) < ENOUGH_ROWS):
        return first
    fitting = [c for c in columns if shares[c] == best]
    if trusted and not _counts_up(table.first_cells(first)):
        fitting = list(dict.fromkeys([first, *fitting]))
    # An index that comes first and is no mere counter may have been set to the ids.
    real = [
        c
        for c in fitting
        if not is_index(table, c) or (c == 0 and not _counts_up(table.first_cells(c)))
    ] or fitting
    cells = table.whole(real) if len(real) > 1 else {}
    if any(each != cells[real[0]] for each in cells.values()):
        raise InputError(
            f"{table.path}: the edges' ids could be those of {listing(table, real)}.\n"
            "Say which with --id-column."
        )
    if real[0] != first:
        taken = f"{table.title(real[0])} for the ids, not {table.title(first)}"
        log.warning("%s: took %s. If that is wrong, give --id-column.", table.path, taken)
    return real[0]


def label_doubts(table: Table, columns: list[int]) -> dict[int, str]:
    """Why some of the columns cannot be the labels."""

    def doubt(cells: list[str]) -> str | None:
        if not (filled := [cell for cell in cells if cell]):
            return "empty"
        enough = len(filled) >= ENOUGH_ROWS and len(set(filled)) > 0.9 * len(filled)
        cure = "--task regression" if all(map(is_number, filled)) else "--label-column"
        return f"differs from node to node; {cure} takes it" if enough else None

    suspects = table.whole([column for column in columns if doubt(table.first_cells(column))])
    return {c: why for c, cells in suspects.items() if (why := doubt(cells.to_pylist()))}


def target_columns(table: Table, free: list[int]) -> list[int]:
    """The column of numbers that is named like a label, if there is one."""
    named = [c for c in table.all_by_role("label") if c in free and not table.is_text(c)]
    if len(named) > 1:
        raise InputError(
            f"{table.path}: the target could be any of {listing(table, named)}.\n"
            "Name one or several with --label-column."
        )
    return named


def looks_like_classes(table: Table, column: int) -> bool:
    cells = table.first_cells(column)
    few = 1 < len(set(cells)) <= len(cells) / 2
    return len(cells) >= ENOUGH_ROWS and few and (_integers(cells) or table.is_text(column))


def feature_doubts(table: Table, columns: list[int], ids: int, *, filled: bool) -> dict[int, str]:
    """Why some of the columns are no features. With `filled`, an empty one is."""

    def doubt(column: int, cells: list[str], own_ids: list[str]) -> str | None:
        if not any(cells):
            return None if filled else "empty"
        if len(cells) < 2 or not (_integers(cells) and _all_differ(cells)):
            return None
        digits = np.median([len(as_integer(cell)) for cell in cells])
        named = table.names and words_of(table.names[column])[-1:] == ["id"]
        if named or (len(cells) > 2 and digits >= LONG_DIGITS):
            return "like an id"
        if len(cells) >= ENOUGH_ROWS and _counts_up(cells):
            return COUNTER
        return "repeats the id" if len(cells) >= ENOUGH_ROWS and cells == own_ids else None

    doubts = {c: "a table's index" for c in columns if is_index(table, c)}
    doubts |= {c: "text" for c in columns if c not in doubts and table.is_text(c)}
    first_ids = table.first_cells(ids)
    suspects = [c for c in columns if c not in doubts and doubt(c, table.first_cells(c), first_ids)]
    if suspects:
        whole = table.whole([ids, *suspects])
        own_ids = whole[ids].to_pylist()
        doubts |= {c: why for c in suspects if (why := doubt(c, whole[c].to_pylist(), own_ids))}
    if len(columns) == 1 and doubts.get(*columns) == COUNTER:  # else there is nothing to train on
        log.warning("%s: its only feature, %s, counts the rows.", table.path, table.title(*columns))
        return {}
    return doubts


# The table of edges


def is_numbered(names: list[str]) -> bool:
    """Whether there are no names, or only those that pandas gives the columns of an array."""
    return names == [str(column) for column in range(len(names))]


def header_counts_columns(first: list[str], rest: list[list[str]]) -> bool:
    """Whether `0,1,2` is pandas's header: some column has no other integer."""
    return is_numbered(first) and any(
        rest and not any(is_integer(row[column]) for row in rest) for column in range(len(first))
    )


def starts_with_edge(table: Table) -> bool:
    """Whether `0,1` is plausible as an edge: the next edges go on from it, or all are in order."""
    first, *rest = table.sample
    if not is_numbered(first) or not table.text or table.text.separator == " ":
        return True
    edges = [{*row[:2]} for row in table.sample[:5]]
    linked = all(edge & set().union(*edges[:at]) for at, edge in enumerate(edges) if at)
    if len(rest) >= ENOUGH_ROWS and not linked:
        columns = ([(len(cell), cell) for cell in table.first_cells(end)] for end in (0, 1))
        if not any(cells == sorted(cells) for cells in columns):
            return False
    cure = "If it is pandas's header, give --header edges or both."
    log.warning("%s: read its first row as the edge 0 to 1. %s", table.path, cure)
    return True


def could_be_direction(table: Table, column: int) -> bool:
    return {cell.lower() for cell in table.first_cells(column)} <= {"directed", "undirected"}


def is_edge_index(table: Table) -> bool:
    """Whether the table is a 2 × E array, as `numpy.savetxt` writes PyG's edges."""
    shaped = not table.names and len(table.sample) == 2 and table.width > MOST_PLAIN_CELLS
    return shaped and all(map(_integers, table.sample))


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second)


def _follows(first: list[str], second: list[str]) -> bool:
    """Whether the second is always as far from the first, as along a path or round a ring."""
    if not _integers(first + second):
        return False
    steps = [int(as_integer(b)) - int(as_integer(a)) for a, b in zip(first, second, strict=True)]
    return len(set(steps)) <= 2 and 0 not in steps  # the second step closes the ring


def holds_triples(table: Table, columns: list[list[str]]) -> bool:
    """Whether the rows are `head relation tail`. Stop if they may be, but it is not plain."""
    heads, middles, tails = (set(column) for column in columns[:3])
    named = table.is_text(1) and middles.isdisjoint(heads | tails)
    if _integers(tails):  # a count or a rating may equal an id by chance
        clear = len(middles) < len(tails) and _overlap(heads, tails) > 0.1
    else:  # between blanks, further cells may be the rest of an id
        clear = bool(heads & tails) and not (
            table.text and table.text.separator == " " and columns[3:]
        )
    if named and clear:
        cure = "If that is wrong, give --source-column and --target-column."
        log.warning("%s: read each row as head, relation and tail. %s", table.path, cure)
        return True
    alike = table.is_text(0) == table.is_text(2) and _integers(heads) == _integers(tails)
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
    ends, rows, width = senders | receivers, len(columns[0]), table.width
    numeric = all(is_number(cell) for column in columns for cell in column)
    if numeric and width > MOST_PLAIN_CELLS:
        matrix = rows <= width + 1 or len(ends) < 3 or not _integers(ends)
    else:
        diagonal = {as_integer(column[at]) for at, column in enumerate(columns[:rows])}
        binary = rows - width in (0, 1) and (ends | third) <= {"0", "1"}
        matrix = numeric and ((rows == width and diagonal == {"0"}) or binary)
    if matrix:
        raise InputError(
            f"{table.path} looks like a matrix of {width:,} columns, not a list of edges.\n"
            f"Save it with scipy.sparse.save_npz. {NAME_THE_ENDS}"
        )
    if 2 in extras and rows > 3 and len(senders) == rows and len(third) > 1 and _integers(senders):
        alike = _integers(third) if _integers(receivers) else not any(map(is_number, third))
        counter = _counts_up(columns[0]) and _overlap(senders, receivers) < 0.75
        ring = alike and _follows(*columns[:2]) and not _follows(*columns[1:3])
        if alike and not ring and (counter or _overlap(receivers, third) >= 0.5):
            raise InputError(
                f"{table.path}: column 1 may count the rows, or each line list a node's "
                "neighbours.\nGive --source-column 2 --target-column 3, or --format adjlist, or "
                "--source-column 1 --target-column 2."
            )
    words = {cell for column in extras for cell in columns[column] if not is_number(cell)} - {""}
    blanks = table.text is not None and table.text.separator == " "
    if words & ends or (blanks and words and not _integers(ends) and not senders & receivers):
        raise InputError(
            f"{table.path}: a line has {width} cells, and which are the ids is unclear.\n"
            + "Separate ids that hold blanks by tabs. " * blanks
            + NAME_THE_ENDS
        )


def check_whole_ids(table: Table, ids: Iterable[str]) -> None:
    """Refuse the halves of ids such as `(0, 1)`."""
    for cell in ids:
        if re.fullmatch(r"[(\[{][^)\]}]*,?|[^(\[{]*[)\]}]", cell):
            raise InputError(
                f"{table.path}: {cell!r} looks like an id that was cut in two.\n"
                f"Separate the ids by tabs. {NAME_THE_ENDS}"
            )


def check_no_stray_rows(
    table: Table, names: NDArray[Any], runs: Iterable[list[Any]], *, told: bool
) -> None:
    """Refuse comments and headers that were read as edges. `names` are all the ids, as text."""
    marked = [name for name in names if name[0] in "#%"]
    words = [name for name in names if not is_number(name)]
    totals = [word for word in words if re.fullmatch(TOTAL, word)]
    mostly_numbers = 2 * len(words) <= len(names)
    if told or not table.text or not (marked or totals or (words and mostly_numbers)):
        return
    senders, receivers, linked, known = set[str](), set[str](), False, pa.array(words, pa.string())
    for run in runs:
        ends = [end.cast(pa.string()) for end in run]
        senders.update(pc.unique(ends[0]).to_pylist())
        receivers.update(pc.unique(ends[1]).to_pylist())
        linked |= bool(pc.any(pc.xor(*(pc.is_in(end, known) for end in ends))).as_py())
    stray = [
        word
        for word in words
        if mostly_numbers
        and word not in receivers
        and (not linked or not word[0].isalnum() or plain(word) in COUNTS)
    ]
    last = ends[0][-1].as_py()
    stray += [last] if last in totals and last not in receivers else []
    only_first = receivers.isdisjoint(marked) and len(marked) < len(senders)
    stray += marked if only_first or COMMENT in table.text.skipped else []
    if stray:
        raise InputError(
            f"{table.path}: a line starts with {stray[0]!r}, which may be no id.\n"
            "Remove it, or give --comments to skip lines that start with # or %, or "
            "--no-comments to read each line as an edge."
        )


def check_first_row_is_no_count(table: Table, nodes: int, edges: int) -> None:
    """Many tools put the numbers of nodes and edges on the first line."""
    counts = [[str(nodes - new), str(edges - 1)] for new in range(3)]  # it may add ids of its own
    if edges > ENOUGH_ROWS and table.sample[0] in counts:
        raise InputError(
            f"{table.path}: its first line may be the numbers of nodes and edges.\n"
            "Give --header edges to skip it, or --header none to read it as an edge."
        )
