"""Guesses about a table of nodes: which columns hold the ids, the label and the features.

A column that the user names is never doubted.
"""

import logging
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snimpi.errors import InputError
from snimpi.graph.readers.tables.table import ENOUGH_ROWS, ROLES, Table, flags, is_numbered, matches
from snimpi.graph.spelling import all_integers, as_integer, counts_up, is_number, words_of

log = logging.getLogger("snimpi")
LONG_DIGITS = 8  # of distinct integers that are ids, unless a header names them otherwise
ID_WORD = r"(?!paid$|bid$).*id"  # such as userid or pmid
UNIX_TIME = r"1[0-9]{9}([0-9]{3})?"  # seconds or milliseconds from 2001 to 2033, which are no ids
COUNTER = "a row counter"


def _all_differ(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)


def _could_be_ids(table: Table, column: int) -> bool:
    cells = table.sample[column]
    is_label = bool(table.keys) and table.keys[column] in ROLES["label"]
    return not is_label and _all_differ(cells) and (all_integers(cells) or table.is_text(column))


def possible_ids(table: Table) -> list[int]:
    """Return the column of ids that a name or its place suggests, and then its rivals."""
    named = table.one("id")
    if "id" in table.fixed:
        return [table.fixed["id"]]
    rivals = [c for c in range(table.width) if c != (named or 0) and _could_be_ids(table, c)]
    if named is not None:  # pandas's counter may have been named `id`
        counter = counts_up(table.sample[named])
        rivals = [c for c in rivals if counter and table.keys[c] in ROLES["id"]]
    return [named or 0, *rivals]


def shares_held(table: Table, columns: list[int], edge_ids: Iterable[str]) -> dict[int, float]:
    """Return the share of the edges' ids that each column holds."""
    wanted = pa.array({as_integer(each) for each in edge_ids}, pa.string())
    found = np.zeros((len(columns), len(wanted)), bool)
    for batch in table.batches():
        for held, column in zip(found, columns, strict=True):
            cells = table.words(batch, column)
            if matches(cells, r"[.+][0-9]+$").any():
                cells = pa.array(map(as_integer, cells.to_pylist()))
            held |= flags(pc.is_in(wanted, cells))
    return dict(zip(columns, found.sum(axis=1) / max(len(wanted), 1), strict=True))


def id_column(table: Table, columns: list[int], edge_ids: list[str]) -> int:
    """Choose which of `columns` holds the edges' ids, and stop if several different ones do."""
    first, *rivals = columns
    shares = shares_held(table, columns, edge_ids) if rivals else {first: 1}
    trusted = shares[first] > 0.5 and not table.is_index(first)
    if (best := max(shares.values())) <= 0.5 or (trusted and len(table.sample[0]) < ENOUGH_ROWS):
        return first
    fitting = [c for c in columns if shares[c] == best]
    if trusted and not counts_up(table.sample[first]):
        fitting = list(dict.fromkeys([first, *fitting]))
    # An index that comes first and is no mere counter may have been set to the ids.
    real = [
        c for c in fitting if not table.is_index(c) or (c == 0 and not counts_up(table.sample[c]))
    ] or fitting
    cells = table.whole(real) if len(real) > 1 else {}
    if any(each != cells[real[0]] for each in cells.values()):
        raise InputError(
            f"{table.path}: the edges' ids could be those of {table.listing(real)}.\n"
            "Say which with --id-column."
        )
    if real[0] != first:
        taken = f"{table.title(real[0])} for the ids, not {table.title(first)}"
        log.warning("%s: took %s. If that is wrong, give --id-column.", table.path, taken)
    return real[0]


def label_doubts(table: Table, columns: list[int]) -> dict[int, str]:
    """Return the columns that cannot be the labels, each with the reason."""

    def doubt(cells: list[str]) -> str | None:
        if not (filled := [cell for cell in cells if cell]):
            return "empty"
        enough = len(filled) >= ENOUGH_ROWS and len(set(filled)) > 0.9 * len(filled)
        cure = "--task regression" if all(map(is_number, filled)) else "--label-column"
        return f"differs from node to node; {cure} takes it" if enough else None

    suspects = table.whole([column for column in columns if doubt(table.sample[column])])
    return {c: why for c, cells in suspects.items() if (why := doubt(cells.to_pylist()))}


def looks_like_classes(table: Table, column: int) -> bool:
    cells = table.sample[column]
    few = 1 < len(set(cells)) <= len(cells) / 2
    return len(cells) >= ENOUGH_ROWS and few and (all_integers(cells) or table.is_text(column))


def feature_doubts(table: Table, columns: list[int], ids: int, *, filled: bool) -> dict[int, str]:
    """Return the columns that are no features, each with the reason. `filled` keeps empty ones."""

    def doubt(column: int, cells: list[str], own_ids: list[str]) -> str | None:
        if not any(cells):
            return None if filled else "empty"
        if len(cells) < 2 or not (all_integers(cells) and _all_differ(cells)):
            return None
        digits = np.median([len(as_integer(cell)) for cell in cells])
        word = "".join(words_of(table.names[column])[-1:]) if table.names else ""
        may_be_id = is_numbered(table.names) or re.fullmatch(ID_WORD, word)
        times = all(re.fullmatch(UNIX_TIME, as_integer(cell)) for cell in cells)
        if word == "id" or (may_be_id and len(cells) > 2 and digits >= LONG_DIGITS and not times):
            return "like an id"
        if len(cells) >= ENOUGH_ROWS and counts_up(cells):
            return COUNTER
        return "repeats the id" if len(cells) >= ENOUGH_ROWS and cells == own_ids else None

    doubts = {c: "a table's index" for c in columns if table.is_index(c)}
    doubts |= {c: "text" for c in columns if c not in doubts and table.is_text(c)}
    first_ids = table.sample[ids]
    suspects = [c for c in columns if c not in doubts and doubt(c, table.sample[c], first_ids)]
    if suspects:
        whole = table.whole([ids, *suspects])
        own_ids = whole[ids].to_pylist()
        doubts |= {c: why for c in suspects if (why := doubt(c, whole[c].to_pylist(), own_ids))}
    if len(columns) == 1 and doubts.get(*columns) == COUNTER:  # else there is nothing to train on
        log.warning("%s: its only feature, %s, counts the rows.", table.path, table.title(*columns))
        return {}
    return doubts
