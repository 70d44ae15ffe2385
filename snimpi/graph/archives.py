"""Sources that consist of several files: .zip and .tar archives, and a table's parts."""

import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from snimpi.errors import InputError
from snimpi.graph.limits import in_units
from snimpi.graph.source import reading

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2")
MOST_MEMBERS = 10_000


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.is_dir()


def unpack(archive: Path, folder: Path, name: object) -> Path:
    """Unpack plain files, none outside `folder`. Return the content without wrapping folders."""
    folder.mkdir()
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    with reading(name, tarfile.TarError):
        for count, (inner, size, stream) in enumerate(members(archive)):
            path = PureWindowsPath(inner)  # knows both kinds of slash, and drives
            if path.anchor or ".." in path.parts or stream is None:
                fault = "a link or device" if stream is None else "outside its folder"
                raise InputError(f"{name} holds {inner!r}, which is {fault}. Do not trust it.")
            if count >= MOST_MEMBERS:
                raise InputError(f"{name} holds over {MOST_MEMBERS:,} files. Unpack it yourself.")
            if size > shutil.disk_usage(folder).free:
                raise InputError(f"{name}: {inner} needs {in_units(size)} of disk. Make room.")
            if path.parts and path.parts[0] != "__MACOSX":
                target = folder.joinpath(*path.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(stream, file)
    while len(held := list(folder.glob("[!.]*"))) == 1:
        folder = held[0]
    return folder


def _zip_members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                with archive.open(member) as stream:
                    link = stat.S_ISLNK(member.external_attr >> 16)
                    yield member.filename, member.file_size, None if link else stream


def _tar_members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if not member.isdir():
                stream = archive.extractfile(member) if member.isfile() else None
                yield member.name, member.size, stream


def part_files(path: Path) -> list[Path]:
    """List a table's files in order: the file itself, or the parts that Spark or Dask wrote.

    A folder of unnumbered files, such as edges.csv and nodes.csv, has no parts.
    """
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(path).parts)
    ]
    if not all(re.search("[0-9]|header", file.name) for file in files):
        return []
    return sorted(files, key=lambda file: ("header" not in file.name, zero_filled(file)))


def zero_filled(path: Path) -> str:
    """Pad the numbers in a path, so that part 2 sorts before part 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), str(path))
