"""What the report needs of a run, which may be unfinished."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.report.checks import check_results, sound_epochs
from snimpi.report.forecasts import squared_norms
from snimpi.report.groups import find_runs, grouped
from snimpi.report.trace import Trace
from snimpi.runs.folder import METRICS, TRACE, read_metrics
from snimpi.runs.record import SETTINGS, SUMMARY, Record, read_record
from snimpi.transport.counters import KINDS

MOST_VALUES = 2**24  # of one stream of a trace
TRAJECTORIES = 3  # rows whose trajectories are drawn

log = logging.getLogger("snimpi")


@dataclass(frozen=True)
class Trajectory:
    """One row over the traced epochs, along the first principal axis of its true values."""

    title: str
    true: HostArray
    used: HostArray
    exchanged: HostArray


@dataclass(frozen=True)
class TraceDigest:
    epochs: HostArray
    errors: dict[str, HostArray]  # by stream, for each epoch; NaN where no row was present
    exchanged: dict[str, HostArray]
    trajectories: list[Trajectory]


@dataclass(frozen=True)
class RunRecord:
    number: int  # from 1; with it, runs of like names stay apart
    name: str  # both are those of its group, if it has repeats with other seeds or splits
    folder_name: str
    facts: dict[str, Any]  # summary.json, or run.json until there is one
    metrics: list[dict[str, Any]]
    trace: TraceDigest | None

    @property
    def sent(self) -> dict[str, int]:
        """The bytes sent, by kind. Those of the set-up are missing until the run ends."""
        records = [self.facts] if "bytes" in self.facts else self.metrics
        return {kind: sum(each["bytes"].get(kind, 0) for each in records) for kind in _COUNTS}

    @property
    def sent_in_all(self) -> int:
        return sum(self.sent[kind] for kind in KINDS)


_COUNTS = (*KINDS, "halo_under_exact", "predictor_link")


def read_runs(folders: Sequence[Path]) -> list[RunRecord]:
    """Read the runs, group by group. Only the trace of a group's first run is read."""
    facts = {folder: _facts_of(folder) for folder in find_runs(folders)}
    return [
        RunRecord(
            number,
            _readable(name),
            _readable(folder.resolve().name),
            facts[folder],
            sound_epochs(read_metrics(folder / METRICS), folder / METRICS),
            _trace_of(folder) if folder == members[0] else None,
        )
        for number, (name, members) in enumerate(grouped(facts).items(), 1)
        for folder in members
    ]


def groups_of(runs: Sequence[RunRecord]) -> list[list[RunRecord]]:
    return [list(group) for _, group in groupby(runs, lambda run: run.number)]


def _facts_of(folder: Path) -> Record:
    path = folder / (SUMMARY if (folder / SUMMARY).exists() else SETTINGS)
    check_results(facts := read_record(path), path)
    return facts


def _readable(name: str) -> str:
    return name.encode(errors="replace").decode()  # a file's name need not be UTF-8


def _trace_of(folder: Path) -> TraceDigest | None:
    try:
        return _digest(Trace(folder)) if (folder / TRACE).is_dir() else None
    except InputError as error:
        log.warning("warning: a trace is left out. %s", error)
        return None


def _digest(trace: Trace) -> TraceDigest | None:
    if not len(trace.epochs):
        return None
    errors, trajectories = {}, []
    for name, exchanged in trace.exchanged.items():
        true, used = (trace.read(name, block, MOST_VALUES) for block in ("true", "used"))
        with np.errstate(all="ignore"):
            wrong = squared_norms(used.values - true.values)
            sizes = np.where(np.isnan(wrong), 0, squared_norms(true.values))
            errors[name] = np.sqrt(np.nansum(wrong, 1) / sizes.sum(1))
        if name.endswith("forward"):  # the last one stays: it is the nearest to the prediction
            finite = np.flatnonzero(np.isfinite(true.values).all((0, 2)))
            trajectories = [
                Trajectory(
                    f"{name}, " + (f"node {node}" if (node := true.node_id[row]) >= 0 else "a sum"),
                    *_projected(true.values[:, row], used.values[:, row]),
                    exchanged,
                )
                for row in finite[
                    np.argsort(true.least_ratio[finite], kind="stable")[:TRAJECTORIES]
                ]
            ]
    return TraceDigest(trace.epochs, errors, trace.exchanged, trajectories)


def _projected(true: HostArray, used: HostArray) -> tuple[HostArray, HostArray]:
    centre = true.mean(0, dtype=np.float64)
    axis = np.linalg.svd(true - centre, full_matrices=False)[2][0]
    axis *= 1 if (true[-1] - true[0]) @ axis >= 0 else -1  # so that all trajectories run upwards
    return (true - centre) @ axis, (used - centre) @ axis
