"""How every plot looks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from snimpi.report.runs import RunRecord, groups_of

WIDTH = 11.0  # inches
LONGEST_LABEL, LONGEST_TICK = 28, 18
# Okabe and Ito's colours, which stay apart under colour blindness, and a grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999999")
DASHES = ("solid", "dashed", "dotted", "dashdot")
SETTINGS: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9.5,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "text.parse_math": False,  # a run's name may hold dollars
    "text.usetex": False,
}


def colour(run: RunRecord) -> str:
    return COLOURS[(run.number - 1) % len(COLOURS)]


def line(run: RunRecord) -> dict[str, Any]:
    dashes = DASHES[(run.number - 1) // len(COLOURS) % len(DASHES)]
    return {
        "color": colour(run),
        "linestyle": dashes,
        "linewidth": 1.5,
        "zorder": 2 + 1 / run.number,
    }


def label(run: RunRecord) -> str:
    """Return a run's label. It keeps the end of a long name, where a sweep's names differ."""
    name = " ".join(run.name.split())
    short = name if len(name) <= LONGEST_LABEL else "…" + name[1 - LONGEST_LABEL :]
    return f"{run.number}. {short}"


def clipped(label: object) -> str:
    """Return a class's or a target's name on one line, short enough for a tick."""
    text = " ".join(str(label).encode(errors="replace").decode().split())
    return text if len(text) <= LONGEST_TICK else text[: LONGEST_TICK - 1] + "…"


def figure(height: float) -> Figure:
    return Figure((WIDTH, height), layout="constrained")


def legend_of_runs(
    plot: Figure, runs: Sequence[RunRecord], text: Callable[[RunRecord], str] = label
) -> None:
    handles = [Line2D([], [], label=text(run), **line(run)) for run, *_ in groups_of(runs)]
    longest = max(len(text(run)) for run in runs)
    columns = 6 if longest <= 16 else 4 if longest <= 34 else 2
    plot.set_figheight(plot.get_figheight() + 0.22 * math.ceil(len(handles) / columns))
    plot.legend(handles=handles, loc="outside lower center", ncols=columns)


def curve(run: RunRecord, runs: Sequence[RunRecord]) -> dict[str, Any]:
    """Return the style of a run's curve, which is fainter for one of several repeats."""
    repeated = sum(each.number == run.number for each in runs) > 1
    return line(run) | ({"linewidth": 1, "alpha": 0.55} if repeated else {})
