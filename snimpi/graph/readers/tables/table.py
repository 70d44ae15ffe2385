"""A table from any kind of file: its columns by name, number or role, and their cells as text."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError, NotInSourceError
from snimpi.graph.source import reading, report_unused
from snimpi.graph.spelling import MISSING, all_integers, plain

log = logging.getLogger("snimpi")
SAMPLE_ROWS = 50
ENOUGH_ROWS = 6  # fewer may count up, or all differ, by chance
_ENDS = ("", "id", "node", "nodeid")
# The names that give a column its role, without case, blanks or underscores; the surest first.
# Those with a colon are Neo4j's.
ROLES = {
    "id": (":id", "nodeid", "id", "node", "vertexid", "vertex", "paperid"),
    "label": ("label", "class", "y", "labels", "classlabel", "target", "category", ":label"),
    "split": ("split", "set", "role"),
    "source": (
        ":startid",
        *(w + e for w in ("source", "src", "from") for e in _ENDS),
        *("id1", "node1", "u", "start", "startid"),
    ),
    "target": (
        ":endid",
        *(w + e for w in ("target", "dst", "dest", "destination", "to") for e in _ENDS),
        *("id2", "node2", "v", "end", "endid"),
    ),
    "weight": ("weight", "weights", "edgeweight"),
    "edge type": ("edgetype", "relation", "predicate"),
    "node type": ("nodetype",),
    "direction": ("type",),
}
NETWORKX_ENDS = {"source": 0, "target": 1}  # before the attributes, whatever their names
FIELD = r"(?i):(id|start_id|end_id|label|type|ignore)(\(.*\))?(\{.*\})?$"
TYPE = r"(?i):(int|long|short|byte|float|double|bool|boolean|string|char)(\[\])?$"
NUMERIC = r"true|false|[\[({]?\s*[-+−]?[.,]?[0-9][-+0-9.,;|e\s]*[\])}]?|\[\]"


class CellBatch(NamedTuple):
    columns: list[Any]  # Arrow arrays
    places: NDArray[np.int64]  # each row's line in a text file, or its number in any other
    file: object


def flags(mask: Any) -> NDArray[np.bool_]:
    return np.asarray(mask.to_numpy(zero_copy_only=False), bool)


def matches(words: Any, pattern: str) -> NDArray[np.bool_]:
    return flags(pc.match_substring_regex(words, pattern))


def _key(name: str) -> str:
    """Spell a name as `ROLES` does: `weight` for `Weight:double`, `:id` for `paper:ID(Paper)`."""
    found = re.search(FIELD, name)
    return ":" + plain(found[1]) if found else plain(re.sub(TYPE, "", name))


def roles_named(names: list[str]) -> set[str]:
    keys = set(map(_key, names))
    return {role for role, spellings in ROLES.items() if keys.intersection(spellings)}


def is_numbered(names: list[str]) -> bool:
    """Whether there are no names, or only those that pandas gives the columns of an array."""
    return names == [str(column) for column in range(len(names))]


@dataclass
class Table:
    """Columns that can be read many times, a batch at a time. Guesses look at `sample`."""

    path: object
    names: list[str]  # none, if the table has no header
    read: Callable[[], Iterable[CellBatch]]
    width: int = 0  # needed only without `names`
    separator: str = ""  # of delimited text
    opening: str = ""  # the start of such a text, with its comments
    fixed: Mapping[str, int] = field(default_factory=dict)  # the columns whose role the layout sets

    def __post_init__(self) -> None:
        self.width = self.width or len(self.names)
        self.sample = self.head(SAMPLE_ROWS)
        self._whole: dict[int, Any] = {}
        self.keys = [_key(name) for name in self.names]
        self.untyped_names = [re.sub(TYPE, "", name) for name in self.names]
        spaces = {found[2] for name in self.names if (found := re.search(FIELD, name))} - {None}
        if len(spaces) > 1:
            raise InputError(
                f"{self.path} links the id spaces {' and '.join(sorted(spaces))}, whose ids may "
                "clash.\nMake the ids unique across them, and drop the spaces from the header."
            )

    def batches(self) -> Iterator[CellBatch]:
        return (batch for batch in self.read() if len(batch.places))

    def head(self, rows: int) -> list[list[str]]:
        """Return the first cells of each column, as text."""
        columns: list[list[str]] = [[] for _ in range(self.width)]
        for batch in self.batches():
            with reading(batch.file):
                for cells, column in zip(columns, batch.columns, strict=True):
                    values = column[: rows - len(cells)].to_pylist()
                    cells += ["" if value is None else str(value).strip() for value in values]
            if len(columns[0]) == rows:
                break
        return columns

    def filled_cells(self, column: int) -> list[str]:
        return [cell for cell in self.sample[column] if cell.lower() not in MISSING]

    def whole(self, columns: list[int]) -> dict[int, Any]:
        """Return all the text of these columns, which takes a pass over the table."""
        runs: dict[int, list[Any]] = {c: [] for c in columns if c not in self._whole}
        for batch in self.batches() if runs else ():
            for column, words in runs.items():
                words.append(self.words(batch, column))
        self._whole |= {c: pa.chunked_array(words, pa.string()) for c, words in runs.items()}
        return {column: self._whole[column] for column in columns}

    def report(self, roles: dict[str, list[int]], unused: dict[int, str]) -> None:
        """Log each column's role, and warn of the `unused` columns with the reason for each."""
        said = (f"{role}: {self.listing(columns)}" for role, columns in roles.items())
        log.info("%s: %s.", self.path, "; ".join(said))
        titles = (
            f"{self.title(c)} ({why})".removesuffix(" ()") for c, why in sorted(unused.items())
        )
        report_unused(self.path, list(titles))

    def title(self, column: int) -> str:
        named = self.names and self.names[column]
        return f"`{self.names[column]}`" if named else f"column {column + 1}"

    def listing(self, columns: Iterable[int]) -> str:
        titles = [self.title(column) for column in columns]
        if len(titles) > 6:
            return f"{', '.join(titles[:3])} ... {titles[-1]} ({len(titles):,} columns)"
        return ", ".join(titles) or "none"

    def where(self, batch: CellBatch, row: Any) -> str:
        return f"{batch.file}, {'line' if self.separator else 'row'} {batch.places[row]}"

    def is_text(self, column: int) -> bool:
        """Whether the first rows hold words, and no number."""
        words = {cell.lower() for cell in self.filled_cells(column)} - {"inf", "-inf"}
        dates = all(re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", word) for word in words)
        return bool(words) and (dates or not any(re.fullmatch(NUMERIC, word) for word in words))

    def is_empty(self, column: int) -> bool:
        """Whether the column has no name and no content, as after a trailing separator."""
        return not (self.names and self.names[column]) and not any(self.sample[column])

    def is_index(self, column: int) -> bool:
        """Whether the column is named like the index that pandas or R saves with a table."""
        key, cells = self.keys[column] if self.names else "none", self.sample[column]
        if re.fullmatch(r"index|idx|level0|row(id|no|num|number)", key):
            return all_integers(cells) and len(set(cells)) == len(cells)
        return bool(re.fullmatch(r"unnamed0\d*|indexlevel\d+", key)) or (key, column) == ("", 0)

    def all_by_role(self, role: str) -> Iterator[int]:
        """Yield the columns whose name suits the role, the surest first."""
        if role in self.fixed:
            yield self.fixed[role]
        for key in ROLES[role]:
            if self.keys.count(key) > 1:
                raise InputError(f"{self.path} has two columns named `{key}`. Rename one.")
            if key in self.keys and self.keys.index(key) not in self.fixed.values():
                yield self.keys.index(key)

    def one(self, role: str, given: str | None = None) -> int | None:
        """Return the column that the user gave, or else the one whose name suits the role."""
        if given is None:
            return next(self.all_by_role(role), None)
        column, *others = self.select(given)
        if others:
            raise InputError(f"{self.path}: `{given}` matches several columns. Name one.")
        return column

    def select(self, given: str) -> list[int]:
        """Find columns by names, numbers from 1, patterns (f*) and ranges, joined by commas."""
        if named := self._named(given):
            return named
        if "," in given:
            return list(dict.fromkeys(c for each in given.split(",") for c in self.select(each)))
        if re.fullmatch(r"-?[0-9]{1,9}", given.strip()) and 0 < abs(int(given)) <= self.width:
            return [int(given) - 1 if int(given) > 0 else self.width + int(given)]
        if given.count(":") == 1:
            first, last = given.split(":")
            found = list(range(self.select(first or "1")[0], self.select(last or "-1")[0] + 1))
        else:
            pattern = given.strip().casefold()
            found = [
                c for c, name in enumerate(self.names) if fnmatchcase(name.casefold(), pattern)
            ]
        if not found:
            held = ", ".join(self.names[:12]) + ", ..." * (len(self.names) > 12) or "no header"
            raise NotInSourceError(
                f"{self.path} has no column `{given}`; it has {held}.\n"
                f"Give a column's name, or its number from 1 to {self.width}.",
                column=given,
            )
        return found

    def has(self, given: str) -> bool:
        try:
            return bool(self.select(given))
        except NotInSourceError:
            return False

    def _named(self, given: str) -> list[int]:
        for form in (str.strip, lambda name: re.sub(r"[\s_]", "", name.casefold())):
            for names in (self.names, self.untyped_names):
                if found := [c for c, name in enumerate(names) if form(name) == form(given)]:
                    return found
        return []

    def words(self, batch: CellBatch, column: int) -> Any:
        """Return a column as text without padding. An empty cell is ""."""
        with reading(f"{self.path}: {self.title(column)}"):
            cells = batch.columns[column]
            if pa.types.is_nested(cells.type):
                cells = pa.array(
                    [None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string()
                )
            if pa.types.is_floating(cells.type):  # pandas keeps integers with gaps as floats
                cells = pc.if_else(pc.is_nan(cells), None, cells)
                if not flags(pc.not_equal(pc.floor(cells), cells).fill_null(False)).any():
                    cells = cells.cast(pa.int64())
            return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))

    def refuse(self, batch: CellBatch, row: Any, column: int, fault: str) -> InputError:
        cell = str(batch.columns[column][int(row)].as_py())[:40]
        return InputError(f"{self.where(batch, row)}: {self.title(column)} holds {cell!r}, {fault}")
