"""Cuts delimited text into rows of cells, as people save it: the separator and titles are found."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.text import LONGEST_LINE, Lines, line_blocks, unexpected
from snimpi.graph.spelling import is_number

log = logging.getLogger("snimpi")
SEPARATORS = "\t;|, "  # the first that fits best: decimal commas fit "," as well as ";"
SAMPLE_ROWS = 50
MOST_TITLES = 10
MOST_COLUMNS = 100_000
# Blank lines, empty rows and comments; but "#python" may be an id.
NO_ROW = r'^(?:[\s,;|"\x1a]*$|\s*"?[#%](?:[\s#%!*=,;-]|$))'
MARKED = r"^\s*[#%]"
COMMENT = "a comment (see --comments)"
JOINED = r"[0-9]+(\s+[0-9]+)"
NUMBERED = r'^\s*"?-?[0-9][-+0-9.e]*"?[\s,;|]'


@dataclass(frozen=True)
class Batch:
    columns: list[Any]  # Arrow arrays
    places: NDArray[np.int64]  # each row's line in a text file, or its number in any other
    file: object


class Delimited:
    """One table, in one file or in several."""

    def __init__(
        self, files: list[Path], is_header: Callable[[list[str]], bool], comments: bool | None
    ) -> None:
        """`is_header` recognises a row of column names on sight, under however many titles."""
        self.is_header, self.skipped = is_header, set[str]()
        self.openings = {file: row for file in files if (row := next(numbered_rows(file), None))}
        if not self.openings:
            raise InputError(f"{files[0]} holds no rows. Check that it is the right file.")
        self.path = next(iter(self.openings))
        lines = list(islice(chain.from_iterable(map(numbered_rows, self.openings)), SAMPLE_ROWS))
        unmarked = [each for each in lines if not re.match(MARKED, each[1])]
        self.comments = bool(unmarked) and (
            _ids_are_numbers(unmarked) if comments is None else comments
        )
        texts = [line for _, line in (unmarked if self.comments else lines)]
        self.separator = max(SEPARATORS, key=lambda separator: self._fit(texts, separator))
        lines = self._without_comments(lines, unmarked) if self.comments else lines
        rows = [_cells(line, self.separator) for _, line in lines]
        self.width = _usual_width(rows)
        if self.width > MOST_COLUMNS:
            raise InputError(
                f"{self.path} has over {MOST_COLUMNS:,} columns. Save such an array with NumPy: "
                "edges in an .npz, features in an .npy for --features."
            )
        titles = self._count_titles(rows)
        for number, line in lines[:titles]:
            log.warning("%s: skipped line %d as a title: %r", self.path, number, line[:60])
        self.sample = [row for row in rows[titles:] if len(row) == self.width]
        self.first_line, self.top = lines[titles]
        self.starts, self.repeated = {self.path: self.first_line}, list[str]()

    def _fit(self, lines: list[str], separator: str) -> tuple[bool, bool, bool]:
        """Whether it cuts most lines alike; leaves no numbers side by side; and cuts every line."""
        rows = [_cells(line, separator) for line in lines]
        width = _usual_width(rows)
        alike = [row for row in rows if len(row) == width > 1]
        joined = any(re.fullmatch(JOINED if row[1:] else JOINED + "+", row[0]) for row in rows)
        # The last tells the commas between cells from the semicolons within a list.
        whole = self.is_header(rows[0]) or not any(re.search(r"[\t;|]", row[0]) for row in rows)
        every = separator != " " and alike == rows and whole
        return 2 * len(alike) >= len(rows), bool(alike) and not joined, every

    def _without_comments(
        self, lines: list[tuple[int, str]], unmarked: list[tuple[int, str]]
    ) -> list[tuple[int, str]]:
        """Words right above the numbers, one for each column, are a header."""
        above = lines[: lines.index(unmarked[0])][-1:]
        names, row = (_cells(x, self.separator) for _, x in [*above, *unmarked[:1] * 2][:2])
        header = len(names) == len(row) and is_number(row[0]) and not any(map(is_number, names))
        kept = above + unmarked if header else unmarked
        for number, line in lines:
            if (number, line) not in kept and len(_cells(line, self.separator)) == len(row):
                self._note_skip(self.path, number, COMMENT)
        return kept

    def commented_names(self) -> list[str]:
        """The last comment above the rows, if it has a cell for each column, as NumPy writes it."""
        lines = islice(next(line_blocks(self.path, 1 << 16)).numbered(), self.first_line - 1)
        comments = [line for _, line in lines if line.startswith(("#", "%"))]
        cells = _cells(comments[-1].lstrip("#% "), self.separator) if comments else []
        return cells if len(cells) == self.width else []

    def parts_start_alike(self) -> bool:
        return len(self.openings) > 1 and all(x == self.top for _, x in self.openings.values())

    def take_header(self) -> list[str]:
        """Make the first row the header, and skip it wherever it comes again."""
        names, *rows = self.sample
        self.starts[self.path] += 1
        later = {f: (n, _cells(x, self.separator)) for f, (n, x) in [*self.openings.items()][1:]}
        each_has_one = any(row == names for _, row in later.values())
        for file, (number, row) in later.items():
            if row == names:
                self.starts[file] = number + 1
            elif each_has_one or self.is_header(row) or sorted(row) == sorted(names):
                raise InputError(
                    f"{file} does not start with the header of {self.path.name}.\n"
                    "Give a folder with the parts of one table, and nothing else."
                )
        self.sample = [row for row in rows if row != names]
        cells = {cell for row in self.sample for cell in row}
        if any(not is_number(name) and name not in cells for name in names):
            self.repeated = [self.top, "\ufeff" + self.top]
        return names

    def _count_titles(self, rows: list[list[str]]) -> int:
        for at, row in enumerate(rows[: MOST_TITLES + 1]):
            if len(row) == self.width and self.is_header(row):
                return at
            if len(row) == self.width and any(map(is_number, row[:2])) and all(row[:2]):
                break
        ids = {cell for row in rows if len(row) == self.width for cell in row[:2]}
        for at, row in enumerate(rows[: min(MOST_TITLES, len(rows) - 1)]):
            words, fewer = [cell for cell in row if cell], self.width - len(row)
            prose = (abs(fewer) if self.separator == " " else fewer) > 1
            prose &= ids.isdisjoint(word for word in (row[0], row[-1]) if not is_number(word))
            lone = len(words) == 1 < self.width
            commented = len(row) != self.width and row[0].startswith(("#", "%"))
            if not (lone or prose or commented) or is_number(words[0]):
                return at
        return min(MOST_TITLES, len(rows) - 1)

    def batches(self) -> Iterator[Batch]:
        """All rows below the titles and the header, as text."""
        for file in self.openings:
            for lines, places, block in data_lines(file, self.starts.get(file, 1)):
                keep = ~self._skipped(file, lines, places, "#" in block.text or "%" in block.text)
                lines, places = (
                    (lines, places) if keep.all() else (lines.filter(keep), places[keep])
                )
                if len(lines):
                    yield self._parse(file, lines, places, block)

    def _skipped(self, file: Path, lines: Any, places: NDArray[Any], marks: bool) -> NDArray[Any]:
        found = {"a repeated header": flags(pc.is_in(lines, pa.array(self.repeated, pa.string())))}
        if self.comments and marks:
            quoted = _inside_quotes(pc.count_substring(lines, '"').to_numpy())
            found[COMMENT] = flags(pc.match_substring_regex(lines, MARKED)) & ~quoted
        for why, skipped in found.items():
            if skipped.any():
                self._note_skip(file, places[skipped][0], why)
        return np.asarray(np.any([*found.values()], axis=0))

    def _note_skip(self, file: Path, line: int, why: str) -> None:
        if why not in self.skipped:
            self.skipped.add(why)
            log.warning("%s: skipped line %d, and any like it, as %s.", file, line, why)

    def _parse(self, file: Path, lines: Any, places: NDArray[np.int64], block: Lines) -> Batch:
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
            self._row_starts(file, text, places)
            raise InputError(f"{file} is not a table: {str(error)[:200]}.") from error
        if len(table) != len(places):
            places = self._row_starts(file, text, places)
        return Batch([column.combine_chunks() for column in table.columns], places, file)

    def _row_starts(self, file: Path, text: str, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """The slow way through a block, for when its rows are not its lines or one is faulty."""
        reader, starts = csv.reader(io.StringIO(text), delimiter=self.separator, strict=True), [0]
        try:
            with _long_cells():
                for row in reader:
                    if len(row) != self.width:
                        raise csv.Error
                    starts.append(reader.line_num)
        except csv.Error:
            line = text.split("\n")[starts[-1]]
            expected = f"{self.width} cells separated by {self.separator!r}"
            expected += ", with quotes in pairs" * ('"' in line)
            expected += " (no blanks in ids, and see --format adjlist)" * (self.separator == " ")
            raise unexpected(file, int(places[starts[-1]]), line, expected) from None
        return places[starts[:-1]]


def flags(mask: Any) -> NDArray[np.bool_]:
    return np.asarray(mask.to_numpy(zero_copy_only=False), bool)


def numbered_rows(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that may be rows. NumPy wraps a long vector, which counts as one line here."""
    for first, text in line_blocks(path, 1 << 16):
        text = re.sub(r'"\[[^"]*\]"', lambda cell: cell[0].replace("\n", " "), text)
        yield from (each for each in Lines(first, text).numbered() if not re.match(NO_ROW, each[1]))


def data_lines(path: Path, start: int = 1) -> Iterator[tuple[Any, NDArray[np.int64], Lines]]:
    """Block by block, the lines from `start` on that may be rows, and their numbers."""
    for block in line_blocks(path):
        lines = pc.split_pattern(pa.array([block.text]), "\n").flatten()
        places = np.arange(block.first, block.first + len(lines))
        keep = ~flags(pc.match_substring_regex(lines, NO_ROW)) & (places >= start)
        if '"' in block.text:  # a line that continues a quoted cell is never a comment
            quotes = pc.count_substring(lines, '"').to_numpy() * (places >= start)
            keep |= _inside_quotes(quotes) & (quotes > 0)
        if keep.any():
            yield lines.filter(keep), places[keep], block


def _inside_quotes(quotes: NDArray[Any]) -> NDArray[np.bool_]:
    """Which lines start there, given how many each has."""
    return np.asarray((np.cumsum(quotes) - quotes) % 2 == 1)


def _ids_are_numbers(lines: list[tuple[int, str]]) -> bool:
    """Whether all lines below a header start with a number, and none holds a hashtag."""
    numbered = all(re.match(NUMBERED, line) for _, line in lines[1:] or lines)
    return numbered and not any(re.search(r'[\s,;|"][#%]\w', line) for _, line in lines)


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module's limit holds for the whole process, so put it back."""
    before = csv.field_size_limit(LONGEST_LINE)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        with _long_cells():
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except (csv.Error, StopIteration):
        cells = [line]
    return [cell.strip() for cell in cells] or [""]


def _usual_width(rows: list[list[str]]) -> int:
    """On a tie, that of the later rows: titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]
