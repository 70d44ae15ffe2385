"""Reads a table's cells as numbers, with a decimal point or a decimal comma but never a guess."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.graph.readers.columns import Table
from snimpi.graph.readers.delimited import Batch, flags

NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
GROUPED = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 may be a thousand and more
VECTOR = r"^[\[(]|,.*,|\..*,.*\."


class Numbers:
    def __init__(self, table: Table, columns: list[int], decimal: str | None) -> None:
        self.table, self.columns = table, columns
        self.mark = {"point": ".", "comma": ","}.get(decimal or "")
        self.lengths: dict[int, int] = {}  # by column, since a cell may hold a whole vector

    def names(self) -> Iterator[str]:
        """One for each value of a row. Those of a vector are numbered: `emb[0]`, `emb[1]`."""
        for column in self.columns:
            name, length = self.table.names[column], self.lengths.get(column, 1)
            yield from (f"{name}[{at}]" if length > 1 else name for at in range(length))

    def read(self, batch: Batch) -> NDArray[np.float64]:
        """A finite row for each of the batch's."""
        rows = len(batch.places)
        if self.table.text:  # one pass over all cells is far quicker than one per column
            cells = pa.concat_arrays([batch.columns[column] for column in self.columns])
            cells = pc.utf8_trim_whitespace(cells)
            if not pc.any(pc.match_substring_regex(cells[::rows], VECTOR)).as_py():
                return self._parse(cells, batch, self.columns).reshape(-1, rows).T
        return np.hstack([self._column(batch, column) for column in self.columns])

    def _column(self, batch: Batch, column: int) -> NDArray[np.float64]:
        cells, length = batch.columns[column], 1
        if not pa.types.is_nested(cells.type) and not pa.types.is_floating(cells.type):
            cells = self.table.words(batch, column)
            if pc.match_substring_regex(cells[:1], VECTOR)[0].as_py():
                cells = pc.split_pattern_regex(pc.utf8_trim(cells, "[]() "), r"\s*,\s*|\s+")
        if hasattr(cells, "value_lengths"):
            lengths = cells.value_lengths().fill_null(0).to_numpy()
            if (wrong := (lengths != lengths[0]) | (lengths == 0)).any():
                fault = "a vector of another length than the first. Give all the same."
                raise self.table.refuse(batch, wrong.argmax(), column, fault)
            cells, length = cells.flatten(), int(lengths[0])
        if pa.types.is_nested(cells.type):
            raise self.table.refuse(batch, 0, column, "which is neither a number nor a vector.")
        if self.lengths.setdefault(column, length) != length:
            raise self.table.refuse(batch, 0, column, "unlike the rows above in length.")
        return self._parse(cells, batch, [column], length).reshape(-1, length)

    def _parse(
        self, cells: Any, batch: Batch, columns: list[int], length: int = 1
    ) -> NDArray[np.float64]:
        """`cells` holds the columns one after the other, with `length` values per row."""

        def refuse(wrong: NDArray[np.bool_], fault: str) -> Exception:
            by_row = wrong.reshape(len(columns), -1, length).any(axis=2).T
            row, column = np.unravel_index(by_row.argmax(), by_row.shape)
            return self.table.refuse(batch, row, columns[column], fault)

        if pa.types.is_string(cells.type):
            if length == 1 and (doubtful := self._settle_mark(cells)) is not None:
                raise refuse(
                    doubtful,
                    "whose mark may be decimal or group thousands.\n"
                    "Give --decimal point or --decimal comma, and save without grouping.",
                )
            cells = _as_floats(cells, comma=length == 1 and self.mark == ",")
        values: NDArray[np.float64] = cells.cast(pa.float64(), safe=False).to_numpy(False)
        if not np.isfinite(values).all():
            mark = " with a decimal comma" * (self.mark == ",")
            raise refuse(
                ~np.isfinite(values),
                f"which is not a finite number{mark}.\nCorrect it, or choose other columns.",
            )
        return values

    def _settle_mark(self, cells: Any) -> NDArray[np.bool_] | None:
        """Learn the decimal mark from the first cells that have one; return those in doubt."""
        european = self.table.text is not None and self.table.text.separator == ";"
        for mark in "" if self.mark else ".,":
            marked = flags(pc.match_substring(cells, mark))
            if marked.any():
                grouped = pc.all(pc.match_substring_regex(cells.filter(marked), GROUPED)).as_py()
                if grouped and (mark == "," or european):
                    return marked
                self.mark = mark
                break
        return None


def _as_floats(cells: Any, *, comma: bool) -> Any:
    """Null for a cell that is no number."""
    if comma:
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.utf8_lower(cells)
    for spelt, meant in [("^true$", "1"), ("^false$", "0"), ("−", "-"), (r"^\+", "")]:
        cells = pc.replace_substring_regex(cells, spelt, meant)
    return pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None).cast(pa.float64())
