"""What the best weights make of the test nodes. Each plot gives None if no run recorded that."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from snimpi.backends.base import HostArray
from snimpi.report import style
from snimpi.report.checks import RANKINGS, TABLES
from snimpi.report.runs import RunRecord, groups_of
from snimpi.tasks.metric_names import format_score

MOST_PLOTTED = 12  # runs
MOST_LISTED = 100  # classes or targets in a table
MOST_COUNTED = 12  # classes whose cells still have room for a number
TARGETS_ACROSS = 4
OTHERS = -1


@dataclass(frozen=True)
class ReportTable:
    group: list[RunRecord]
    columns: list[str]
    rows: list[list[str]]
    left_out: int


def tables(runs: Sequence[RunRecord]) -> list[ReportTable]:
    """Return the scores of each class, target or metric, as means over each group of runs."""
    found = ((key, group) for key in TABLES for group in _having(runs, key))
    made = [*(_table(*each) for each in found), *map(_ranking, _having(runs, "ranking"))]
    return sorted(made, key=lambda table: table.group[0].number)


def _ranking(group: list[RunRecord]) -> ReportTable:
    def cell(key: str, metric: str) -> str:
        values = [run.facts.get(key, {}).get(metric) for run in group]
        return "–" if None in values else format_score(metric, statistics.fmean(values))

    rows = [[name, *(cell(key, name) for key in RANKINGS)] for name in group[0].facts["ranking"]]
    return ReportTable(group, ["metric", "the model", "ranking by degree"], rows, 0)


def _table(key: str, group: list[RunRecord]) -> ReportTable:
    names = group[0].facts["graph"]["label_names"]

    def mean(column: str, place: int) -> float | None:
        values = [run.facts[key][column][place] for run in group]
        known = [value for value in values if value is not None]
        return statistics.fmean(known) if known else None

    def cell(column: str, place: int) -> str:
        if (value := mean(column, place)) is None:
            return "–"
        return f"{value:,.0f}" if column == "support" else format_score(column, value)

    places = list(range(len(names)))
    if key == "per_class":
        places.sort(key=lambda place: -(mean("support", place) or 0))
    listed = sorted(places[:MOST_LISTED])
    rows = [[str(names[i]), *(cell(column, i) for column in TABLES[key])] for i in listed]
    return ReportTable(
        group, [key.removeprefix("per_"), *TABLES[key]], rows, len(names) - len(listed)
    )


def confusion(runs: Sequence[RunRecord]) -> Figure | None:
    if not (groups := _having(runs, "confusion")[:MOST_PLOTTED]):
        return None
    matrices = [_pooled(group) for group in groups]
    across = 3 if max(len(classes) for classes, _ in matrices) <= 6 else 2
    lines = math.ceil(len(groups) / across)
    plot = style.figure(0.88 * style.WIDTH / across * lines)
    for place, (group, (classes, counts)) in enumerate(zip(groups, matrices, strict=True), 1):
        panel = plot.add_subplot(lines, across, place)
        shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
        image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        plot.colorbar(image, shrink=0.7, format=PercentFormatter(1))
        for cell in np.ndindex(counts.shape) if len(classes) <= MOST_COUNTED else ():
            ink = "white" if shares[cell] > 0.55 else "#222222"
            text = f"{counts[cell]:.0f}" if counts[cell] < 1e5 else f"{counts[cell] / 1e3:.0f}k"
            panel.text(cell[1], cell[0], text, ha="center", va="center", color=ink, size=7.5)
        names = group[0].facts["graph"]["label_names"]
        ticks = ["(others)" if each == OTHERS else style.clipped(names[each]) for each in classes]
        size, upright = min(9, 220 / len(ticks)), max(map(len, ticks)) * len(ticks) > 36
        panel.set_xticks(range(len(ticks)), ticks, rotation=90 * upright, size=size)
        panel.set_yticks(range(len(ticks)), ticks, size=size)
        panel.set(title=style.label(group[0]), xlabel="predicted", ylabel="true")
        panel.grid(visible=False)
    return plot


def _pooled(group: list[RunRecord]) -> tuple[list[int], HostArray]:
    """Sum the runs' confusion matrices. A class that only some runs list counts as "others"."""
    found = [run.facts["confusion"] for run in group]
    listed = [set(each["classes"]) for each in found]
    classes = sorted(set.intersection(*listed) - {OTHERS})
    classes += [OTHERS] * (set.union(*listed) != set(classes))
    counts = np.zeros((len(classes), len(classes)))
    for each in found:
        places = [classes.index(c if c in classes else OTHERS) for c in each["classes"]]
        np.add.at(counts, np.ix_(places, places), each["counts"])
    return classes, counts


def predicted_against_true(runs: Sequence[RunRecord]) -> Figure | None:
    series = [
        (run, name, true, predicted)
        for run, *_ in _having(runs, "sample")[:MOST_PLOTTED]
        for name, true, predicted in zip(
            run.facts["graph"]["label_names"],
            *(np.array(run.facts["sample"][key], float).T for key in ("true", "predicted")),
            strict=False,  # the sample holds only the first targets
        )
    ]
    if not series:
        return None
    across = max(3, min(TARGETS_ACROSS, len(series[0][0].facts["sample"]["true"][0])))
    lines = math.ceil(len(series) / across)
    plot = style.figure(style.WIDTH / across * lines)
    for place, (run, name, true, predicted) in enumerate(series, 1):
        panel = plot.add_subplot(lines, across, place)
        panel.plot(true, predicted, ".", color=style.colour(run), alpha=0.4, markeredgewidth=0)
        ends = [*panel.get_xlim(), *panel.get_ylim()]
        span = min(ends), max(ends)
        panel.plot(span, span, color="#222222", linewidth=0.8)
        panel.set(xlim=span, ylim=span, aspect="equal", title=style.label(run))
        panel.set(xlabel=f"true {style.clipped(name)}", ylabel="predicted")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(4))
    return plot


def _having(runs: Sequence[RunRecord], key: str) -> list[list[RunRecord]]:
    return groups_of([run for run in runs if run.facts.get(key)])
