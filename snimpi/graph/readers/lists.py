"""A node's list of numbers is a vector of values, or else names the columns that are 1."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.partitioning.features import MOST_FEATURES
from snimpi.graph.spelling import as_integer

log = logging.getLogger("snimpi")
BRACKETS = "[](){} "
BETWEEN = r"\s*[,;|]\s*|\s+"
THOUSANDS = r"-?[0-9]{1,3}((,[0-9]{3})*(\.[0-9]+)?|([ .][0-9]{3})*([.,][0-9]+)?)"


def entries(cell: str) -> list[str]:
    return re.split(BETWEEN, inside) if (inside := cell.strip(BRACKETS + ",")) else []


def check_not_grouped(cells: list[str], what: str) -> None:
    """Refuse cells such as 1,234,567, unless another cell such as 1,2,3 shows them to be lists."""
    if all(re.fullmatch(THOUSANDS, cell) for cell in cells):
        raise InputError(
            f"{what} holds {cells[0][:40]!r}, a list or a number with grouped digits.\n"
            "Save numbers without grouping, or give --lists values or --lists columns."
        )


def lists_name_columns(
    lists: list[list[str]], what: str, told: str | None, *, usually: bool
) -> bool:
    """Whether the lists name columns rather than hold values. In doubt, return `usually`."""
    words = [word for each in lists for word in each]
    if told:
        return told == "columns" and all(as_integer(word).isdecimal() for word in words)
    if not all(map(str.isdecimal, words)):
        return False
    lengths = Counter(len(each) for each in lists if each)
    distinct = sum(len(set(each)) for each in lists)
    if 2 * distinct <= len(words) or (len(lengths) < 2 and distinct < len(words)):
        return False
    # One odd length among many is a slip in a vector.
    columns = usually or max(lengths.values(), default=0) < 0.9 * lengths.total()
    if len(lengths) > 1 and columns:
        log.info("%s: each list names the columns that are 1.", what)
    elif len(lengths) < 2:
        taken, other = ("columns", "values") if columns else ("values", "columns")
        log.warning("%s: read as lists of %s. If not, give --lists %s.", what, taken, other)
    return columns


def column_flags(
    columns: NDArray[Any], lengths: NDArray[Any], what: str, width: int = 0
) -> csr_array:
    """Make rows of 0s and 1s, at least `width` wide, from the lists laid end to end."""
    if (wrong := ~((columns >= 0) & (columns < MOST_FEATURES) & (columns % 1 == 0))).any():
        raise InputError(
            f"{what} lists {columns[wrong][0]:.15g}, which is no column from 0 to "
            f"{MOST_FEATURES - 1:,}.\nCorrect it, or give --lists values."
        )
    shape = len(lengths), max(width, int(columns.max(initial=-1)) + 1)
    starts = np.append(0, np.cumsum(lengths))
    flags = csr_array((np.ones(len(columns), bool), columns.astype(np.int64), starts), shape)
    flags.sum_duplicates()
    return flags
