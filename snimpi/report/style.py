"""How every plot looks."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from snimpi.report.runs import RunRecord

WIDTH = 11.0  # inches
LONGEST_LABEL = 28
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
    return {"color": colour(run), "linestyle": dashes, "linewidth": 1.5}


def label(run: RunRecord) -> str:
    """The end of a long name is kept, since that is where those of a sweep differ."""
    name = " ".join(run.name.split())
    short = name if len(name) <= LONGEST_LABEL else "…" + name[1 - LONGEST_LABEL :]
    return f"{run.number}. {short}"


def figure(height: float) -> Figure:
    return Figure((WIDTH, height), layout="constrained")


def legend_of_runs(plot: Figure, runs: Sequence[RunRecord]) -> None:
    columns = 4 if max(len(label(run)) for run in runs) > 16 else 6
    plot.set_figheight(plot.get_figheight() + 0.22 * math.ceil(len(runs) / columns))
    handles = [Line2D([], [], label=label(run), **line(run)) for run in runs]
    plot.legend(handles=handles, loc="outside lower center", ncols=columns)
