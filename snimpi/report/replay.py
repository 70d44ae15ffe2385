"""Runs the forecasters over a trace, for a grid of settings, without training again."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from snimpi._core.forecaster import NAMES
from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.options import Options, option
from snimpi.report.forecasts import (
    ReplaySchedule,
    autoregressive_errors,
    forecast_errors,
    relative,
    second_differences,
    squared_norms,
)
from snimpi.report.trace import Trace

MOST_VALUES = 2**28  # of one stream: 1 GiB
LEAST_TOLERANCE = 0.1
SLACK = 1.05  # times the grid's least error, which under dropout is a floor of noise
AUTOREGRESSIVE = "autoregressive"

log = logging.getLogger("snimpi")
Table = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Grid(Options):
    intervals: tuple[int, ...] = option(
        (2, 3, 5, 10, 20), "epochs from one exchange to the next", least=2, most=10**6, several=True
    )
    ratios: tuple[float, ...] = option(
        (0.05, 0.1, 0.3, 1.0), "shares of the rows that are forecast", above=0, most=1, several=True
    )
    forecasters: tuple[str, ...] = option(NAMES, "hold always runs", words=NAMES, several=True)
    warmup: int = option(20, "as in train", least=0)
    tolerance: float | None = option(None, "largest error of a suggestion", least=0, most=10**6)


def replay(path: Path, grid: Grid) -> Table:
    """Replay a trace under each setting of the grid. docs/traces.md lists the result's keys."""
    trace = Trace(path)
    span = _longest_span(trace.epochs)
    epochs = trace.epochs[span]
    if len(epochs) < max(3, grid.warmup + 1):
        raise InputError(
            f"{trace.path} has {len(epochs)} consecutive epochs, and a replay needs more than "
            f"{max(2, grid.warmup)}.\nTrace more epochs, with no step, or give a shorter --warmup."
        )
    if not all(exchanged.all() for exchanged in trace.exchanged.values()):
        log.warning(
            "warning: this is not a trace of an exact run, so --halo %s has shaped its true rows.",
            trace.config["halo"],
        )
    streams = {name: _replay_stream(trace, name, span, grid) for name in trace.exchanged}
    overall = _overall([each for name, each in streams.items() if name.endswith("forward")])
    trials = [trial for trial in overall["grid"] if trial["forecaster"] != AUTOREGRESSIVE]
    if (tolerance := grid.tolerance) is None:
        tolerance = max(LEAST_TOLERANCE, SLACK * min(trial["error"] for trial in trials))
    return {
        "trace": str(trace.path),
        "open_loop": True,
        "epochs": [int(epochs[0]), int(epochs[-1])],
        "warmup": grid.warmup,
        "dropout": bool(trace.config["dropout"] or trace.config["input_dropout"]),
        "streams": streams,
        "overall": overall,
        "tolerance": tolerance,
        "suggested": _suggest(trials, tolerance),
    }


def _longest_span(epochs: HostArray) -> slice:
    breaks = [0, *(np.flatnonzero(np.diff(epochs) != 1) + 1), len(epochs)]
    longest = int(np.argmax(np.diff(breaks)))
    return slice(breaks[longest], breaks[longest + 1])


def _replay_stream(trace: Trace, name: str, span: slice, grid: Grid) -> Table:
    rows = trace.read(name, "true", MOST_VALUES)
    if rows.thinning > 1:
        log.info("%s is large, so one row in %d is replayed.", name, rows.thinning)
    true, begin = rows.values[span], max(1, grid.warmup)
    sizes = squared_norms(true)
    if not np.isfinite(sizes).all():
        epoch = trace.epochs[span][np.isfinite(sizes).all(1).argmin()]
        raise InputError(
            f"{trace.path}: {name} is not finite in epoch {epoch}.\n"
            "Replay a run that did not diverge."
        )
    bends = second_differences(true[max(0, begin - 2) :])
    moves = sum(squared_norms(true[t] - true[t - 1]).sum() for t in range(begin, len(true)))
    return {
        "rows": true.shape[1],
        "width": true.shape[2],
        "row_norm": float(np.sqrt(sizes[begin:].mean())),
        "epsilon": float(bends.max()),
        "epsilon_median": float(np.median(bends)),
        "one_epoch_error": relative(moves, sizes[begin:].sum()),
        "grid": [
            {"interval": interval, "forecaster": forecaster, "ratio": ratio}
            | _measure(errors, sizes, schedule, bends.max(0))
            for interval in sorted(set(grid.intervals))
            for schedule in [ReplaySchedule(len(true), grid.warmup, interval)]
            for forecaster, ratio, errors in _trials(true, rows.least_ratio, schedule, grid)
        ],
    }


def _trials(
    true: HostArray, least_ratio: HostArray, schedule: ReplaySchedule, grid: Grid
) -> Iterator[tuple[str, float | None, HostArray]]:
    """Yield each forecaster and ratio with its squared errors. The other rows are held."""
    held = forecast_errors(true, schedule, "hold", np.arange(true.shape[1]))
    yield "hold", None, held
    for forecaster in dict.fromkeys(name for name in grid.forecasters if name != "hold"):
        for ratio in sorted(set(grid.ratios)):
            errors, sampled = held.copy(), np.flatnonzero(least_ratio <= ratio)
            errors[:, sampled] = forecast_errors(true, schedule, forecaster, sampled)
            yield forecaster, ratio, errors
    yield AUTOREGRESSIVE, 1.0, autoregressive_errors(true, schedule)


def _measure(
    errors: HostArray, sizes: HostArray, schedule: ReplaySchedule, epsilons: HostArray
) -> Table:
    staleness, sizes = schedule.staleness[schedule.skipped], sizes[schedule.skipped]
    distances, factor = np.sqrt(errors), staleness[:, None] ** 2 / 2
    return {
        "error": relative(errors.sum(), sizes.sum()),
        "error_by_staleness": [
            relative(errors[staleness == each].sum(), sizes[staleness == each].sum())
            for each in np.unique(staleness)
        ],
        "bound_holds": float(np.mean(distances <= factor * epsilons.max())),
        "bound_holds_per_row": float(np.mean(distances <= factor * epsilons)),
    }


def _overall(streams: list[Table]) -> Table:
    """Return the means over the streams, each of which weighs the same."""

    def mean(tables: Sequence[Table], key: str) -> Any:
        return np.mean([table[key] for table in tables], axis=0).tolist()

    figures = ("error", "error_by_staleness", "bound_holds", "bound_holds_per_row")
    alike = zip(*(stream["grid"] for stream in streams), strict=True)
    return {
        "one_epoch_error": mean(streams, "one_epoch_error"),
        "grid": [each[0] | {key: mean(each, key) for key in figures} for each in alike],
    }


def _suggest(trials: list[Table], tolerance: float) -> Table | None:
    """Choose a tolerable trial by longest interval, then least ratio, then least error."""
    usable = [trial for trial in trials if trial["error"] <= tolerance]
    return min(usable, key=lambda t: (-t["interval"], t["ratio"] or 0, t["error"]), default=None)
