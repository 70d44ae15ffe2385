"""Files of a run: written whole or not at all, and versioned."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from snimpi import disk
from snimpi.backends.base import HostArray
from snimpi.errors import InputError, RunError

FORMAT_VERSION = 1


class NewerFormatError(InputError):
    """The file is sound, but from a later snimpi."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"{path} cannot be written: {error.strerror or error}.\n"
            "What was saved before is whole. Make room, then go on with --resume."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with writing(path), disk.replacing(path) as new, new.open("wb") as file:
        yield file


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        save_arrays(file, arrays)


def save_arrays(file: BinaryIO | Path, arrays: Mapping[str, Any]) -> None:
    np.savez(file, **arrays, format_version=FORMAT_VERSION)


def read_arrays(path: Path, *, foreign: bool = True) -> dict[str, HostArray]:
    """Read an .npz, and check its checksums. Only a `foreign` file may lack a format version."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): _read_member(archive, name)
                for name in archive.namelist()
            }
        # The version comes last, so an archive whose directory is cut short lacks it.
        version = int(arrays.pop("format_version", 1) if foreign else arrays.pop("format_version"))
    except Exception as error:  # damage surfaces as a dozen kinds, from zipfile's to tokenize's
        raise InputError(f"{path} cannot be read as an .npz of plain arrays: {error}.") from error
    check_version(path, version)
    return arrays


def _read_member(archive: zipfile.ZipFile, name: str) -> HostArray:
    with archive.open(name) as member:
        array: HostArray = np.lib.format.read_array(member)
        if member.read(1):  # the checksum is only compared at the member's end
            raise ValueError(f"{name} is longer than its header says")
    return array


def write_json(path: Path, table: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **table}, indent=2, allow_nan=False)
    with replacing(path) as file:
        file.write(text.encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        table = dict(json.loads(path.read_bytes()))
        version = int(table["format_version"])
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as a file of a snimpi run: {error}.") from error
    check_version(path, version)
    return table


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this snimpi reads up to {FORMAT_VERSION}.\n"
            "Upgrade snimpi."
        )
