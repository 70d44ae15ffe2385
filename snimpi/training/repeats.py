"""Repeated runs: several seeds or splits in one job, and the means of their scores."""

import logging
import re
import shlex
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from snimpi.errors import InputError, StoppedError
from snimpi.options import flag
from snimpi.predictor import PredictorOptions
from snimpi.runs.folder import RunFolder, new_folder
from snimpi.runs.record import SETTINGS, SUMMARY, UNREMARKABLE, Record, changes, read_record
from snimpi.tasks.metric_names import format_score
from snimpi.training.options import TrainOptions
from snimpi.transport.communicator import Communicator
from snimpi.transport.devices import DeviceOptions

MOST_RUNS = 10_000
SCORES = ("test", "valid", "baseline")
_ITEM = re.compile(r"(\d{1,18})(?::(\d{1,18}))?")

log = logging.getLogger("snimpi")


@dataclass(frozen=True)
class Repeats:
    """The seeds and splits to train with. None stands for a setting that does not vary."""

    seeds: list[int] | None
    splits: list[int] | str | None  # or "all"

    @classmethod
    def taken_from(cls, keywords: Mapping[str, Any]) -> tuple["Repeats | None", dict[str, Any]]:
        """Return the repeats that `train`'s keywords ask for, if any, and the other keywords."""
        rest = dict(keywords)
        seeds, splits = (_words(rest.pop(name, None)) for name in ("seeds", "split_index"))
        if seeds is not None and rest.get("seed") is not None:
            raise InputError("--seed and --seeds exclude each other. Drop one.")
        if splits is not None and len(splits) == 1 and splits[0].isdecimal():
            rest["split_index"], splits = splits[0], None
        if seeds is None and splits is None:
            return None, rest
        numbers = "all" if splits == ["all"] else _numbers(splits, "split_index")
        return cls(_numbers(seeds, "seeds"), numbers), rest

    def members(self, options: TrainOptions, stored_splits: int, out: Path) -> list[TrainOptions]:
        """Return each run's settings, as if it had been started alone."""
        splits = range(stored_splits) if isinstance(self.splits, str) else self.splits
        if splits and options.split:
            raise InputError("--split and --split-index exclude each other. Drop one.")
        if splits and max(splits) >= stored_splits:
            raise InputError(
                f"The graph has {stored_splits} split(s), so there is no --split-index "
                f"{max(splits)}.\nThey are numbered from 0."
            )
        if len(splits or [0]) * len(self.seeds or [0]) > MOST_RUNS:
            raise InputError(f"A job takes up to {MOST_RUNS:,} runs. Give fewer seeds or splits.")
        runs = []
        for split in [*splits] if splits else [options.split_index]:
            for seed in self.seeds or [options.seed]:
                words = [f"split-{split}"] * bool(splits) + [f"seed-{seed}"] * bool(self.seeds)
                folder = str(out / "-".join(words))
                runs.append(replace(options, seed=seed, split_index=split, out=folder))
        return runs


def _words(given: Any) -> list[str] | None:
    if given is None:
        return None
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if isinstance(items, range):
        items = items[: MOST_RUNS + 1]
    return [word for item in items for word in str(item).replace(",", " ").split()]


def _numbers(words: list[str] | None, setting: str) -> list[int] | None:
    if words is None:
        return None
    numbers: list[int] = []
    for word in words or [""]:
        match = _ITEM.fullmatch(word)
        span = range(int(match[1]), int(match[2] or int(match[1]) + 1)) if match else range(0)
        if not span:
            extra = ", or `all`" if setting == "split_index" else ""
            raise InputError(
                f"{flag(setting)} takes numbers such as 0 1 2, or a range such as 0:3, "
                f"which excludes its end{extra}; not {word!r}.\n"
                "The list takes every word up to the next flag, so put GRAPH before it."
            )
        if len(numbers) + len(span) > MOST_RUNS:
            raise InputError(f"A job takes up to {MOST_RUNS:,} runs. Shorten {flag(setting)}.")
        numbers += span
    if len(set(numbers)) < len(numbers):
        raise InputError(f"{flag(setting)} names a number twice. Give each once.")
    return numbers


def repeats_folder(options: TrainOptions) -> Path:
    out = new_folder() if options.out is None else Path(options.out)
    if (out / SETTINGS).exists():
        raise InputError(f"{out} holds a single run, and this job has several. Give another --out.")
    return out


def run_all(
    out: Path,
    runs: list[TrainOptions],
    comm: Communicator,
    fingerprint: Callable[[TrainOptions], str],
    train: Callable[[TrainOptions], Record],
) -> Record:
    """Train the runs that have not yet ended. `fingerprint` identifies a run's graph and split."""
    prints = [fingerprint(run) if run.resume else "" for run in runs]
    summaries = []
    comm.on_root(lambda: list(map(_check_folder, runs, prints)))
    for number, (run, graph) in enumerate(zip(runs, prints, strict=True), 1):
        try:
            summary = comm.on_root(lambda: _standing(run, graph)) or train(run)  # noqa: B023
        except StoppedError as error:
            raise StoppedError(
                f"a signal ended the job in run {number} of {len(runs)}, and it is saved.\n"
                f"Go on with the same command and --out {shlex.quote(str(out))} --resume."
            ) from error
        summaries.append(summary)
        if comm.rank == 0:
            score = format_score(summary["metric"], summary["test_score"])
            log.info("Run %d of %d, %s: test %s.", number, len(runs), run.out, score)
    return {"out": str(out), "runs": summaries, **_together(summaries)}


def _check_folder(run: TrainOptions, fingerprint: str) -> None:
    """Refuse an unusable folder now, and not hours into the job."""
    if Path(str(run.out)).exists() and not _standing(run, fingerprint):
        with closing(RunFolder(run)):
            pass


def _standing(run: TrainOptions, fingerprint: str) -> Record | None:
    """Return the run's summary if it has already ended under these settings."""
    path = Path(str(run.out), SUMMARY)
    if not run.resume or not path.exists():
        return None
    summary = read_record(path)
    same = summary["graph"]["fingerprint"] == fingerprint
    return summary if same and not _differences(summary["config"], run.record()) else None


def _differences(one: Record, other: Record) -> set[str]:
    machine = [f.name for group in (DeviceOptions, PredictorOptions) for f in fields(group)]
    return changes(one, other, {}).keys() - {*UNREMARKABLE, "graph", *machine}


def _together(summaries: list[Record]) -> Record:
    """Return means and sample standard deviations, over the runs that did not diverge."""
    finished = [each for each in summaries if each["status"] == "finished"]
    result: Record = {
        "status": "finished" if len(finished) == len(summaries) else "diverged",
        "metric": summaries[0]["metric"],
    }
    for name in SCORES:
        scores = [score for each in finished if (score := each.get(f"{name}_score")) is not None]
        result[f"{name}_score"] = statistics.fmean(scores) if scores else None
        result[f"{name}_sd"] = statistics.stdev(scores) if len(scores) > 1 else None
    result["warnings"] = [
        f"{each['config']['out']}: {text}"
        for each in summaries
        for text in each.get("warnings", [])
    ]
    mixed = set().union(*(_differences(summaries[0]["config"], s["config"]) for s in summaries))
    if flags := ", ".join(map(flag, sorted(mixed - {"seed", "split_index"}))):
        result["warnings"].append(f"the runs differ in {flags}, since some had ended before.")
    return result
