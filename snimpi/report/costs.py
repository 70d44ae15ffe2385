"""Plots of where the time and the bytes went. Each gives None if there is nothing to show."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from snimpi.backends.base import HostArray
from snimpi.report import style
from snimpi.report.runs import RunRecord, groups_of
from snimpi.transport.counters import KINDS

SETTLING_EPOCHS = 2
# Work is cool and waiting is warm.
ACTIVITIES = {
    "dense": ("dense layers, loss", "#08519c"),
    "local_spmm": ("local edges", "#4292c6"),
    "halo_spmm": ("halo edges", "#9ecae1"),
    "policy": ("policy", "#41ab5d"),
    "sampling": ("sampling", "#74c476"),
    "first_aggregate": ("first aggregation", "#6a51a3"),
    "halo_wait": ("waiting for the halo", "#d94801"),
    "predictor_wait": ("waiting for forecasts", "#cc79a7"),
    "allreduce": ("summing gradients", "#fdae6b"),
    "trace": ("tracing", "#999999"),
    "records": ("writing records", "#d9d9d9"),
}
KIND_COLOURS = ("#d94801", "#fdae6b", "#4292c6", "#9ecae1", "#41ab5d", "#999999")
MATRICES_ACROSS = 4


def time_split(runs: Sequence[RunRecord]) -> Figure | None:
    if not (runs := [run for run in runs if run.metrics]):
        return None
    steady = [run.metrics[SETTLING_EPOCHS:] or run.metrics for run in runs]
    parts = {
        name: ([np.mean([r["time"].get(key, 0) for r in each]) for each in steady], colour)
        for key, (name, colour) in ACTIVITIES.items()
    }
    plot, panel = _stacked(runs, parts, "s")
    panel.set_xlabel("time per epoch")
    plot.legend(loc="outside lower center", ncols=4)
    return plot


def bytes_by_kind(runs: Sequence[RunRecord]) -> Figure | None:
    if not (runs := [run for run in runs if run.sent_in_all]):
        return None
    kinds = zip(KINDS, KIND_COLOURS, strict=True)
    parts = {kind: ([run.sent[kind] for run in runs], colour) for kind, colour in kinds}
    plot, panel = _stacked(runs, parts, "B")
    exact = _by_group(runs, [run.sent["halo_under_exact"] for run in runs])
    panel.plot(exact, range(len(exact)), "k|", markersize=22, label="halo, were it exact")
    panel.set_xlabel("bytes sent in the whole run")
    plot.legend(loc="outside lower center", ncols=7)
    return plot


def bytes_by_pair(runs: Sequence[RunRecord]) -> Figure | None:
    if not (runs := [run for run in runs if np.any(run.facts.get("halo_bytes_by_pair") or 0)]):
        return None
    runs = [first for first, *_ in groups_of(runs)]
    lines = math.ceil(len(runs) / MATRICES_ACROSS)
    plot = style.figure(2.3 * lines)
    for place, run in enumerate(runs, 1):
        panel = plot.add_subplot(lines, MATRICES_ACROSS, place)
        pairs = np.array(run.facts["halo_bytes_by_pair"], float)
        image = panel.imshow(pairs, cmap="Oranges", vmin=0, interpolation="nearest")
        plot.colorbar(image, shrink=0.8, format=EngFormatter("B"), ticks=MaxNLocator(4))
        panel.set(title=style.label(run), xlabel="to rank", ylabel="from rank")
        panel.grid(visible=False)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    return plot


def _by_group(runs: Sequence[RunRecord], values: Sequence[float]) -> HostArray:
    places = np.unique([run.number for run in runs], return_inverse=True)[1]
    return np.asarray(np.bincount(places, values) / np.bincount(places))


def _stacked(
    runs: Sequence[RunRecord], parts: dict[str, tuple[Any, str]], unit: str
) -> tuple[Figure, Axes]:
    labels = [style.label(first) for first, *_ in groups_of(runs)]
    plot = style.figure(1.2 + 0.38 * len(labels))
    panel, ends, places = plot.subplots(), np.zeros(len(labels)), range(len(labels))
    for name, (of_runs, colour) in parts.items():
        if np.any(sizes := _by_group(runs, of_runs)):
            panel.barh(places, sizes, 0.62, ends, color=colour, label=name)
            ends = ends + sizes
    rounded = EngFormatter(unit, places=1)
    for place, end in enumerate(ends):
        panel.annotate(rounded(end), (end, place), (5, 0), textcoords="offset points", va="center")
    panel.set_yticks(places, labels)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.margins(x=0.09)
    panel.xaxis.set_major_formatter(EngFormatter(unit))
    panel.grid(axis="y", visible=False)
    return plot, panel
