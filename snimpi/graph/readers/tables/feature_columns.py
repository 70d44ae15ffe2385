"""The features in a table of nodes: numbers, vectors, and lists of the columns that are 1."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack

from snimpi.graph.arrays import RowSource
from snimpi.graph.readers.lists import check_not_grouped, column_flags, entries, lists_name_columns
from snimpi.graph.readers.tables.numbers import FILLABLE, Numbers
from snimpi.graph.readers.tables.table import CellBatch, Table
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spool import Spool, moved_rows

LIST = r"^[\[({]|,.*,|[0-9][;| ]+[0-9]|, [0-9]"  # but 1,4 may have a decimal comma


class FeatureColumns:
    """Collects the features. Lists of columns come last, and make the matrix sparse."""

    def __init__(
        self, table: Table, columns: list[int], options: PartitionOptions, scratch: Path
    ) -> None:
        self.table, self.scratch, self.dense = table, scratch, Spool(scratch)
        self.lists: dict[int, list[csr_array]] = {
            column: [] for column in columns if self._lists_columns(column, options.lists)
        }
        others = [column for column in columns if column not in self.lists]
        self.numbers = Numbers(table, others, options, FILLABLE)
        self.sums, self.last_row = np.zeros((2, sum(self.numbers.lengths.values())))
        self.widths = self.numbers.lengths | dict.fromkeys(self.lists, 0)

    def _declared_width(self, column: int) -> int:
        """Return the width in a name such as Geom-GCN's `feature(feature_amount:931)`, or 0."""
        found = re.search("amount:([0-9]{1,8})", self.table.title(column))
        return int(found[1]) if found else 0

    def _lists_columns(self, column: int, told: str | None) -> bool:
        cells, declared = self.table.filled_cells(column), self._declared_width(column)
        what = f"{self.table.path}: {self.table.title(column)}"
        lists = [cell for cell in cells if re.search(LIST + "|," * (told == "columns"), cell)]
        if not (lists or declared):
            return False
        if not (told or declared):
            check_not_grouped(lists, what)
        return lists_name_columns([*map(entries, cells)], what, told, usually=bool(declared))

    def add(self, batch: CellBatch) -> None:
        if self.numbers.columns:
            rows = self.numbers.read(batch)
            self.dense.put(rows)
            self.sums, self.last_row = self.sums + np.nansum(rows, axis=0), rows[-1].copy()
        for column, blocks in self.lists.items():
            what = f"{batch.file}: {self.table.title(column)}"
            listed, lengths = self.numbers.lists(batch, column)
            blocks.append(column_flags(listed, lengths, what, self._declared_width(column)))
            self.widths[column] = max(self.widths[column], blocks[-1].shape[1])

    def end_with_sums(self) -> bool:
        """Whether each number in the last row is the sum of those above it."""
        last = self.last_row
        return bool((np.abs(last) > 1).any() and np.allclose(self.sums, 2 * last, rtol=1e-3))

    def matrix(self, order: NDArray[Any]) -> Any:
        """Return the features as a matrix, whose row i is the table's row `order[i]`."""
        shape = len(order), sum(self.widths.values())
        if not self.lists:
            rows = RowSource(shape, self.dense.drain())
            return moved_rows(rows, order.argsort(), self.scratch) if shape[1] else None
        for column, blocks in self.lists.items():
            for block in blocks:
                block.resize(block.shape[0], self.widths[column])
        groups = [[*map(csr_array, self.dense.drain())], *self.lists.values()]
        return hstack([vstack(blocks) for blocks in groups if blocks], format="csr")[order]

    def names(self) -> Iterator[str]:
        # A list's width depends on which columns occur, so it names nothing for sure.
        return iter(()) if self.lists else self.numbers.names()
