"""Checkpoints: a folder per epoch, renamed into place when every rank has written its file."""

import hashlib
import json
import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.halo.options import HaloOptions
from snimpi.models.options import ModelOptions
from snimpi.options import flag
from snimpi.training.files import NewerFormatError, read_arrays, write_arrays, writing
from snimpi.training.folder import CHECKPOINTS
from snimpi.training.options import TrainOptions
from snimpi.transport.team import Team

KEPT = 2
MAY_CHANGE = ("dropout", "input_dropout")  # of the model's settings

log = logging.getLogger("snimpi")
Arrays = dict[str, HostArray]


@dataclass
class Checkpoint:
    epochs: int  # done so far
    progress: dict[str, Any]  # plain values that all ranks share
    shared: Arrays
    own: Arrays | None  # this rank's policies; None if they have to warm up again


class Checkpoints:
    def __init__(
        self, run: Path, options: TrainOptions, graph: str, node_ids: HostArray, team: Team
    ) -> None:
        self._folder, self._team = run / CHECKPOINTS, team
        record = json.loads(json.dumps(options.record()))  # as it will be read back
        model = [name for name in options.of(ModelOptions) if name not in MAY_CHANGE]
        rows = team.allgather(hashlib.sha256(node_ids.tobytes()).digest())
        halo = {name: record[name] for name in options.of(HaloOptions)}
        self._identity = {
            "graph": graph,
            "model": {name: record[name] for name in [*model, "metric", "inductive"]},
            "streams": halo | {"input_dropout": bool(options.input_dropout), "seed": options.seed},
            "layout": hashlib.sha256(repr((rows, team.node_of)).encode()).hexdigest(),
        }

    def save(self, checkpoint: Checkpoint) -> None:
        team, partial = self._team, self._folder / "partial"
        notes = {"epochs": checkpoint.epochs, "progress": checkpoint.progress, **self._identity}
        try:
            team.on_root(lambda: self._prepare(partial), kind="control")
            with team.together("control"):
                own = (checkpoint.own or {}) | {"epochs": np.array(checkpoint.epochs)}
                write_arrays(partial / f"rank-{team.rank}.npz", own)
                if team.rank == 0:
                    write_arrays(
                        partial / "shared.npz",
                        checkpoint.shared | {"notes": np.array(json.dumps(notes))},
                    )
            team.on_root(lambda: self._commit(partial, checkpoint.epochs), kind="control")
        finally:
            if team.rank == 0:
                shutil.rmtree(partial, ignore_errors=True)

    def newest(self) -> Checkpoint | None:
        """The newest that every rank can read; None if there is none at all."""
        saved = self._team.on_root(self._saved)
        for path in reversed(saved):
            try:
                with self._team.together():
                    notes, shared, own = self._read(path)
            except NewerFormatError:
                raise
            except InputError as error:
                self._say(logging.WARNING, f"warning: {error} Trying the checkpoint before it.")
                continue
            self._refuse_another_run(path, notes)
            afresh = "; the ranks or the halo's settings differ, so the halo warms up again"
            self._say(
                logging.INFO, f"Resuming at epoch {notes['epochs']}{afresh if own is None else ''}."
            )
            return Checkpoint(notes["epochs"], notes["progress"], shared, own)
        if saved:
            raise InputError(
                f"No checkpoint in {self._folder} can be read.\n"
                "Restore one, or start again with --overwrite in place of --resume."
            )
        return None

    def drop_after(self, epochs: int) -> None:
        """Remove those that a resumed run passed over: its metrics no longer reach them."""
        with writing(self._folder):
            for path in reversed(self._saved()):
                if _epochs(path) > epochs:
                    shutil.rmtree(path)

    def _read(self, path: Path) -> tuple[dict[str, Any], Arrays, Arrays | None]:
        shared = read_arrays(path / "shared.npz", foreign=False)
        notes = json.loads(shared.pop("notes").item()) if "notes" in shared else {}
        if notes.get("epochs") != _epochs(path):
            raise InputError(f"{path / 'shared.npz'} does not belong to this checkpoint.")
        if not self._fits(notes):
            return notes, shared, None
        file = path / f"rank-{self._team.rank}.npz"
        own = read_arrays(file, foreign=False)
        if own.pop("epochs", None) != notes["epochs"]:
            raise InputError(f"{file} does not belong to this checkpoint.")
        return notes, shared, own

    def _saved(self) -> list[Path]:
        found = [path for path in self._folder.glob("epoch-*") if path.name[6:].isdecimal()]
        return sorted(found, key=_epochs)

    def _prepare(self, partial: Path) -> None:
        with writing(partial):
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)

    def _commit(self, partial: Path, epochs: int) -> None:
        with writing(self._folder):
            _sync(partial)
            partial.rename(self._folder / f"epoch-{epochs:06}")
            _sync(self._folder)
            for path in self._saved()[:-KEPT]:
                shutil.rmtree(path)

    def _fits(self, notes: dict[str, Any]) -> bool:
        same_streams = not _changes(notes["streams"], self._identity["streams"])
        return same_streams and notes["layout"] == self._identity["layout"]

    def _refuse_another_run(self, path: Path, notes: dict[str, Any]) -> None:
        if notes["graph"] != self._identity["graph"]:
            raise InputError(
                f"{path} was saved for another graph or split.\nGive that graph, or another --out."
            )
        for name, (then, now) in _changes(notes["model"], self._identity["model"]).items():
            raise InputError(
                f"{path} was saved with {flag(name)} {then}, not {now}.\n"
                "Resume with the same model, or give another --out."
            )

    def _say(self, level: int, text: str) -> None:
        if self._team.rank == 0:
            log.log(level, "%s", text)


def _changes(then: dict[str, Any], now: Any) -> dict[str, tuple[Any, Any]]:
    """Settings that a later snimpi added are not in `then`, and do not count as changed."""
    return {name: (value, now.get(name)) for name, value in then.items() if now.get(name) != value}


def _epochs(path: Path) -> int:
    return int(path.name.removeprefix("epoch-"))


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
