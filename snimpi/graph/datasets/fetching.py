"""Downloads public graphs into a cache."""

import logging
import os
import sys
from pathlib import Path

from snimpi.disk import cannot_write, scratch_beside
from snimpi.errors import InputError, RunError
from snimpi.graph.archives import is_archive, unpack
from snimpi.graph.datasets.catalogue import CATALOGUE, Download

log = logging.getLogger("snimpi")


def fetch(
    name: str, cache: str | os.PathLike[str] | None = None, mirror: str | None = None
) -> Path:
    """Return the path of a public graph for `partition`. Download it unless the cache has it.

    `mirror` is an address under which the same files lie, by their own names.
    """
    import pooch

    if (name := name.lower()) not in CATALOGUE:
        raise InputError(f"`{name}` is not one of {', '.join(CATALOGUE)}.")
    entry = CATALOGUE[name]
    home = Path(cache or os.environ.get("SNIMPI_CACHE") or pooch.os_cache("snimpi"))
    [first, *others] = entry.files
    target = home / (name if others or is_archive(Path(first)) else name + Path(first).suffix)
    try:
        if not target.exists():
            home.mkdir(parents=True, exist_ok=True)
            with scratch_beside(target) as stage:
                _move_in(_gather(entry, mirror or entry.address, stage), target)
    except OSError as error:
        raise cannot_write(target, error, "Make room, or choose another --cache.") from error
    return target


def _gather(entry: Download, address: str, stage: Path) -> Path:
    """Download the files, and return what is to be kept: a folder, or the only file."""
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20)
    for name, checksum in entry.files.items():
        log.info("Downloading %s", url := f"{address.rstrip('/')}/{name}")
        try:
            file = Path(pooch.retrieve(url, checksum, name, stage / "files", downloader=downloader))
        except requests.RequestException as error:
            raise RunError(
                f"{url} could not be downloaded: {error}\nTry again from a machine that reaches "
                "it (often only the login node), or use --mirror."
            ) from error
        except ValueError as error:
            raise InputError(f"{url} has a wrong checksum. Try another --mirror.") from error
    if is_archive(file):
        return unpack(file, stage / "unpacked", file.name)
    return file.parent if len(entry.files) > 1 else file


def _move_in(whole: Path, target: Path) -> None:
    try:
        whole.rename(target)
    except OSError:
        if not target.exists():  # else another job has just fetched it
            raise
