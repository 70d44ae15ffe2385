"""A search: all ranks train one trial after another, and rank 0 keeps the ledger."""

import importlib.util
import logging
import shlex
import statistics
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from snimpi.errors import InputError, StoppedError
from snimpi.models import MODELS
from snimpi.options import Options, option, options_from
from snimpi.runs.folder import METRICS, new_folder, read_metrics, saved_checkpoints
from snimpi.runs.record import SETTINGS, Record, read_record
from snimpi.tasks.metric_names import format_score
from snimpi.training.callback import stop_requests
from snimpi.training.job import Series
from snimpi.training.options import TrainOptions
from snimpi.training.repeats import Repeats
from snimpi.training.resuming import with_stored_settings
from snimpi.transport.communicator import Communicator
from snimpi.transport.job import joined
from snimpi.tuning import spaces
from snimpi.tuning.ledger import Ledger, Trial

UNPRUNED_SHARE = 0.25  # of a trial's epochs, in which a low rate may still be catching up

log = logging.getLogger("snimpi")


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    trials: int = option(20, "trials in all, counting those that are in --out already", least=1)
    space: str | None = option(None, "what to try (default: built in)", metavar="FILE.toml")
    prune: bool = option(True, "end a trial that falls behind the median (default: on)")
    out: str | None = option(None, "the search's folder (default: new, in runs/)", metavar="FOLDER")


def tune(graph: Any, asked: SearchOptions, keywords: Record) -> tuple[Path, list[Trial]]:
    """Return the search's folder and its trials. The `keywords` of `train` hold in every trial."""
    if not importlib.util.find_spec("optuna"):
        raise InputError("Tuning needs Optuna.\nInstall it with: pip install 'snimpi[tune]'")
    if keywords.get("overwrite"):
        raise InputError("A search is never overwritten.\nRemove it, or give another --out.")
    typed = {name: value for name, value in keywords.items() if name not in ("out", "resume")}
    repeats, given = Repeats.taken_from(with_stored_settings(graph, typed, None)[1])
    with (
        stop_requests() as signals,
        joined(None, options_from(TrainOptions, given).timeout) as comm,
    ):
        return _Search(graph, asked, given, repeats, comm, signals).execute()


def _form_of_graph(options: TrainOptions) -> tuple[str, bool]:
    """Return what a loaded graph depends on, of all that a search may vary."""
    return options.normalize, MODELS[options.model].reads_types


class _Search:
    def __init__(
        self,
        graph: Any,
        asked: SearchOptions,
        given: Record,
        repeats: Repeats | None,
        comm: Communicator,
        signals: list[int],
    ) -> None:
        self._asked, self._repeats, self._comm = asked, repeats, comm
        options = options_from(TrainOptions, given)
        own_space = comm.on_root(lambda: asked.space and spaces.read(Path(asked.space), given))
        self._load = partial(Series, graph, repeats=repeats, comm=comm, signals=signals)
        self._series: Series | None = self._load(options)
        self._form, manifest = _form_of_graph(options), self._series.manifest
        if not manifest.valid_nodes:
            raise InputError("The graph has no validation nodes to rank by.\nGive another --split.")
        space = own_space or spaces.built_in(options, manifest, given)
        self._given = spaces.unsearched(given, space)
        self._out = comm.on_root(lambda: Path(asked.out or new_folder()))
        search = {"graph": manifest.fingerprint, "space": space, "given": self._recorded(options)}
        with comm.together():
            if comm.rank == 0:
                from snimpi.tuning.advice import Adviser

                self._ledger = comm.cleanup.enter_context(closing(Ledger(self._out, search)))
                self._adviser = Adviser(space, self._given, options)

    def _recorded(self, options: TrainOptions) -> Record:
        """Return the given settings that shape a result, as a file holds them."""
        record = options.record()
        kept = {name: record[name] for name in self._given if name not in spaces.OF_JOB}
        if varied := self._repeats:
            kept |= {"seeds": varied.seeds, "split_index": varied.splits or options.split_index}
        return {name: value for name, value in kept.items() if value is not None}

    def execute(self) -> tuple[Path, list[Trial]]:
        while trial := self._comm.on_root(self._claim):
            try:
                self._train(trial)
            except StoppedError as error:
                self._record(trial)
                raise StoppedError(
                    f"a signal ended the search in {trial.name}, and it is saved.\n"
                    f"Go on with the same command and --out {shlex.quote(str(self._out))}."
                ) from error
            except InputError as error:  # such as a model that is too large for --memory-gib
                if trial.number == 0:
                    raise
                trial.status = "failed"
                if self._comm.rank == 0:
                    log.warning("warning: %s", error)
            self._record(trial)
        return self._out, self._comm.on_root(lambda: self._ledger.trials())

    def _claim(self) -> Trial | None:
        trial = self._ledger.claim(self._asked.trials, self._adviser.draw)
        self._is_behind = self._adviser.pruner(self._ledger.trials())
        return trial

    def _record(self, trial: Trial) -> None:
        self._comm.on_root(lambda: self._ledger.record(trial))
        if self._comm.rank == 0:
            score = format_score(trial.metric, trial.valid_score)
            log.info("%s %s: valid %s.", trial.name, trial.status, score)

    def _train(self, trial: Trial) -> None:
        """Train the trial's runs, and fill in its outcome. Only its first run may be pruned."""
        folder, comm = self._out / trial.name, self._comm
        options = options_from(TrainOptions, self._given | trial.settings | {"out": folder})
        if not self._series or _form_of_graph(options) != self._form:
            self._series = None  # so that the graph is never held twice
            self._series, self._form = self._load(options), _form_of_graph(options)
        runs, trial.curve = [options], {}
        if self._repeats:
            runs = self._repeats.members(options, self._series.manifest.splits, folder)
        scores: list[float] = []
        for run in runs:
            saved = bool(comm.on_root(partial(saved_checkpoints, Path(str(run.out)))))
            watcher = None if comm.rank or scores else partial(self._prunes, trial, options.epochs)
            run = replace(run, resume=saved, overwrite=not saved)
            summary = self._series.train(run, watcher, test=False)
            trial.metric, trial.status = summary["metric"], comm.broadcast(trial.status)
            if summary["status"] == "diverged" or summary["valid_score"] is None:
                trial.status, trial.curve = "diverged", {}
                return
            scores.append(summary["valid_score"])
            if trial.status == "pruned":
                break
        else:
            trial.status = "finished"
        trial.valid_score = statistics.fmean(scores)

    def _prunes(self, trial: Trial, epochs: int, line: Record) -> bool:
        """Add an epoch's score to the trial's curve, and return whether the trial ends there."""
        if line.get("valid_score") is None:
            return False
        lines = [line]
        if not trial.curve:  # a resumed run has earlier epochs
            trial.metric = read_record(Path(line["out"], SETTINGS))["metric"]
            lines = [*read_metrics(Path(line["out"], METRICS)), line]
        scored = (each for each in lines if each.get("valid_score") is not None)
        trial.curve |= {each["epoch"]: each["valid_score"] for each in scored}
        in_time = self._asked.prune and UNPRUNED_SHARE * epochs <= line["epoch"] + 1 < epochs
        if in_time and self._is_behind(trial):
            trial.status = "pruned"
        return trial.status == "pruned"
