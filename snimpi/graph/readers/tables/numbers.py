"""Reads a table's cells as numbers, with a decimal point or a decimal comma but never a guess."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.graph.readers.lists import BETWEEN, BRACKETS, check_not_grouped, entries
from snimpi.graph.readers.tables.table import CellBatch, Table, flags
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spelling import MISSING

NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
GROUPED = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 may be a thousand and more
VECTOR = r"^\[|^\(.*[, ]|,.*,|\..*,.*\.|[0-9][;| ]+[-0-9]"
FILLABLE = object()  # as `empty`: NaN under --fill-empty, for a later stage to fill and count


class Numbers:
    def __init__(
        self, table: Table, columns: list[int], options: PartitionOptions, empty: Any = None
    ) -> None:
        """An empty cell becomes `empty`, which is a number, `FILLABLE`, or None for an error."""
        self.table, self.columns, self.fillable = table, columns, empty is FILLABLE
        self.empty = (None if options.fill_empty is None else np.nan) if self.fillable else empty
        self.mark = {"point": ".", "comma": ","}.get(options.decimal or "")
        self.lengths, self.vectors = dict.fromkeys(columns, 1), set[int]()
        for column in columns:  # a cell may hold a whole vector
            filled = table.filled_cells(column)
            if filled and re.search(VECTOR, first := filled[0]):
                if not options.lists:
                    check_not_grouped(filled, f"{table.path}: {table.title(column)}")
                self.lengths[column] = max(len(entries(first)), 1)
                self.vectors.add(column)

    def names(self) -> Iterator[str]:
        """Yield a name for each number, such as `age` or `emb[0]`, if the table has a header."""
        for column, width in self.lengths.items() if self.table.names else ():
            name = self.table.names[column]
            yield from (f"{name}[{at}]" if width > 1 else name for at in range(width))

    def read(self, batch: CellBatch) -> NDArray[np.float64]:
        """Return a row of numbers for each row of the batch."""
        if self.table.separator and not self.vectors:  # one pass is far quicker than one per column
            cells = pa.concat_arrays([batch.columns[column] for column in self.columns])
            rows = len(batch.places)
            values = self._parse(
                pc.utf8_trim_whitespace(cells),
                batch,
                lambda at: min(zip(at % rows, np.take(self.columns, at // rows), strict=True)),
            )
            return values.reshape(-1, rows).T
        return np.hstack([self._column(batch, column) for column in self.columns])

    def _column(self, batch: CellBatch, column: int) -> NDArray[np.float64]:
        cells, length = batch.columns[column], self.lengths[column]
        if column not in self.vectors and not pa.types.is_nested(cells.type):
            cells = cells if pa.types.is_floating(cells.type) else self.table.words(batch, column)
            return self._parse(cells, batch, lambda at: (at[0], column)).reshape(-1, 1)
        values, lengths = self.lists(batch, column)
        if (wrong := (lengths != length) & ((lengths > 0) | (self.empty is None))).any():
            fault = "a vector of another length than the first.\nGive all the same"
            fault += ", or see --fill-empty and --lists." if self.fillable else "."
            raise self.table.refuse(batch, wrong.argmax(), column, fault)
        block = np.full((len(lengths), length), np.nan)
        block[lengths > 0] = values.reshape(-1, length)
        return block

    def lists(self, batch: CellBatch, column: int) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """Return the numbers of all cells, end to end, and how many each has."""
        cells = batch.columns[column]
        if not pa.types.is_nested(cells.type):
            cells = pc.utf8_trim(self.table.words(batch, column), BRACKETS + ",")
            cells = pc.split_pattern_regex(pc.if_else(_is_missing(cells), None, cells), BETWEEN)
        if not hasattr(cells, "value_lengths") or pa.types.is_nested(cells.type.value_type):
            raise self.table.refuse(batch, 0, column, "which is neither a number nor a vector.")
        lengths = cells.value_lengths().fill_null(0).to_numpy()

        def place(at: NDArray[Any]) -> tuple[Any, int]:
            return np.searchsorted(lengths.cumsum(), at[0], "right"), column

        return self._parse(cells.flatten(), batch, place, listed=True), lengths

    def _parse(
        self, cells: Any, batch: CellBatch, place: Callable[[Any], Any], *, listed: bool = False
    ) -> NDArray[np.float64]:
        """Convert cells to numbers. `place` finds the row and column of the first faulty cell."""

        def refuse(wrong: NDArray[np.bool_], fault: str) -> Exception:
            row, column = place(np.flatnonzero(wrong))
            return self.table.refuse(batch, row, column, fault)

        numbers = cells
        if is_text := pa.types.is_string(cells.type):
            if not listed and (doubtful := self._settle_mark(cells)) is not None:
                raise refuse(
                    doubtful,
                    "whose mark may be decimal or group thousands.\n"
                    "Give --decimal point or --decimal comma, and save without grouping.",
                )
            numbers = _as_floats(cells, comma=not listed and self.mark == ",")
        values: NDArray[np.float64] = numbers.cast(pa.float64(), safe=False).to_numpy(False)
        if np.isfinite(values).all():
            return values
        empty = flags(_is_missing(cells)) if is_text else np.isnan(values)
        if (wrong := ~np.isfinite(values) & (~empty | (self.empty is None))).any():
            mark = " with a decimal comma" * (self.mark == ",")
            fill = ", give --fill-empty VALUE" * (self.fillable and bool(empty[wrong].all()))
            fault = (
                f"which is not a finite number{mark}.\nSave it plain, without units or grouped "
                f"digits{fill}, or choose other columns."
            )
            raise refuse(wrong, fault)
        return np.where(empty, self.empty or 0, values)

    def _settle_mark(self, cells: Any) -> NDArray[np.bool_] | None:
        """Learn the decimal mark from the first cells that have one; return those in doubt."""
        european = self.table.separator == ";"
        for mark in "" if self.mark else ".,":
            marked = flags(pc.match_substring(cells, mark))
            if mark == ".":  # the point in 1.234,5 is no decimal mark
                marked = marked & ~flags(pc.match_substring(cells, ","))
            if marked.any():
                grouped = pc.all(pc.match_substring_regex(cells.filter(marked), GROUPED)).as_py()
                if grouped and (mark == "," or european):
                    return marked
                self.mark = mark
                break
        return None


def _is_missing(cells: Any) -> Any:
    return pc.is_in(pc.utf8_lower(cells), pa.array(MISSING))


def _as_floats(cells: Any, *, comma: bool) -> Any:
    """Convert text to floats, with null for a cell that is no number."""
    if comma:
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.utf8_lower(cells)
    for spelt, meant in [("^true$", "1"), ("^false$", "0"), ("−", "-"), (r"^\+", "")]:
        cells = pc.replace_substring_regex(cells, spelt, meant)
    return pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None).cast(pa.float64())
