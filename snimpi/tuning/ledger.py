"""A search's folder, which several jobs may share: its trials, who runs which, and best.toml."""

import errno
import fcntl
import json
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from snimpi.disk import cannot_write, require_own
from snimpi.errors import InputError
from snimpi.options import flag
from snimpi.runs.files import read_json, replacing, write_json
from snimpi.runs.record import SETTINGS, Record
from snimpi.tasks.metric_names import LOWER_IS_BETTER, format_score

TRIALS, BEST, LOCKS = "trials.json", "best.toml", ".trials.lock"
SIGNATURE = "# Written by snimpi tune"
MOST_DEATHS = 3  # of jobs in one trial, which then is the likely cause

log = logging.getLogger("snimpi")


class Trial(msgspec.Struct):
    number: int
    drawn: Record  # as Optuna gave them
    settings: Record  # those that fit each other
    status: str = "unfinished"  # or finished, pruned, diverged or failed
    deaths: int = 0  # a job counts its own death until it has recorded another outcome
    metric: str = ""
    valid_score: float | None = None
    curve: dict[int, float] = {}  # the validation score by epoch

    @property
    def name(self) -> str:
        return f"trial-{self.number}"

    def merit(self, score: float | None) -> float:
        """Return a score in such a form that more is better."""
        return -math.inf if score is None else -score if self.metric in LOWER_IS_BETTER else score


def ranked(trials: list[Trial]) -> list[Trial]:
    """Return the finished trials from the best down, and then the others."""
    return sorted(trials, key=lambda t: (t.status != "finished", -t.merit(t.valid_score)))


class Ledger:
    """Rank 0's view of the folder. Its locks end with its process, so a kill leaves none behind.

    Byte 0 of the lock file guards the ledger, and byte N + 1 says that a job is running trial N.
    """

    def __init__(self, path: Path, search: Record) -> None:
        """`search` has the `graph`, `space` and `given` settings, on which all jobs must agree."""
        self._path, self._search = path, msgspec.json.decode(msgspec.json.encode(search))
        require_own(path / BEST, lambda file: file.read_text("utf-8").startswith(SIGNATURE))
        require_own(path / TRIALS, lambda file: b'"format_version"' in file.read_bytes())
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._locks = (path / LOCKS).open("a")
        except OSError as error:
            raise cannot_write(path, error) from error

    def close(self) -> None:
        self._locks.close()

    def trials(self) -> list[Trial]:
        """Read the trials. Another search may take the folder over until a run has begun in it."""
        stored = read_json(self._path / TRIALS) if (self._path / TRIALS).exists() else {}
        if stored.get("search") == self._search:
            try:
                return msgspec.convert(stored.get("trials"), list[Trial], str_keys=True)
            except msgspec.ValidationError as error:
                raise InputError(f"{self._path / TRIALS} is damaged: {error}.") from None
        if (self._path / SETTINGS).exists() or any(self._path.glob(f"trial-*/**/{SETTINGS}")):
            raise InputError(
                f"{self._path} holds {self._other(stored.get('search'))}.\n"
                "Give the same graph, flags and space to go on with a search, or another --out."
            )
        return []

    def _other(self, search: Any) -> str:
        if not isinstance(search, dict) or search.keys() != self._search.keys():
            return "runs that no search has recorded"
        then, now = search["given"], self._search["given"]
        if changed := [flag(name) for name in then | now if then.get(name) != now.get(name)]:
            return f"a search with another {', '.join(changed)}"
        same_graph = search["graph"] == self._search["graph"]
        return "a search of another space" if same_graph else "a search on another graph or split"

    def claim(self, wanted: int, draw: Callable[[int, list[Trial]], Trial | None]) -> Trial | None:
        """Take a trial that its job has left, or else a new one, until there are `wanted`."""
        with self._editing() as trials:
            for trial in trials:
                if trial.status == "unfinished" and self._lock(trial.number + 1, fcntl.LOCK_NB):
                    if trial.deaths < MOST_DEATHS:
                        trial.deaths += 1
                        return trial
                    trial.status = "failed"
            if len(trials) >= wanted or not (new := draw(len(trials), trials)):
                return None
            self._lock(new.number + 1, fcntl.LOCK_NB)
            new.deaths = 1
            trials.append(new)
            return new

    def record(self, trial: Trial) -> None:
        with self._editing() as trials:
            trials[trial.number] = msgspec.structs.replace(trial, deaths=trial.deaths - 1)

    @contextmanager
    def _editing(self) -> Iterator[list[Trial]]:
        self._lock(0)
        try:
            yield (trials := self.trials())
            if trials and (best := ranked(trials)[0]).status == "finished":
                self._write_best(best)
            table = {"search": self._search, "trials": msgspec.to_builtins(trials)}
            write_json(self._path / TRIALS, table)
        finally:
            with suppress(OSError):
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, 0)

    def _lock(self, byte: int, how: int = 0) -> bool:
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | how, 1, byte)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return False
            if byte:
                log.warning("%s cannot be locked (%s): run one job at a time.", self._path, error)
        return True

    def _write_best(self, best: Trial) -> None:
        score = format_score(best.metric, best.valid_score)
        lines = [f"{SIGNATURE}: {best.name}, with a validation {best.metric} of {score}."]
        for name, value in (self._search["given"] | best.settings).items():
            lines.append(f"{flag(name)[2:]} = {json.dumps(value, ensure_ascii=False)}")
        with replacing(self._path / BEST) as file:
            file.write("\n".join([*lines, ""]).encode())
