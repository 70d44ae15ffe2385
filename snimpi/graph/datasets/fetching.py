"""Downloads public graphs into a cache."""

import logging
import os
import sys
from pathlib import Path

from snimpi.disk import scratch_beside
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
        raise InputError(
            f"{target} cannot be written: {error.strerror}.\nMake room, or choose another --cache."
        ) from error
    return target


def _gather(entry: Download, address: str, stage: Path) -> Path:
    files = [
        _download(f"{address.rstrip('/')}/{name}", checksum, stage / "files" / name)
        for name, checksum in entry.files.items()
    ]
    if len(files) > 1:
        return stage / "files"
    return unpack(files[0], stage / "unpacked", files[0].name) if is_archive(files[0]) else files[0]


def _download(url: str, checksum: str | None, path: Path) -> Path:
    import pooch
    import requests

    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20)
    try:
        pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    except requests.RequestException as error:
        raise RunError(
            f"{url} could not be downloaded: {error}\n"
            "Try again from a machine that reaches it (often only the login node), or use --mirror."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{url} does not have the expected checksum. Try another --mirror."
        ) from error
    return path


def _move_in(whole: Path, target: Path) -> None:
    try:
        whole.rename(target)
    except OSError:
        if not target.exists():  # else another job has just fetched it
            raise
