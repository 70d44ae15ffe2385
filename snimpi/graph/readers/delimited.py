"""Cuts delimited text into rows of cells, as people save it: the separator and titles are found."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.text import Lines, line_blocks, unexpected

log = logging.getLogger("snimpi")
SEPARATORS = "\t;|, "  # the first that fits best: decimal commas fit "," as well as ";"
SAMPLE_ROWS = 50
MOST_TITLES = 10
MOST_COLUMNS = 100_000
# Blank lines, empty rows and comments; but "#python" may be an id.
NO_ROW = r'^(?:[\s,;|"\x1a]*$|\s*"?[#%](?:[\s#%!*=,;-]|$))'


@dataclass(frozen=True)
class Batch:
    columns: list[Any]  # Arrow arrays
    places: NDArray[np.int64]  # each row's line in a text file, or its number in any other


class Delimited:
    def __init__(self, path: Path, is_header: Callable[[list[str]], bool]) -> None:
        """`is_header` recognises a row of column names on sight, under however many titles."""
        self.path = path
        lines = self._sample_lines()
        self.separator, rows = max(
            ((each, [_cells(line, each) for _, line in lines]) for each in SEPARATORS),
            key=lambda pair: _fit(pair[1]),
        )
        self.width = _usual_width(rows)
        if self.width > MOST_COLUMNS:
            raise InputError(f"{path} has over {MOST_COLUMNS:,} columns. Use --features FILE.npy.")
        titles = self._count_titles(rows, is_header)
        for number, line in lines[:titles]:
            log.info("%s: skipped line %d as a title: %r", path, number, line[:60])
        self.sample = [row for row in rows[titles:] if len(row) == self.width]
        self.first_line = lines[titles][0]

    def commented_names(self) -> list[str]:
        """The last comment above the rows, if it has a cell for each column, as NumPy writes it."""
        lines = islice(next(line_blocks(self.path, 1 << 16)).numbered(), self.first_line - 1)
        comments = [line for _, line in lines if line.startswith(("#", "%"))]
        cells = _cells(comments[-1].lstrip("#% "), self.separator) if comments else []
        return cells if len(cells) == self.width else []

    def _sample_lines(self) -> list[tuple[int, str]]:
        lines = (each for block in line_blocks(self.path, 1 << 16) for each in block.numbered())
        sample = list(
            islice((each for each in lines if not re.match(NO_ROW, each[1])), SAMPLE_ROWS)
        )
        if not sample:
            raise InputError(f"{self.path} holds no rows. Check that it is the right file.")
        return sample

    def _count_titles(self, rows: list[list[str]], is_header: Callable[[list[str]], bool]) -> int:
        for at, row in enumerate(rows[: MOST_TITLES + 1]):
            if len(row) == self.width and is_header(row):
                return at
            if len(row) == self.width and any(map(is_number, row[:2])) and all(row[:2]):
                break
        for at, row in enumerate(rows[: min(MOST_TITLES, len(rows) - 1)]):
            words = [cell for cell in row if cell]
            prose = self.separator == " " and abs(len(row) - self.width) > 1
            lone = len(words) == 1 < self.width
            commented = len(row) != self.width and row[0].startswith(("#", "%"))
            if not (lone or prose or commented) or is_number(words[0]):
                return at
        return min(MOST_TITLES, len(rows) - 1)

    def batches(self) -> Iterator[Batch]:
        """All rows from `first_line` on, as text."""
        first_line = self.first_line
        for block in line_blocks(self.path):
            lines = pc.split_pattern(pa.array([block.text]), "\n").flatten()
            places = np.arange(block.first, block.first + len(lines))
            keep = ~flags(pc.match_substring_regex(lines, NO_ROW)) & (places >= first_line)
            if '"' in block.text:  # a line that continues a quoted cell is never a comment
                quotes = pc.count_substring(lines, '"').to_numpy() * (places >= first_line)
                keep |= ((np.cumsum(quotes) - quotes) % 2 == 1) & (quotes > 0)
            if keep.any():
                yield self._parse(lines.filter(keep), places[keep], block)

    def _parse(self, lines: Any, places: NDArray[np.int64], block: Lines) -> Batch:
        if self.separator == " ":
            lines = pc.utf8_trim_whitespace(lines)
            if "  " in block.text or "\t" in block.text:
                lines = pc.replace_substring_regex(lines, r"\s+", " ")
        elif '"' in block.text:  # a quote counts only right after its separator
            mark = re.escape(self.separator).replace("\\\t", "\t")
            quoted = '"(?:[^"]|"")*(?:"|$)'  # matched whole, so that its inside stays as it is
            lines = pc.replace_substring_regex(lines, f"(^|{mark}) *({quoted})", r"\1\2")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py()
        names, data = [str(column) for column in range(self.width)], (text + "\n").encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data), column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            self._row_starts(text, places)
            raise InputError(f"{self.path} is not a table: {str(error)[:200]}.") from error
        if len(table) != len(places):
            places = self._row_starts(text, places)
        return Batch([column.combine_chunks() for column in table.columns], places)

    def _row_starts(self, text: str, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """The slow way through a block, for when its rows are not its lines or one is faulty."""
        reader, starts = csv.reader(io.StringIO(text), delimiter=self.separator, strict=True), [0]
        try:
            for row in reader:
                if len(row) != self.width:
                    raise csv.Error
                starts.append(reader.line_num)
        except csv.Error:
            line = text.split("\n")[starts[-1]]
            expected = f"{self.width} cells separated by {self.separator!r}"
            expected += ", with quotes in pairs" * ('"' in line)
            raise unexpected(self.path, int(places[starts[-1]]), line, expected) from None
        return places[starts[:-1]]


def flags(mask: Any) -> NDArray[np.bool_]:
    return np.asarray(mask.to_numpy(zero_copy_only=False), bool)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?", cell))


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except (csv.Error, StopIteration):
        cells = [line]
    return [cell.strip() for cell in cells] or [""]


def _usual_width(rows: list[list[str]]) -> int:
    """On a tie, that of the later rows: titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _fit(rows: list[list[str]]) -> tuple[bool, bool]:
    """Whether a separator cuts most rows alike, and without leaving numbers side by side."""
    width = _usual_width(rows)
    alike = [row for row in rows if len(row) == width > 1]
    joined = any(re.fullmatch(r"[0-9]+\s+[0-9]+", row[0]) for row in rows)
    return 2 * len(alike) >= len(rows), bool(alike) and not joined
