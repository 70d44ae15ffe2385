"""The files of one table: a single file, or the folder of parts that Spark or Dask writes."""

import re
from pathlib import Path


def part_files(path: Path) -> list[Path]:
    """In order. Nothing for a folder of unnumbered files, such as edges.csv and nodes.csv."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(path).parts)
    ]
    if not all(re.search("[0-9]|header", file.name) for file in files):
        return []
    return sorted(files, key=lambda file: ("header" not in file.name, _zero_filled(str(file))))


def _zero_filled(name: str) -> str:
    """So that part 2 comes before part 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)
