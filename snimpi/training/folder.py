"""The run folder, which rank 0 alone holds and writes."""

import errno
import fcntl
import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snimpi.errors import InputError
from snimpi.training.files import writing

if TYPE_CHECKING:  # importing it starts MPI, which those who only read a run do not need
    from snimpi.training.options import RunOptions

METRICS, MODEL, SUMMARY, SETTINGS = "metrics.jsonl", "model.npz", "summary.json", "run.json"
CHECKPOINTS, TRACE = "checkpoints", "trace"
# In the order of their removal, so that no checkpoint outlives its metrics.
RESULTS = (SUMMARY, CHECKPOINTS, METRICS, MODEL, SETTINGS, TRACE)

log = logging.getLogger("snimpi")


class RunFolder:
    """Taking it changes nothing in it; `begin` does, once the job is known to be sound."""

    def __init__(self, options: "RunOptions") -> None:
        self._options = options
        try:
            self.path = _new_folder() if options.out is None else Path(options.out)
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise InputError(
                f"{error.filename} cannot be used for a run: {error.strerror}.\nGive another --out."
            ) from error
        try:
            self._take_lock()
            self._refuse_to_overwrite()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def begin(self, first_epoch: int) -> list[dict[str, Any]]:
        """Drop what lies past `first_epoch`, and return the metrics before it."""
        with writing(self.path):
            for name in RESULTS if first_epoch == 0 else [SUMMARY]:
                _remove(self.path / name)
            (self.path / METRICS).touch()
            kept = [each for each in _lines(self.path / METRICS) if each[1]["epoch"] < first_epoch]
            os.truncate(self.path / METRICS, kept[-1][0] if kept else 0)
        return [record for _, record in kept]

    def append(self, record: dict[str, Any], *, durably: bool) -> None:
        with writing(self.path / METRICS), (self.path / METRICS).open("a") as file:
            print(json.dumps(record, allow_nan=False), file=file, flush=True)
            if durably:
                os.fsync(file.fileno())

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise InputError(
                    f"Another job is writing {self.path}.\nWait for it, or give another --out."
                ) from error
            log.warning("%s cannot be locked (%s): keep other jobs out of it.", self.path, error)

    def _refuse_to_overwrite(self) -> None:
        held = [name for name in RESULTS if (self.path / name).exists()]
        if not held or self._options.overwrite:
            return
        if not self._options.resume:
            raise InputError(
                f"{self.path} holds a run already ({held[0]}).\n"
                "Give another --out, --resume to go on with it, or --overwrite to replace it."
            )
        if SUMMARY in held and not any((self.path / CHECKPOINTS).glob("epoch-*")):
            raise InputError(
                f"{self.path} holds a finished run with no checkpoint to resume from.\n"
                f"Give another --out, with --init {self.path / MODEL} to start from its weights."
            )


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The record of each whole line. A killed job may have left its last line half written."""
    return [record for _, record in _lines(path)]


def _lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each sound record, with the offset at which its line ends."""
    end = 0
    for line in path.read_bytes().splitlines(keepends=True):
        end += len(line)
        try:
            record = json.loads(line)
            sound = line.endswith(b"\n") and record["epoch"] >= 0 and record["seconds"] >= 0
        except (ValueError, TypeError, KeyError):
            continue
        if sound:
            yield end, record


def _new_folder() -> Path:
    stem = time.strftime("%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count():
        path = Path("runs", f"{stem}-{attempt}" if attempt else stem)
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
