"""Plots over the epochs. Each gives None if no run has anything to show."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from snimpi.backends.base import HostArray
from snimpi.report import style
from snimpi.report.runs import TRAJECTORIES, RunRecord
from snimpi.tasks.metric_names import LOWER_IS_BETTER, REGRESSION, format_score
from snimpi.transport.counters import KINDS

CLOSE_UP = 0.05  # five points of a score, or that share of an error


def scores(runs: Sequence[RunRecord]) -> Figure | None:
    runs = [run for run in runs if any(r.get("valid_score") is not None for r in run.metrics)]
    if not runs:
        return None
    rows: list[tuple[str, tuple[float, float] | None]] = []
    for metric in dict.fromkeys(run.facts["metric"] for run in runs):
        every = [_column(run, "valid_score") for run in runs if run.facts["metric"] == metric]
        near = _near_the_best(metric, np.concatenate(every))
        rows += [(metric, None), (metric, near)] if near else [(metric, None)]
    plot = style.figure(0.2 + 3.0 * len(rows))
    names = ["epochs", "seconds of training", "bytes sent"]
    names = names if any(run.sent_in_all for run in runs) else names[:2]
    grid = plot.subplots(len(rows), len(names), sharey="row", squeeze=False)
    for (metric, limits), panels in zip(rows, grid, strict=True):
        for run in (run for run in runs if run.facts["metric"] == metric):
            epochs, score = _column(run, "epoch") + 1, _column(run, "valid_score")
            sent = np.cumsum([sum(r["bytes"].get(kind, 0) for kind in KINDS) for r in run.metrics])
            seconds = run.facts.get("setup_seconds", 0) + _column(run, "seconds").cumsum()
            scored, look = np.isfinite(score), style.curve(run, runs)
            for panel, x in zip(panels, [epochs, seconds, sent], strict=False):
                panel.plot(x[scored], score[scored], marker=".", markersize=4, **look)
        for panel, name in zip(panels, names, strict=True):
            panel.set_xlabel(name)
            panel.set_xlim(left=0)
        remark = ", near the best" if limits else ", lower is better" * (metric in LOWER_IS_BETTER)
        panels[0].set(ylabel=f"validation {metric}{remark}", ylim=limits)
        if metric not in REGRESSION:
            panels[0].yaxis.set_major_formatter(PercentFormatter(1))
        for panel in panels[2:]:
            panel.xaxis.set(major_formatter=EngFormatter("B"), major_locator=MaxNLocator(5))
    style.legend_of_runs(plot, runs)
    return plot


def _near_the_best(metric: str, scores: HostArray) -> tuple[float, float] | None:
    """Return the limits of a plot in which one point shows, unless one of all scores does too."""
    low, high = np.nanmin(scores), np.nanmax(scores)
    span = CLOSE_UP * low if metric in LOWER_IS_BETTER else CLOSE_UP
    if not 0 < 2 * span < high - low:
        return None
    return (
        (low - span / 10, low + span)
        if metric in LOWER_IS_BETTER
        else (high - span, high + span / 10)
    )


def losses(runs: Sequence[RunRecord]) -> Figure | None:
    if not (runs := [run for run in runs if run.metrics]):
        return None
    plot = style.figure(3.0)
    loss, halo = plot.subplots(1, 2)
    for run in runs:
        epochs = _column(run, "epoch") + 1
        look = style.curve(run, runs) | {"marker": "." if len(epochs) == 1 else ""}
        loss.plot(epochs, _column(run, "loss"), **look)
        halo.plot(epochs, np.cumsum([r["bytes"]["halo"] for r in run.metrics]), **look)
    if loss.dataLim.ymax > 10 * loss.dataLim.ymin > 0:  # or one spike would flatten every curve
        loss.set_yscale("log")
        loss.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    loss.set(xlabel="epochs", ylabel="training loss")
    halo.set(xlabel="epochs", ylabel="halo bytes so far")
    halo.set_ylim(0, max(5, halo.get_ylim()[1]))
    halo.yaxis.set_major_formatter(EngFormatter("B"))
    style.legend_of_runs(plot, runs)
    return plot


def forecast_errors(runs: Sequence[RunRecord]) -> Figure | None:
    series = [
        (run, name, run.trace.epochs, errors, run.trace.exchanged[name])
        for run in runs
        if run.trace
        for name, errors in run.trace.errors.items()
        if (errors > 0).any()
    ]
    if not series:
        return None
    names = sorted({name for _, name, *_ in series})
    plot = style.figure(2.5 * len(names))
    grid = plot.subplots(len(names), 2, sharey="row", squeeze=False, width_ratios=[3, 1])
    for run, name, epochs, errors, exchanged in series:
        by_epoch, by_staleness = grid[names.index(name)]
        skipped = np.where(exchanged, np.nan, errors)
        by_epoch.plot(epochs, skipped, marker=".", markersize=3, **style.line(run))
        staleness = _staleness(epochs, exchanged)
        steps = np.unique(staleness[(staleness > 0) & np.isfinite(errors)])
        means = [np.nanmean(errors[staleness == step]) for step in steps]
        by_staleness.plot(steps, means, marker="o", markersize=4, **style.line(run))
    for name, (by_epoch, by_staleness) in zip(names, grid, strict=True):
        by_epoch.set(title=name, xlabel="epoch", ylabel="relative error")
        by_epoch.set_ylim(0, 1.05 * by_epoch.get_ylim()[1])
        by_staleness.set(title="mean by staleness", xlabel="epochs since the exchange")
        by_staleness.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    style.legend_of_runs(plot, [run for run, *_ in series], _with_score)
    return plot


def _with_score(run: RunRecord) -> str:
    metric = run.facts["metric"]
    return f"{style.label(run)}: test {metric} {format_score(metric, run.facts.get('test_score'))}"


def trajectories(runs: Sequence[RunRecord]) -> Figure | None:
    traced = [(run, run.trace) for run in runs if run.trace and run.trace.trajectories]
    if not traced:
        return None
    plot = style.figure(0.3 + 2.1 * len(traced))
    grid = plot.subplots(len(traced), TRAJECTORIES, squeeze=False)
    for (run, trace), panels in zip(traced, grid, strict=True):
        for panel, row in zip(panels, trace.trajectories, strict=False):
            skipped = np.where(row.exchanged, np.nan, row.used)
            panel.plot(trace.epochs, row.true, color="#aaaaaa", linewidth=1)
            panel.plot(trace.epochs[row.exchanged], row.true[row.exchanged], "k.", markersize=2.5)
            panel.plot(trace.epochs, skipped, color=style.colour(run), marker=".", markersize=2.5)
            panel.set_title(row.title)
        for panel in panels[len(trace.trajectories) :]:
            panel.set_visible(False)
        panels[0].set_ylabel(style.label(run))
    plot.supxlabel("epoch (grey: true; black: exchanged; coloured: used in its place)", size=9.5)
    return plot


def _column(run: RunRecord, key: str) -> HostArray:
    return np.array([record.get(key) for record in run.metrics], float)


def _staleness(epochs: HostArray, exchanged: HostArray) -> HostArray:
    """Return the epochs since the last exchange; 0 where a gap in the trace may hide one."""
    places = np.arange(len(epochs))
    last = np.maximum.accumulate(np.where(exchanged, places, -1))
    known = (last >= 0) & (epochs - epochs[last] == places - last)
    return np.where(known, places - last, 0)
