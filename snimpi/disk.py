"""Files appear whole or not at all, and replace only what snimpi wrote."""

import errno
import fcntl
import os
import shutil
import socket
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from snimpi.errors import InputError, RunError

MARK = "snimpi-scratch"  # in each scratch folder: names the host, and is locked while its job lives
IDLE_SECONDS = 3600
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 TOML: {error}.") from error


def require_own(path: Path, is_own: Callable[[Path], object]) -> None:
    """Refuse a file at `path` unless it is empty, or `is_own` knows it for snimpi's."""
    if os.path.exists(path) and not proves(lambda: is_empty(path) or is_own(path)):  # noqa: PTH110
        raise not_ours(path)


def proves(test: Callable[[], object]) -> bool:
    try:
        return bool(test())
    except Exception:  # someone else's file can fail a reader in any way
        return False


def is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is in the way, and snimpi cannot tell that it wrote it.\n"
        "Move it, or give another --out."
    )


def cannot_write(
    path: object, error: OSError, cure: str = "Give another --out."
) -> InputError | RunError:
    """Return the error for a failed write. A bad path is bad input, and a full disk is not."""
    kind = RunError if error.errno in FULL else InputError
    return kind(f"{path} cannot be written: {error.strerror or error}.\n{cure}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write at. That file then takes the place of `path`."""
    with scratch_beside(path) as scratch:
        yield scratch / "new"
        sync(scratch / "new")
        (scratch / "new").replace(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yield a private folder beside `target`, and clear killed jobs' folders there."""
    for left in target.parent.glob(f".*.partial-*/{MARK}"):
        with suppress(OSError), left.open("r+b") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not left.parent.is_symlink() and _abandoned(left.parent, mark.read()):
                _clear(left.parent, mark)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name[:40]}.partial-", dir=target.parent))
    try:
        with (folder / MARK).open("wb", buffering=0) as own:
            with suppress(OSError):  # where no job can lock, none clears
                fcntl.flock(own, fcntl.LOCK_EX)
                own.write(socket.gethostname().encode())  # only now may others trust the lock
            try:
                yield folder
            finally:
                _clear(folder, own)
    finally:
        with suppress(OSError):
            folder.rmdir()


def _abandoned(folder: Path, host: bytes) -> bool:
    """Judge another host's folder by its age, since some file systems keep locks per host."""
    if host == socket.gethostname().encode():
        return True
    return all(path.lstat().st_mtime < time.time() - IDLE_SECONDS for path in folder.rglob("*"))


def _clear(folder: Path, mark: BinaryIO) -> None:
    """Remove a scratch folder. Its mark goes last, and is closed first or NFS would keep it."""
    with suppress(OSError):
        for path in set(folder.iterdir()) - {folder / MARK}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        mark.close()
        shutil.rmtree(folder)
