"""A table's columns, from delimited text or Parquet: which is which, and what a cell means."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from snimpi.errors import InputError
from snimpi.graph import limits
from snimpi.graph.readers.delimited import SAMPLE_ROWS, Batch, Delimited, flags, is_number
from snimpi.graph.source import reading

_ENDS = ("", "id", "node", "nodeid")
# The names that give a column its role, without case, blanks or underscores; the surest first.
ROLES = {
    "id": ("nodeid", "id", "node", "vertexid", "vertex", "paperid", "idid"),
    "label": ("label", "class", "y", "labels", "classlabel", "target", "category"),
    "split": ("split", "set", "role"),
    "source": (*(w + e for w in ("source", "src", "from") for e in _ENDS), "id1", "node1", "u"),
    "target": (
        *(w + e for w in ("target", "dst", "dest", "destination", "to") for e in _ENDS),
        *("id2", "node2", "v"),
    ),
    "weight": ("weight", "weights", "edgeweight"),
    "row number": ("", "unnamed0", "indexlevel0"),  # that pandas and R put first
}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _names_on_sight(row: list[str]) -> bool:
    roles = {role for role, names in ROLES.items() for cell in row if plain(cell) in names}
    return {"source", "target"} <= roles or ("id" in roles and not is_number(row[0]))


class Table:
    """Call `settle_header` before anything else."""

    def __init__(self, path: Path) -> None:
        self.path, self.names = path, list[str]()
        self.text: Delimited | None = None
        if path.suffix.lower() in (".parquet", ".pq"):
            with reading(path):
                self.names = pyarrow.parquet.read_schema(path).names
            first = next(self.batches(), Batch([], np.empty(0, np.int64)))
            columns = [column[:SAMPLE_ROWS].to_pylist() for column in first.columns]
            self.sample = [[str(cell) for cell in row] for row in zip(*columns, strict=True)]
            self.width = len(self.names)
        else:
            self.text = Delimited(path, _names_on_sight)
            self.sample, self.width = self.text.sample, self.text.width

    def settle_header(
        self, told: bool | None, wanted: list[str | None], guess: Callable[[], bool | None]
    ) -> None:
        """Decide whether the first row names the columns; `wanted` are the user's column flags."""
        if not self.text or not self.sample:
            return
        first = self.sample[0]
        named = {plain(name) for name in wanted if name and not is_number(name)} - {""}

        def is_header(row: list[str]) -> bool:
            return _names_on_sight(row) or bool(named & set(map(plain, row)))

        if not is_header(first) and is_header(commented := self.text.commented_names()):
            self.names = commented
            return
        if told is None:
            told = is_header(first) or guess()
        if told is None:
            raise InputError(
                f"{self.path}, line {self.text.first_line}: {', '.join(first[:4])} could be column "
                "names or data.\nSay which tables have a header: --header both|edges|nodes|none."
            )
        if told:
            self.names, self.sample = first, self.sample[1:]
            self.text.first_line += 1

    def batches(self) -> Iterator[Batch]:
        if self.text:
            return self.text.batches()
        return self._parquet_batches()

    def _parquet_batches(self) -> Iterator[Batch]:
        rows, first = max(limits.BLOCK_ENTRIES // max(len(self.names), 64), 1), 1
        with reading(self.path), pyarrow.parquet.ParquetFile(self.path) as file:
            for batch in file.iter_batches(rows, use_threads=False):
                yield Batch(batch.columns, np.arange(first, first + len(batch)))
                first += len(batch)

    def title(self, column: int) -> str:
        named = self.names and self.names[column]
        return f"`{self.names[column]}`" if named else f"column {column + 1}"

    def where(self, batch: Batch, row: Any) -> str:
        return f"{self.path}, {'line' if self.text else 'row'} {batch.places[row]}"

    def is_text(self, column: int) -> bool:
        """Whether the first rows hold words, and no number."""
        cells = [row[column].lower() for row in self.sample]
        numeric = r"true|false|[\[(]?\s*[-+−]?[.,]?[0-9][-+0-9.,e\s]*[\])]?"
        missing = ("", "na", "nan", "n/a", "null", "none", "inf", "-inf")
        words = [cell for cell in cells if cell not in missing]
        return bool(words) and not any(re.fullmatch(numeric, cell) for cell in words)

    def is_empty(self, column: int) -> bool:
        """As a separator at the end of each line leaves the last column."""
        return not (self.names and self.names[column]) and not any(r[column] for r in self.sample)

    def by_role(self, role: str) -> int | None:
        names = [plain(name) for name in self.names[: 1 if role == "row number" else None]]
        for name in ROLES[role]:
            if names.count(name) > 1:
                raise InputError(f"{self.path} has two columns named `{name}`. Rename one.")
            if name in names:
                return names.index(name)
        return None

    def one(self, given: str | None, role: str) -> int | None:
        """The column that the user gave, or else the one whose name suits the role."""
        if given is None:
            return self.by_role(role)
        column, *others = self.select(given)
        if others:
            raise InputError(f"{self.path}: `{given}` matches several columns. Name one.")
        return column

    def select(self, given: str) -> list[int]:
        """Names, numbers from 1, patterns such as f* and ranges FIRST:LAST, joined by commas."""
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
            raise InputError(
                f"{self.path} has no column `{given}`; it has {held}.\n"
                f"Give a column's name, or its number from 1 to {self.width}."
            )
        return found

    def _named(self, given: str) -> list[int]:
        for form in (str.strip, lambda name: re.sub(r"[\s_]", "", name.casefold())):
            if found := [c for c, name in enumerate(self.names) if form(name) == form(given)]:
                return found
        return []

    def words(self, batch: Batch, column: int) -> Any:
        """A column as text without padding; an empty cell is ""."""
        with reading(f"{self.path}: {self.title(column)}"):
            cells = batch.columns[column]
            if pa.types.is_floating(cells.type):  # pandas keeps integers with gaps as floats
                cells = pc.if_else(pc.is_nan(cells), None, cells)
                if not flags(pc.not_equal(pc.floor(cells), cells).fill_null(False)).any():
                    cells = cells.cast(pa.int64())
            return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))

    def refuse(self, batch: Batch, row: Any, column: int, fault: str) -> InputError:
        cell = str(batch.columns[column][int(row)].as_py())[:40]
        return InputError(f"{self.where(batch, row)}: {self.title(column)} holds {cell!r}, {fault}")


def listing(table: Table, columns: list[int]) -> str:
    titles: list[Any] = [table.title(column) for column in columns]
    if len(titles) > 6:
        return f"{', '.join(titles[:3])} ... {titles[-1]} ({len(titles):,} columns)"
    return ", ".join(titles) or "none"
