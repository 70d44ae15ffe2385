"""Checkpoints: a folder per epoch, renamed into place when every rank has written its file."""

import hashlib
import json
import logging
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import snimpi
from snimpi.backends.base import HostArray
from snimpi.disk import scratch_beside, sync
from snimpi.errors import InputError
from snimpi.graph.store.manifest import Contents
from snimpi.halo.options import HaloOptions
from snimpi.halo.placement.options import Placement
from snimpi.halo.streams import Streams
from snimpi.models.options import ModelOptions
from snimpi.models.parameters import LEARNED
from snimpi.options import flag
from snimpi.runs.files import NewerFormatError, read_arrays, save_arrays, writing
from snimpi.runs.folder import CHECKPOINTS, epochs_of, first_stranger, saved_checkpoints
from snimpi.runs.migration import migrate_checkpoint
from snimpi.runs.record import Record, changes
from snimpi.training.options import TrainOptions

KEPT = 2
LEARNED_IDS = "learned_ids"
MAY_CHANGE = ("dropout", "input_dropout")  # of the model's settings

log = logging.getLogger("snimpi")
Arrays = dict[str, HostArray]


@dataclass
class Checkpoint:
    epochs: int  # done so far
    progress: dict[str, Any]  # plain values that all ranks share
    weights: Arrays  # and their moments, by group; the learned rows are this rank's
    own: Arrays | None  # this rank's policies; None if they have to warm up again


class Checkpoints:
    def __init__(
        self,
        run: Path,
        options: TrainOptions,
        defaults: Record,
        graph: Contents,
        node_ids: HostArray,
        learned_ids: HostArray,
        streams: Streams,
    ) -> None:
        comm, placed = streams.comm, [streams.placement] * (streams.placement != Placement())
        self._run, self._folder, self._comm = run, run / CHECKPOINTS, comm
        self._defaults, self._task, self._learned_ids = defaults, graph.task, learned_ids
        record = json.loads(json.dumps(options.record()))  # as it will be read back
        model = [name for name in options.of(ModelOptions) if name not in MAY_CHANGE]
        rows = comm.allgather(hashlib.sha256(node_ids.tobytes()).digest())
        halo = {name: record[name] for name in [*options.of(HaloOptions), *options.policy_record()]}
        del halo["exact_validation"]  # no state depends on it
        self._identity: Record = {
            "graph": graph.fingerprint,
            "model": {name: record[name] for name in [*model, "metric", "inductive", "optimizer"]},
            "streams": halo | {"input_dropout": bool(options.input_dropout), "seed": options.seed},
            "layout": hashlib.sha256(repr((rows, comm.node_of, *placed)).encode()).hexdigest(),
        }

    def save(self, checkpoint: Checkpoint) -> None:
        comm, target = self._comm, self._folder / f"epoch-{checkpoint.epochs:06}"
        notes = {"epochs": checkpoint.epochs, "progress": checkpoint.progress, **self._identity}
        notes["release"] = snimpi.__version__
        own = (checkpoint.own or {}) | {"epochs": np.array(checkpoint.epochs)}
        rows = {key: each for key, each in checkpoint.weights.items() if key.endswith(LEARNED)}
        if rows:  # each rank writes its own
            own |= rows | {LEARNED_IDS: self._learned_ids}
            notes["files_with_rows"] = comm.size
        files = {f"rank-{comm.rank}.npz": own}
        if comm.rank == 0:
            shared = {key: each for key, each in checkpoint.weights.items() if key not in rows}
            files["shared.npz"] = shared | {"notes": np.array(json.dumps(notes))}
        with ExitStack() as stack:
            new = comm.on_root(lambda: self._prepare(target, stack), kind="control")
            with comm.together("control"):
                for name, arrays in files.items():
                    with writing(target / name):
                        save_arrays(new / name, arrays)
                        sync(new / name)
            comm.on_root(lambda: self._commit(new, target), kind="control")

    def newest(self) -> Checkpoint | None:
        """Return the newest checkpoint that every rank can read, or None if none was saved."""
        saved = self._comm.on_root(lambda: saved_checkpoints(self._run))
        for path in reversed(saved):
            try:
                with self._comm.together():
                    notes, shared, own = self._read(path)
            except NewerFormatError:
                raise
            except InputError as error:
                self._say(logging.WARNING, f"warning: {error} Trying the checkpoint before it.")
                continue
            self._refuse_another_run(path, notes)
            afresh = "; the policies' saved state does not fit this job, so the halo warms up again"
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

    def _read(self, path: Path) -> tuple[dict[str, Any], Arrays, Arrays | None]:
        shared = read_arrays(path / "shared.npz", foreign=False)
        notes = json.loads(shared.pop("notes").item()) if "notes" in shared else {}
        if notes.get("epochs") != epochs_of(path):
            raise InputError(f"{path / 'shared.npz'} does not belong to this checkpoint.")
        notes = migrate_checkpoint(notes, self._task)
        if self._fits(notes):
            own = _read_rank(path, self._comm.rank)
            rows = {key: own.pop(key) for key in list(own) if key.endswith(LEARNED)}
            return notes, shared | rows, own
        if notes["graph"] == self._identity["graph"] and "files_with_rows" in notes:
            shared |= self._own_rows(path, notes["files_with_rows"])
        return notes, shared, None

    def _own_rows(self, path: Path, files: int) -> Arrays:
        """Pick this rank's learned rows out of the files of other ranks, one file at a time."""
        rows: Arrays = {}
        for rank in range(files):
            saved = _read_rank(path, rank)
            _, here, there = np.intersect1d(self._learned_ids, saved[LEARNED_IDS], True, True)
            for key in (key for key in saved if key.endswith(LEARNED)):
                shape = len(self._learned_ids), saved[key].shape[1]
                rows.setdefault(key, np.zeros(shape, np.float32))[here] = saved[key][there]
        return rows

    def _prepare(self, target: Path, stack: ExitStack) -> Path:
        with writing(target):
            self._folder.mkdir(exist_ok=True)
            new = stack.enter_context(scratch_beside(target)) / "new"
            new.mkdir()
        return new

    def _commit(self, new: Path, target: Path) -> None:
        """Put a new checkpoint in place, and remove old ones to which the user added nothing."""
        with writing(self._folder):
            sync(new)
            new.rename(target)
            sync(self._folder)
            for path in saved_checkpoints(self._run)[:-KEPT]:
                if not first_stranger(self._run, [path]):
                    shutil.rmtree(path, ignore_errors=True)

    def _fits(self, notes: dict[str, Any]) -> bool:
        same_streams = not changes(notes["streams"], self._identity["streams"], self._defaults)
        return same_streams and notes["layout"] == self._identity["layout"]

    def _refuse_another_run(self, path: Path, notes: dict[str, Any]) -> None:
        if notes["graph"] != self._identity["graph"]:
            raise InputError(
                f"{path} was saved for another graph or split.\nGive that graph, or another --out."
            )
        changed = changes(notes["model"], self._identity["model"], self._defaults)
        for name, (then, now) in changed.items():
            raise InputError(
                f"{path} was saved with {flag(name)} {then}, not {now}.\n"
                "Resume with the same model, or give another --out."
            )

    def _say(self, level: int, text: str) -> None:
        if self._comm.rank == 0:
            log.log(level, "%s", text)


def _read_rank(checkpoint: Path, rank: int) -> Arrays:
    file = checkpoint / f"rank-{rank}.npz"
    arrays = read_arrays(file, foreign=False)
    if arrays.pop("epochs", None) != epochs_of(checkpoint):
        raise InputError(f"{file} does not belong to this checkpoint.")
    return arrays
