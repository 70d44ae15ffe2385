"""The epochs of a run, from the first or a checkpoint's to the summary."""

import logging
import math
import shlex
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snimpi.errors import InputError, StoppedError
from snimpi.halo.policy import Epoch
from snimpi.halo.streams import Streams
from snimpi.runs.counters import RunCounters
from snimpi.runs.files import write_arrays, write_json
from snimpi.runs.folder import MODEL, TRACE, RunFolder
from snimpi.runs.record import SETTINGS, SUMMARY, Record, read_record, with_stage
from snimpi.runs.summary import epoch_seconds, machines
from snimpi.training.callback import Callback
from snimpi.training.checkpoints import Checkpoint, Checkpoints
from snimpi.training.display import Display
from snimpi.training.memory import apply_cap, broken_cap
from snimpi.training.options import TrainOptions
from snimpi.training.probe import Probe
from snimpi.training.trainer import Trainer
from snimpi.training.verdict import advice, judged_warnings

if TYPE_CHECKING:  # it imports h5py
    from snimpi.runs.trace.recorder import Recorder

log = logging.getLogger("snimpi")


@dataclass
class Run:
    options: TrainOptions
    defaults: Record
    description: Record  # the settings, the graph and its features, for run.json
    path: Path
    folder: RunFolder | None  # on rank 0 only
    trainer: Trainer
    streams: Streams
    checkpoints: Checkpoints
    counters: RunCounters
    signals: list[int]
    trace: "Recorder | None"
    callback: Callback
    probe: Probe

    def __post_init__(self) -> None:
        self._comm = self.streams.comm
        self._done = 0  # epochs
        self._seconds: list[float] = []
        self._saved = time.monotonic()
        self._ended_by_callback = False
        badly_scaled = self.description["features"]["badly_scaled"]
        self._unscaled = [] if self.options.normalize == "auto" else badly_scaled
        self.streams.harm_check.quiet = bool(self._unscaled)

    def execute(self) -> dict[str, Any]:
        return self._comm.on_root(self._standing_summary) or self._go_on()

    def _standing_summary(self) -> Record | None:
        """Return the stored summary if the run has ended and this job has no epoch to add."""
        if not self._finished() or not (self.path / SUMMARY).exists():
            return None
        summary = read_record(self.path / SUMMARY)
        log.warning(
            "Nothing to train: %s has ended after %d epochs, and its record stays as it is.\n"
            "Raise --epochs (or --patience) to go on, or give another --out for other settings.",
            self.path,
            summary["epochs"],
        )
        return summary

    def _go_on(self) -> Record:
        if cap := self.options.memory_gib:
            saves = bool(self.options.checkpoint_every or self.options.resume)
            apply_cap(cap, self.trainer.model.config, self.trainer.whole.uses, saves=saves)
        with self._comm.together():
            if self.folder:
                self._record_stage()
                kept = self.folder.begin(self._done, self.description)
                self._seconds = [record["seconds"] for record in kept]
        if self.trace and not self._finished():
            self.trace.begin(self.path / TRACE, self._done)
        status = self._train()
        self.streams.drain()
        if self.trace:
            self.trace.store()
        if self.callback.failure:
            raise self.callback.failure
        if status == "stopped":
            raise StoppedError(
                f"a signal ended the run after {self._done} epochs, and it is saved.\n"
                f"Go on with the same command and --out {shlex.quote(str(self.path))} --resume."
            )
        return self._conclude(status)

    def _record_stage(self) -> None:
        """Record this job's settings as a new stage, if any epoch is going to run under them."""
        config = self.description["config"]
        stages: list[Record] = []
        try:
            stages = read_record(self.path / SETTINGS)["stages"] if self._done else []
        except InputError as error:
            log.warning("warning: the earlier epochs' settings are not known. %s", error)
        stages = [stage for stage in stages if stage["first_epoch"] < self._done]
        if stages and self._finished():  # only the summary is missing
            log.warning("Nothing to train: the summary is of the run's own settings.")
            config = stages[-1]["config"] | {name: config[name] for name in ("epochs", "out")}
        else:
            if stages:
                self._warn_of_a_stretched_schedule(stages[-1]["config"], config)
            stage = {"first_epoch": self._done, "ranks": self._comm.size, "config": config}
            stages = with_stage(stages, stage, self.defaults)
        self.description |= {"config": config, "stages": stages}

    def _warn_of_a_stretched_schedule(self, then: Record, now: Record) -> None:
        same_kind = then.get("lr_schedule") == now["lr_schedule"]
        if same_kind and not self.options.lr_period and then["lr_period"] != now["lr_period"]:
            log.warning(
                "warning: the schedule's period changes from %d to %d epochs, so the rate goes on "
                "at %.3g. Give --lr-period %d to keep it.",
                then["lr_period"],
                now["lr_period"],
                self.options.lr_at(self._done),
                then["lr_period"],
            )

    def _train(self) -> str:
        metric, shown = self.description["metric"], self.folder is not None
        self._saved = time.monotonic()
        with closing(Display(self._done, self.options.epochs, metric, shown=shown)) as display:
            while not self._finished():
                record, voted = self._epoch(self._done)
                self._done += 1
                stop, overdue = self._reasons() if voted else (False, False)
                diverged = record["loss"] is None
                if not diverged:
                    self._call_back(record)
                failed = self.callback.failure is not None
                save = not diverged and (stop or failed or overdue or self._checkpoint_due())
                if self.folder:
                    with self.counters.recording():
                        self.folder.append(record, durably=save)
                        self._seconds.append(record["seconds"])
                        display.show(record)
                if save:
                    self._save()
                if diverged or failed or (stop and not self._finished()):
                    return "diverged" if diverged else "stopped"
        return "finished"

    def _epoch(self, epoch: int) -> tuple[dict[str, Any], bool]:
        """Return the epoch's record, and whether any rank has a reason to save."""
        trainer = self.trainer
        whole, rate, first_step = trainer.prepare_epoch(), trainer.rate(epoch), trainer.steps
        chosen = trainer.batches.choices()
        with self.probe.around(whole), self.streams.backend.stopwatch.measuring() as seconds:
            loss, voted = trainer.epoch(rate, lambda: any(self._own_reasons()))
            if self.trace:
                self.trace.end_epoch(epoch)
        if whole is not None:
            with self.counters.recording():
                self.streams.end_epoch(Epoch.of(whole, loss, seconds))
        record: Record = {"epoch": epoch, "loss": _finite(loss), "lr": rate, **chosen}
        record["steps"], began = trainer.steps - first_step, time.perf_counter()
        due = trainer.batches.validates(epoch, trainer.steps)
        if (due or epoch + 1 == self.options.epochs) and math.isfinite(loss):
            record |= trainer.validate(epoch)
        trainer.batches.end_epoch(trainer.steps, trainer.best.epoch == epoch if due else None)
        return record | self.counters.of_epoch(seconds, time.perf_counter() - began), voted

    def _own_reasons(self) -> tuple[bool, bool]:
        """Whether this rank has had a signal, and whether its clock says to save."""
        interval = self.options.checkpoint_seconds or math.inf
        return bool(self.signals), time.monotonic() - self._saved >= interval

    def _reasons(self) -> tuple[bool, bool]:
        """Gather every rank's reasons, once a vote sent with the gradients says there is one."""
        signalled, overdue = zip(*self._comm.allgather(self._own_reasons(), "control"), strict=True)
        return any(signalled), any(overdue)

    def _call_back(self, record: Record) -> None:
        asked = self.callback.asks_to_stop(record | {"out": str(self.path)})
        if asked and not self.callback.failure and not self._finished():
            self._ended_by_callback = True
            if "valid_score" not in record:  # as in any last epoch
                record |= self.trainer.validate(record["epoch"])

    def _finished(self) -> bool:
        options, best = self.options, self.trainer.best
        if self._ended_by_callback or self.trainer.batches.finished:
            return True
        if options.patience and best.epoch is not None and self._done % options.eval_every == 0:
            return self._done >= min(options.epochs, best.epoch + 1 + options.patience)
        return self._done >= options.epochs

    def _checkpoint_due(self) -> bool:
        every = self.options.checkpoint_every
        if self._finished():  # so that the run can be extended, and a requeued job finds it done
            return bool(every) or self.options.resume
        return isinstance(every, int) and self._done % every == 0

    def _save(self) -> None:
        policies = self.streams.export_state()
        progress = self.trainer.progress() | self.counters.totals()
        shared = self.trainer.export_state()
        if self.trace:
            self.trace.store()
        self.checkpoints.save(Checkpoint(self._done, progress, shared, policies))
        self._write_model()
        self._saved = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        self._done, progress = checkpoint.epochs, checkpoint.progress
        self.trainer.load_state(checkpoint.weights, progress, checkpoint.own)
        self.counters.carry_over(progress)

    def _write_model(self) -> None:
        arrays = self.trainer.best_model()
        self._comm.on_root(lambda: write_arrays(self.path / MODEL, arrays), kind="control")

    def _conclude(self, status: str) -> dict[str, Any]:
        self._write_model()
        best, predictor = self.trainer.best, self.streams.predictor
        last_stage = self.description["stages"][-1]["first_epoch"] if self.folder else 0
        summary = {
            n: each for n, each in self.description.items() if n not in ("features", "types")
        }
        self.trainer.whole.fitting  # noqa: B018, so that building it is not timed
        with self.streams.backend.stopwatch.measuring() as seconds:
            final_loss = self.trainer.train_loss()
        verdict = self.streams.conclude(Epoch.of(self._done, _finite(final_loss), seconds))
        verdict["placement"]["gradient_rank"] = self.trainer.gradient_rank
        verdict["notes"] += advice(self.options, self.trainer, self._done, status)
        if self._ended_by_callback:
            verdict["notes"].append(f"The callback ended the run after {self._done} epochs.")
        summary |= {
            "status": status,
            "epochs": self._done,
            "steps": self.trainer.steps,
            "setup_seconds": max(self._comm.allgather(self.trainer.setup_seconds, "control")),
            "final_train_loss": _finite(final_loss),
            "best_epoch": best.epoch,
            **self.trainer.results(),
            **verdict,
            "epoch_seconds": epoch_seconds(
                self._seconds[last_stage:] or self._seconds, self.streams
            ),
            **machines(self.streams),
        }
        summary["warnings"] = judged_warnings(
            summary, self.trainer.task, self.options, self._unscaled, shown=bool(self.folder)
        )
        summary["warnings"] += broken_cap(self.options.memory_gib, self.streams)
        totals = self.counters.totals()
        summary |= {
            "total_seconds": totals["seconds"],
            "bytes": totals["bytes"],
            "halo_bytes_by_pair": totals["halo_bytes_by_pair"],
            "predictor": {
                "placement": predictor.placement if predictor else None,
                "fallbacks": totals["fallbacks"],
            },
        }
        self._comm.on_root(lambda: write_json(self.path / SUMMARY, summary), kind="control")
        return self._comm.on_root(lambda: summary, kind="control")


def _finite(value: float) -> float | None:
    """JSON has no NaN."""
    return value if math.isfinite(value) else None
