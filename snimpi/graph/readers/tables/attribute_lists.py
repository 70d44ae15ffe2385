"""Lists whose lines are no rows of cells: adjacency lists, and edges that end in a dict.

NetworkX writes the latter, as `0 1 {'weight': 2.5}`. Its `read_edgelist` would hold the graph in
memory, and fails on its own `np.float64(2.5)`.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from snimpi.errors import InputError
from snimpi.graph.readers.tables.delimited import SAMPLE_BLOCK, filled_lines
from snimpi.graph.readers.tables.parquet import is_parquet
from snimpi.graph.readers.tables.table import NETWORKX_ENDS, CellBatch, Table, flags, matches
from snimpi.graph.readers.text import line_blocks, unexpected

DICT = r"([ \t,;|])\{['}]"  # after the separator
COMMENT = r"^\s*[#%][^}]*$"
MOST_ATTRIBUTES = 1000


def adjacency_list(path: Path) -> Table:
    """Return the pairs in lines that hold an id and then its neighbours', between blanks."""

    def batches() -> Iterator[CellBatch]:
        for lines, places in filled_lines(path, " "):
            lines = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, "#.*", ""))
            for at in matches(lines, r"[,;{}()]|:(\s|$)").nonzero()[0]:
                raise unexpected(path, places[at], lines[at].as_py(), "plain ids between blanks")
            words = pc.utf8_split_whitespace(lines)
            others = pc.list_slice(words, 1)
            rows = pc.list_parent_indices(others).to_numpy()
            firsts = pc.list_element(words, 0).take(rows)
            yield CellBatch([firsts, others.flatten()], places[rows], path)

    return Table(path, ["u", "v"], batches, separator=" ", fixed=NETWORKX_ENDS)


def attribute_list(path: Path) -> Table | None:
    """Return a table with a column for each end and attribute, or None for another file."""
    if not path.is_file() or is_parquet(path):
        return None
    head = (x.as_py() for lines, _ in filled_lines(path, " ", SAMPLE_BLOCK) for x in lines)
    first = next((line for line in head if not re.match(COMMENT, line)), "")
    if not (match := re.search(DICT, first)) or not first.rstrip().endswith("}"):
        return None
    found = (re.findall(r"(?:\{|, )'([^']*)': ", block.text) for block in line_blocks(path))
    keys = list(dict.fromkeys(key for each in found for key in each))
    if len(keys) > MOST_ATTRIBUTES:
        raise InputError(f"{path} has over {MOST_ATTRIBUTES:,} attributes. Save fewer.")
    return Table(
        path, ["u", "v", *keys], lambda: _batches(path, match[1], keys), fixed=NETWORKX_ENDS
    )


def _batches(path: Path, separator: str, keys: list[str]) -> Iterator[CellBatch]:
    end = rf"\([^()]*\)|[^{separator}]+"  # a tuple holds blanks, but shows where it ends
    pattern = rf"^\s*(?P<u>{end})[{separator}](?P<v>{end})[{separator}](?P<data>\{{.*\}})\s*$"
    for lines, places in filled_lines(path, re.escape(separator)):
        keep = ~matches(lines, COMMENT)
        lines, places = lines.filter(keep), places[keep]
        cells = pc.extract_regex(lines, pattern)
        if (wrong := flags(cells.is_null())).any():
            expected = "two ids and a dict (save ids that hold blanks with delimiter='\\t')"
            raise unexpected(path, places[wrong][0], lines[int(wrong.argmax())].as_py(), expected)
        *columns, data = cells.flatten()
        for key in keys:
            value = rf"(?:\{{|, )'\Q{key}\E': (?:np\.\w+\()?'?(?P<value>[^,)}}']*)"
            columns += pc.extract_regex(data, value).flatten()
        yield CellBatch(columns, places, path)
