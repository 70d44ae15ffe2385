"""Text files, plain or gzip, a block of whole lines at a time."""

import gzip
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph import limits
from snimpi.graph.source import reading

LONGEST_LINE = 1 << 26
FAULTS = ValueError, OverflowError, DeprecationWarning


class Lines(NamedTuple):
    first: int  # its number, from 1
    text: str  # with "\n" between the lines

    def numbered(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n"), self.first)


def line_blocks(path: Path, size: int = 0) -> Iterator[Lines]:
    """Yield blocks of about `size` characters, which end outside double quotes if they can."""
    if path.exists() and not path.is_file():  # a pipe would lose what the first look took
        raise InputError(f"{path} is not a regular file. Save its content to one first.")
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    first, size = 1, size or limits.BLOCK_ENTRIES
    with reading(path), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            while text := file.read(size) + file.readline(LONGEST_LINE):
                if text.count('"') % 2:
                    text += _through_next_quote(file)
                if "\0" in text:
                    raise UnicodeError
                if len(text) > LONGEST_LINE and max(map(len, text.split("\n"))) >= LONGEST_LINE:
                    raise InputError(f"{path} has a line of over {LONGEST_LINE - 1:,} characters.")
                yield Lines(first, text.removesuffix("\n"))
                first += text.count("\n")
        except UnicodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _through_next_quote(file: Any) -> str:
    lines = [""]
    while len(lines) < 1000 and lines[-1].count('"') % 2 == 0:
        lines.append(file.readline(LONGEST_LINE))
    return "".join(lines)


def number_blocks(
    path: Path,
    blocks: Iterable[Lines],
    dtype: Any,
    expected: str,
    promised: int | None = None,
    valid: Callable[[Any], Any] | None = None,
    delimiter: str | None = None,
) -> Iterator[NDArray[Any]]:
    """Parse each line as one record of `dtype`. Blank lines and `%` comments are skipped."""

    def parse(rows: list[str]) -> NDArray[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("error", DeprecationWarning)  # old NumPy would truncate 1.5
            warnings.simplefilter("ignore", UserWarning)  # that there are no rows
            records = np.loadtxt(rows, [("row", dtype)], "%", delimiter, ndmin=1)["row"]
        if valid and not valid(records):
            raise ValueError
        return np.asarray(records)

    found = 0
    for first, text in blocks:
        found += len(records := parse_lines(path, text.split("\n"), count(first), parse, expected))
        if promised is None or found <= promised:
            yield records
    if promised is not None:
        check_count(path, found, promised, "rows")


def parse_lines(
    path: Path, rows: list[str], numbers: Iterable[int], parse: Callable[..., Any], expected: str
) -> Any:
    """Return `parse(rows)`. If that fails, find the first line at fault by halving."""
    with suppress(*FAULTS):
        return parse(rows)
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            parse(rows[low:middle])
            low = middle
        except FAULTS:
            high = middle
    raise unexpected(path, next(islice(numbers, low, None)), rows[low], expected)


def unexpected(path: Path, number: int, line: str, expected: str) -> InputError:
    return InputError(
        f"{path}, line {number}: expected {expected}, but found {line.strip()[:60]!r}.\n"
        "Correct the line or, if the file is cut short, copy it again."
    )


def header_and_body(path: Path) -> tuple[int, str, Iterator[Lines]]:
    """Return the number and text of the first line that is no comment, and the lines after it."""
    for block in (blocks := line_blocks(path)):
        for number, line in block.numbered():
            if line.strip() and not line.lstrip().startswith("%"):
                rest = block.text.split("\n", number - block.first + 1)[number - block.first + 1 :]
                return number, line, chain([Lines(number + 1, text) for text in rest], blocks)
    raise InputError(f"{path} holds no graph. Check that it is the right file, and whole.")


def whole_numbers(line: str) -> list[int]:
    """Return the line's numbers, or an empty list if it holds anything but digits and blanks."""
    words = line.split()
    valid = all(word.isascii() and word.isdigit() and len(word) < 19 for word in words)
    return [int(word) for word in words] if valid else []


def check_count(path: object, found: int, promised: int, things: str) -> None:
    if found != promised:
        raise InputError(
            f"{path} holds {found:,} {things}, where {promised:,} are declared.\n"
            "It is cut short or its counts are wrong: copy it again, or correct them."
        )
