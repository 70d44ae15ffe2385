"""The run folder, which rank 0 alone holds and writes."""

import errno
import fcntl
import json
import logging
import os
import re
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from snimpi.disk import is_empty, not_ours, proves
from snimpi.errors import InputError
from snimpi.options import Options, option
from snimpi.runs.files import write_json, writing
from snimpi.runs.migration import migrate_counts, migrate_file_name
from snimpi.runs.record import SETTINGS, SUMMARY, Record

METRICS, MODEL, CHECKPOINTS, TRACE = "metrics.jsonl", "model.npz", "checkpoints", "trace"
# In the order of their removal, so that no checkpoint outlives its metrics. run.json is only ever
# replaced, so that what a kill leaves of the others can still be told for a run's.
RESULTS = (SUMMARY, CHECKPOINTS, METRICS, MODEL, TRACE)
OWN_FILES = re.compile(
    r"""  (run|summary)\.json | metrics\.jsonl | model\.npz
        | checkpoints/epoch-\d{6,}/(shared|rank-\d+)\.npz
        | trace/(earlier-\d+/)?(index|rank-\d+(\.\d+)?)\.h5
        | (checkpoints|trace)/\.[^/]+\.partial-\w{8}/.+""",
    re.VERBOSE,
)
SECONDS = {"s": 1, "m": 60, "h": 3600}

log = logging.getLogger("snimpi")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    out: str | None = option(None, "the run's folder (default: a new one in runs/)", metavar="RUN")
    overwrite: bool = option(False, "replace the run that is in that folder")
    checkpoint_every: int | str | None = option(
        None, "epochs between checkpoints, or a time such as 90s, 10m or 2h", metavar="N|TIME"
    )
    resume: bool = option(False, "go on from the folder's newest checkpoint, if it has one")

    def __post_init__(self) -> None:
        super().__post_init__()
        every = str(self.checkpoint_every)
        if re.fullmatch(r"[0-9]{1,18}", every) and int(every):
            object.__setattr__(self, "checkpoint_every", int(every))
        elif self.checkpoint_every is not None and not self.checkpoint_seconds:
            raise InputError(
                "--checkpoint-every takes a whole number, at least 1, "
                f"or a time such as 90s, 10m or 2h, not {self.checkpoint_every!r}."
            )
        if self.resume and self.out is None:
            raise InputError("--resume needs --out RUN, the folder to resume in.")
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite contradict each other. Give one of them.")

    @property
    def checkpoint_seconds(self) -> float | None:
        match = re.fullmatch(r"([0-9]*\.?[0-9]+)([smh])", str(self.checkpoint_every))
        return float(match[1]) * SECONDS[match[2]] if match else None


class RunFolder:
    """The locked folder of a run. Nothing in it changes until `begin`, when the job is checked."""

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._metrics: TextIO | None = None
        try:
            self.path = new_folder() if options.out is None else Path(options.out)
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise InputError(
                f"{error.filename} cannot be used for a run: {error.strerror}.\nGive another --out."
            ) from error
        try:
            self._take_lock()
            with writing(self.path):
                self._refuse_to_overwrite()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._metrics:
            with suppress(OSError):  # each line is flushed, so `append` has reported it
                self._metrics.close()
        self._lock.close()

    def begin(self, first_epoch: int, settings: Record) -> list[dict[str, Any]]:
        """Drop what lies past `first_epoch`, and return the metrics before it."""
        later = [path for path in saved_checkpoints(self.path) if epochs_of(path) > first_epoch]
        places = [self.path / name for name in RESULTS]
        doomed = [self.path / SUMMARY, *reversed(later)] if first_epoch else places
        with writing(self.path):
            if stranger := first_stranger(self.path, doomed):
                raise not_ours(stranger)
            for path in doomed:
                _remove(path)
            write_json(self.path / SETTINGS, settings)
            # Held open, since opening a file is slow on NFS and Lustre.
            self._metrics = (self.path / METRICS).open("a")
            kept = [each for each in _lines(self.path / METRICS) if each[1]["epoch"] < first_epoch]
            os.truncate(self.path / METRICS, kept[-1][0] if kept else 0)
        return [record for _, record in kept]

    def append(self, record: dict[str, Any], *, durably: bool) -> None:
        assert self._metrics
        with writing(self.path / METRICS):
            print(json.dumps(record, allow_nan=False), file=self._metrics, flush=True)
            if durably:
                os.fsync(self._metrics.fileno())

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
        places = [self.path / name for name in (*RESULTS, SETTINGS)]
        held = [path.name for path in places if any(_files(path))]
        resumes = self._options.resume and bool(saved_checkpoints(self.path))
        stranger = None if resumes else first_stranger(self.path, places)
        if not _holds_a_run(self.path):
            files = (file for path in places for file in _files(path) if not is_empty(file))
            stranger = next(files, stranger)
        if stranger:
            raise not_ours(stranger)
        if not held or self._options.overwrite:
            return
        if not self._options.resume:
            raise InputError(
                f"{self.path} holds a run already ({held[0]}).\n"
                "Give another --out, --resume to go on with it, or --overwrite to replace it."
            )
        if SUMMARY in held and not resumes:
            raise InputError(
                f"{self.path} holds a finished run with no checkpoint to resume from.\n"
                f"Give another --out, with --init {self.path} to start from its weights."
            )


def saved_checkpoints(run: Path) -> list[Path]:
    """Return the folders of a run's checkpoints, the oldest first."""
    found = (run / CHECKPOINTS).glob("epoch-*")
    return sorted((p for p in found if re.fullmatch(r"epoch-\d{6,}", p.name)), key=epochs_of)


def epochs_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("epoch-"))


def first_stranger(run: Path, places: list[Path]) -> Path | None:
    """Return the first file at or under these places whose name is not one that a run writes."""
    files = (file for place in places for file in _files(place))
    names = ((file, migrate_file_name(str(file.relative_to(run)))) for file in files)
    return next((file for file, name in names if not OWN_FILES.fullmatch(name)), None)


def _files(place: Path) -> Iterator[Path]:
    """Yield the files under `place`. A link is a file, unless it leads to an empty folder."""
    if place.is_dir() and not place.is_symlink():
        yield from (file for entry in sorted(place.iterdir()) for file in _files(entry))
    elif os.path.lexists(place) and not (place.is_dir() and not any(place.iterdir())):
        yield place


def _holds_a_run(path: Path) -> bool:
    """A folder holds a run if the content of any one file proves it. The rest may be damaged."""

    def is_record(file: Path) -> bool:
        record = json.loads(file.read_bytes())
        return "format_version" in record and "fingerprint" in record["graph"]

    def is_checkpoint(folder: Path) -> bool:
        with zipfile.ZipFile(folder / "shared.npz") as archive:
            return {"notes.npy", "format_version.npy"} <= set(archive.namelist())

    proofs = [partial(is_record, path / name) for name in (SETTINGS, SUMMARY)]
    proofs += [partial(is_checkpoint, folder) for folder in saved_checkpoints(path)]
    return any(map(proves, proofs))


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Return the record of each whole line. A killed job may have left the last half written."""
    return [migrate_counts(record) for _, record in _lines(path)]


def _lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each sound record, with the offset at which its line ends."""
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


def new_folder() -> Path:
    path = stem = Path("runs", time.strftime("%Y%m%d-%H%M%S"))
    stem.parent.mkdir(exist_ok=True)
    attempt = 0
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        path = Path(f"{stem}-{(attempt := attempt + 1)}")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif not path.is_dir():  # a link to an empty folder says where the user wants the files
        path.unlink(missing_ok=True)
