"""How people and their tools spell numbers, ids and names."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])  # in lower case
# What a spreadsheet calls a row that sums up the others.
TOTAL = r"(?i)^\W*((.+ |sub-?|grand)?totals?|sum|summe|gesamt\w*|average|avg|mean)\W*(\(.*\))?$"
# What a spreadsheet would run, or would after `unguarded`.
FORMULA = re.compile(r"'*\s*(?![+-][\d.]+$)[=+\-@]")


def guarded(cell: str) -> str:
    """Spell a CSV's cell so that a spreadsheet shows it as text. No two cells become one."""
    return "'" + cell if FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def words_of(name: str) -> list[str]:
    """Return the words of a name such as `train_idx` or `userId`, in lower case."""
    return re.findall(r"[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower())


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?", cell))


def is_integer(cell: str) -> bool:
    return bool(re.fullmatch("0|-?[1-9][0-9]{0,99}", cell))


def as_integer(cell: str) -> str:
    """Spell `5.0` or `5.0e+00` as `5`. Other text stays, as does a float that lost digits."""
    if match := re.fullmatch(
        r"-?(?:0|[1-9][0-9]*)(?:\.0+|(?:\.([0-9]+))?[eE]\+([0-9]{1,2}))", cell
    ):
        value, decimals = Decimal(cell), len(match[1] or "")
        rounded = 1 < decimals < int(match[2] or 0)  # as 1.23457e+06 is, but not R's 1e+05
        if abs(value) < 2**53 and value == int(value) and not rounded:
            return str(int(value))
    return cell


def all_integers(cells: Iterable[str]) -> bool:
    return all(is_integer(as_integer(cell)) for cell in cells)


def counts_up(cells: list[str]) -> bool:
    """Whether the cells count the rows, from 0 or from 1."""
    first = int(bool(cells) and as_integer(cells[0]) == "1")
    return all(as_integer(cell) == str(count) for count, cell in enumerate(cells, first))


def as_array(values: Any) -> NDArray[Any]:
    """Make an array that keeps text and huge integers as objects. NumPy would pad or round them."""
    if isinstance(values, list | tuple) and values and not getattr(values[0], "shape", ()):
        objects = np.array(values, object)
        for each in objects.ravel():
            if isinstance(each, str | bytes) or (isinstance(each, int) and each >= 2**63):
                return objects
    return np.asarray(values)


def find_names(ids: Iterable[Any], names: Iterable[Any]) -> NDArray[np.int64]:
    """Return each id's place among `names`, or -1. Both are compared as text."""
    places = {str(name): at for at, name in enumerate(names)}
    texts = (
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in ids
    )
    found = (places[text] if text in places else places.get(as_integer(text), -1) for text in texts)
    return np.fromiter(found, np.int64)
