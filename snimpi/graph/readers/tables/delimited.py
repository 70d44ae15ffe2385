"""Delimited text. This module finds the separator and the lines that are rows; pyarrow parses."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables.table import SAMPLE_ROWS, CellBatch, flags, matches
from snimpi.graph.readers.text import line_blocks, unexpected
from snimpi.graph.settings import SEPARATORS, PartitionOptions
from snimpi.graph.spelling import is_number

log = logging.getLogger("snimpi")
MOST_TITLES = 10
SAMPLE_BLOCK = 1 << 16  # characters that are read at a time for the sample
MOST_COLUMNS = 100_000
MARKED = r"^\s*[#%]"  # a comment, or an id such as #python
PROSE = r'^\s*"?[#%][#%!*=-]*( |[\s,;]*$)'  # a mark that stands alone
QUOTED = r'"[^"]*(?:""[^"]*)*"'
IsHeader = Callable[[list[str]], bool]


class Delimited:
    """One table of text, in one file or in several."""

    def __init__(self, files: list[Path], is_header: IsHeader, options: PartitionOptions) -> None:
        """`is_header` recognises a row of column names, under however many titles."""
        self.is_header, self.comments = is_header, options.comments
        self.header: list[str] = []
        self.repeated: list[str] = []  # the header's line, if it is to be skipped further down
        self.warned = set[str]()
        self.tops = {file: top for file in files if (top := next(self._numbered(file), None))}
        if not self.tops:
            raise InputError(f"{files[0]} holds no rows. Check that it is the right file.")
        self.path = next(iter(self.tops))
        self.opening = next(line_blocks(self.path, SAMPLE_BLOCK)).text[:4096]
        sample = list(islice(chain.from_iterable(map(self._numbered, self.tops)), SAMPLE_ROWS))
        texts = [line for _, line in sample if not re.match(PROSE, line)] or [sample[0][1]]
        voters = [*dropwhile(re.compile(MARKED).match, texts)] or texts
        self.separator = _choose_separator(self.path, voters, is_header, options.separator)
        self.width = _usual_width(_widths(_tidy(pa.array(voters), self.separator), self.separator))
        if self.width > MOST_COLUMNS:
            raise InputError(
                f"{self.path} has over {MOST_COLUMNS:,} columns. Save such an array with NumPy: "
                "edges in an .npz, features in an .npy for --features."
            )
        unmarked = (self.cells(line) for line in texts if not re.match(MARKED, line))
        rows = [row for row in unmarked if len(row) == self.width]
        numeric = [all(map(is_number, column)) for column in zip(*rows[1:] or rows, strict=True)]
        hashtags = any(re.match(r"[#%]+\w", cell) for row in rows for cell in row)
        self.has_numbers, self.numeric_ids = any(numeric), any(numeric[:1]) and not hashtags
        self._find_first_row(sample)

    def _numbered(self, file: Path) -> Iterator[tuple[int, str]]:
        """Yield the lines that may be rows, after their numbers."""
        for lines, places in filled_lines(file, "[\t;|,]", SAMPLE_BLOCK):
            for place, line in zip(places, lines, strict=True):
                if self.comments is False or not re.match(PROSE, line.as_py()):
                    yield int(place), line.as_py()

    def _find_first_row(self, sample: list[tuple[int, str]]) -> None:
        lines = _tidy(pa.array([line for _, line in sample]), self.separator)
        widths = _widths(lines, self.separator)
        kept = np.flatnonzero(~self._sort_marked(lines, widths)[0])
        if not len(kept):
            raise InputError(f"{self.path} holds only comments. Drop --comments.")
        titles = self._count_titles([self.cells(sample[at][1]) for at in kept])
        for number, line in (sample[at] for at in kept[:titles]):
            log.warning("%s: skipped line %d as a title: %r", self.path, number, line[:60])
        self.tops[self.path] = number, line = sample[first := kept[titles]]
        if widths[first] != self.width:
            raise self._misfit(self.path, number, line)
        columns = self._parse(lines.take([at for at in kept[titles:] if widths[at] == self.width]))
        cells = (pc.utf8_trim_whitespace(column).to_pylist() for column in columns)
        self.sample = [list(row) for row in zip(*cells, strict=True)]

    def _count_titles(self, rows: list[list[str]]) -> int:
        """Count the lines above a header, or else the first lines that cannot be faulty rows."""
        for at, row in enumerate(rows[: MOST_TITLES + 1]):
            if len(row) == self.width and self.is_header(row):
                return at
            numbered = any(map(is_number, row[:2])) and all(row[:2])
            if len(row) == self.width and numbered and not re.match(MARKED, row[0]):
                break
        ids = {cell for row in rows if len(row) == self.width for cell in row[:2]}
        for at, row in enumerate(rows[: min(MOST_TITLES, len(rows) - 1)]):
            words, fewer = [cell for cell in row if cell], self.width - len(row)
            prose = (abs(fewer) if self.separator == " " else fewer) > 1
            prose &= ids.isdisjoint(word for word in (row[0], row[-1]) if not is_number(word))
            lone = len(words) == 1 < self.width
            commented = len(row) != self.width and re.match(MARKED, row[0])
            if not (lone or prose or commented) or any(map(is_number, words[:1])):
                return at
        return min(MOST_TITLES, len(rows) - 1)

    def cells(self, line: str) -> list[str]:
        return _rough_cells(line, self.separator)

    def last_comment(self) -> str:
        """Return the comment right above the first row, where NumPy writes the columns' names."""
        lines, places = next(filled_lines(self.path, re.escape(self.separator), SAMPLE_BLOCK))
        above = lines.filter(places < self.tops[self.path][0]).to_pylist()
        return str(above[-1]) if above and re.match(MARKED, above[-1]) else ""

    def parts_start_alike(self) -> bool:
        return len(self.tops) > 1 and len({line for _, line in self.tops.values()}) == 1

    def take_header(self) -> list[str]:
        """Make the first row the header, and skip that line wherever it comes again."""
        self.header, *rows = self.sample
        self.sample = [row for row in rows if row != self.header]
        names = self.cells(top := self.tops[self.path][1])
        firsts = {file: self.cells(line) for file, (_, line) in self.tops.items()}
        for file, row in firsts.items():
            if row == names:
                self.tops[file] = self.tops[file][0] + 1, top
            elif [*firsts.values()].count(names) > 1 or self.is_header(row) or {*row} == {*names}:
                raise InputError(
                    f"{file} does not start with the header of {self.path.name}.\n"
                    "Give a folder with the parts of one table, and nothing else."
                )
        cells = {cell for row in self.sample for cell in row}
        if any(not is_number(name) and name not in cells for name in self.header):
            self.repeated = [top, "\ufeff" + top]
        return self.header

    def batches(self) -> Iterator[CellBatch]:
        """Yield all rows below the titles and the header, as text."""
        for file, (start, _) in self.tops.items():
            for raw, places in filled_lines(file, re.escape(self.separator)):
                lines, below = _tidy(raw, self.separator), places >= start
                widths = _widths(lines, self.separator)
                comments, doubts = self._sort_marked(lines, widths)
                again = flags(pc.is_in(raw, pa.array(self.repeated, pa.string())))
                self._warn(file, places[again & below], "a repeated header")
                if self.comments is None:
                    skipped = comments & below | doubts & ~below & (not self.numeric_ids)
                    self._warn(
                        file,
                        places[skipped & (widths == self.width)],
                        "a comment (see --no-comments)",
                    )
                rows = below & ~comments & ~again
                for at in np.flatnonzero(rows & doubts):
                    raise InputError(
                        f"{file}, line {places[at]}: {raw[at].as_py()[:60]!r} may be a comment or "
                        "a row.\nGive --comments to skip such lines, or --no-comments to read them."
                    )
                for at in np.flatnonzero(rows & (widths != self.width)):
                    raise self._misfit(file, places[at], raw[at].as_py())
                if rows.any():
                    yield CellBatch(self._parse(lines.filter(rows)), places[rows], file)

    def _sort_marked(self, lines: Any, widths: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Flag the lines with a leading # or % that are comments, and those that are in doubt.

        The other such lines are rows, whose first cell is an id such as `#python` or `##ing`.
        """
        none = np.zeros(len(lines), bool)
        if not _hold(lines, b"#", b"%"):
            return none, none
        marked, prose = matches(lines, MARKED), matches(lines, PROSE)
        if self.comments:
            return marked | prose, none
        fits = widths == self.width
        misfits = ~fits & (prose | marked & ((widths == 1) | self.numeric_ids))
        if self.comments is False:
            return misfits, none
        if self.numeric_ids:  # below a header, `#3,4` may be a row or one that was switched off
            return prose | misfits | marked & (not self.header), marked
        return misfits | prose & ~matches(lines, "[0-9]") & self.has_numbers, prose

    def _warn(self, file: Path, places: NDArray[Any], what: str) -> None:
        if len(places) and what not in self.warned:
            self.warned.add(what)
            log.warning("%s: skipped line %d, and any like it, as %s.", file, places[0], what)

    def _misfit(self, file: Path, number: int, line: str) -> InputError:
        expected = f"{self.width} cells separated by {self.separator!r}"
        expected += ", with quotes in pairs" * ('"' in line)
        expected += " (no blanks in ids, and see --format adjlist)" * (self.separator == " ")
        return unexpected(file, number, line, expected)

    def _parse(self, lines: Any) -> list[Any]:
        """Cut lines of the right width into columns of text."""
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py()
        delimiter = "\x1f" if self.separator == "::" else self.separator  # pyarrow takes only one
        text = text.replace(self.separator, delimiter)
        data = f"\n{text}\n".replace("\r", "\n").encode()
        names = [str(column) for column in range(self.width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return [column.combine_chunks() for column in table.columns]


def filled_lines(path: Path, separator: str, size: int = 0) -> Iterator[tuple[Any, NDArray[Any]]]:
    """Yield, block by block, the lines that are not empty and their numbers.

    `separator` is a pattern. A line break in a quoted cell becomes a carriage return, which text
    files are read without, so that each row is one line.
    """
    cell = re.compile(rf"(?m)(?:^|(?<={separator})) *{QUOTED}(?= *(?:{separator}|$))")
    for first, text in line_blocks(path, size):
        lines = pc.split_pattern(pa.array([text]), "\n").flatten()
        places = first + np.arange(len(lines))
        if '"' in text and (pc.count_substring(lines, '"').to_numpy() % 2).any():
            text = cell.sub(lambda found: found[0].replace("\n", "\r"), text)
            lines = pc.split_pattern(pa.array([text]), "\n").flatten()
            spans = pc.count_substring(lines, "\r").to_numpy() + 1
            places = first + spans.cumsum() - spans
        if (filled := ~matches(lines, rf'^(?:[\s\v\pZ\x1a]|{separator}|"")*$')).any():
            yield lines.filter(filled), places[filled]


def _hold(lines: Any, *pieces: bytes) -> bool:
    """Whether the lines may hold any of the pieces. A search line by line is far slower."""
    text = lines.buffers()[2].to_pybytes()
    return any(piece in text for piece in pieces)


def _tidy(lines: Any, separator: str) -> Any:
    """Remove the padding that pyarrow would take for cells, or that would hide a quote from it."""
    if separator == " ":
        lines = pc.utf8_trim_whitespace(lines)
        padded = _hold(lines, b"  ", b"\t")
        return pc.replace_substring_regex(lines, "[ \t]+", " ") if padded else lines
    if _hold(lines, b' "'):
        return pc.replace_substring_regex(lines, f"(^|{re.escape(separator)}) *({QUOTED})", r"\1\2")
    return lines


def _widths(lines: Any, separator: str) -> NDArray[Any]:
    """Count the cells of each tidy line. A line that leaves a quote open has none."""
    unclosed: Any = False
    if _hold(lines, b'"'):
        start = f"(^|{re.escape(separator)})"
        lines = pc.replace_substring_regex(lines, start + QUOTED, r"\1")
        unclosed = matches(lines, start + '"|\r')
    return np.where(unclosed, 0, pc.count_substring(lines, separator).to_numpy() + 1)


def _usual_width(widths: NDArray[Any]) -> int:
    """Return the commonest width. The later lines win a tie, since titles come first."""
    return int(Counter(widths[widths > 0][::-1].tolist() or [1]).most_common(1)[0][0])


def _rough_cells(line: str, separator: str) -> list[str]:
    """Cut a line of any width, well enough to judge it but not to read it."""
    line = re.sub(QUOTED, lambda cell: cell[0].replace(separator, "_"), line)
    cells = line.split(None if separator == " " else separator) or [""]
    return [cell.strip(' \t"') for cell in cells]


def _choose_separator(path: Path, lines: list[str], is_header: IsHeader, told: str | None) -> str:
    """Score each separator once over the sample. Of equals, the first in `SEPARATORS` wins."""
    cut: dict[str, list[str]] = {}  # the lines that each separator cuts alike, if most are
    for separator in SEPARATORS.values():
        widths = _widths(_tidy(pa.array(lines), separator), separator)
        alike = widths == max(_usual_width(widths), 2)
        if separator == "::" and told != "colons":  # which also occur in ids, as in `std::map`
            alike &= matches(pa.array(lines), r'(?i)^[\s"]*([0-9]+|\w*id)[\s"]*::')
        if 2 * alike.sum() >= len(lines):
            cut[separator] = [lines[at] for at in np.flatnonzero(alike)]

    if told and SEPARATORS[told] in cut:  # the other table of a graph may have another separator
        return SEPARATORS[told]

    def score(separator: str) -> tuple[bool, bool]:
        rows = [_rough_cells(line, separator) for line in cut[separator]]
        headed = any(map(is_header, rows[: MOST_TITLES + 1]))
        # A comma that leaves a semicolon in the first cell is a decimal comma.
        clean = headed or not any(re.search("[\t;|]", row[0]) for row in rows)
        return separator != " " and len(rows) == len(lines) and clean, headed

    scores = {separator: score(separator) for separator in cut}
    best = max(scores, key=scores.__getitem__, default="\t")
    if best == " " or " " not in cut or scores[best][1]:
        return best
    return _blanks_or(best, path, cut[best], lines if len(cut[" "]) == len(lines) else [])


def _blanks_or(separator: str, path: Path, rows: list[str], spaced: list[str]) -> str:
    """Decide between blanks and a separator that cuts `rows`, where no header shows which it is.

    `spaced` is the whole sample if blanks cut every line of it alike, or else empty.
    """
    # A comma in `1 2 0,5` or `"a" "b" 0,5` is a decimal comma.
    if all(re.match(rf"\s*(\d+\s+\d+\s+\d+,\d+\s*$|{QUOTED} +[^\s,;|])", row) for row in rows):
        return " "
    uncut = [line for line in spaced if line not in rows and not re.match(MARKED, line)]
    if uncut and separator == "\t":  # tabs and blanks are mixed
        return " "
    padded = separator + " " in rows[0]
    if not padded and (uncut or all(re.match(r"\s*\d+ +\d+\b", row) for row in rows)):
        raise InputError(
            f"{path}: either {separator!r} or blanks could separate the cells of {rows[0][:60]!r}."
            f"\nGive --separator, one of {', '.join(SEPARATORS)}."
        )
    return separator
