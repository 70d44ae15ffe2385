"""Writes the report: one page that needs no other file, and its plots as PNGs beside it."""

import base64
import io
import json
import math
import os
import statistics
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from snimpi import __version__
from snimpi.disk import cannot_write, replacing, require_own
from snimpi.errors import InputError
from snimpi.report import costs, curves, predictions, style
from snimpi.report.groups import REPEATED, UNCOMPARED, are_comparable, merit, same_graph
from snimpi.report.runs import RunRecord, groups_of, read_runs
from snimpi.tasks.metric_names import REGRESSION, format_score

PAGE = "report.html"
DOTS_PER_INCH = 150
SIGNATURE = "Written by snimpi"  # in the page's footer and each PNG's metadata
NEEDS_TRACE = "It needs a run with --trace"


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    draw: Callable[[Sequence[RunRecord]], Figure | None]
    caption: str
    absence: str = ""  # without one, the section is left out where it has no plot


SECTIONS = [
    Section(
        "scores",
        "Score against epochs, time and bytes",
        curves.scores,
        "Scores come from exact inference, or under --batches auto at first from a sample. Time "
        "includes what was computed ahead for the steps, and leaves out loading and evaluation. "
        "Bytes are of every kind, from the first epoch on. Each repeat has a line. "
        "Where the curves span a wide range, a second row enlarges the part near the best score.",
        "No run has been validated.",
    ),
    Section(
        "confusion",
        "Confusion matrix",
        predictions.confusion,
        "Test nodes, summed over repeats. The colour is the share of the true class, so a dark "
        f"diagonal is good. At most {predictions.MOST_PLOTTED} runs are drawn.",
    ),
    Section(
        "predicted",
        "Predicted against true",
        predictions.predicted_against_true,
        "A sample of the test nodes, in the targets' own units, from the first of any repeats. "
        f"A point on the line is right. At most {predictions.MOST_PLOTTED} runs are drawn.",
    ),
    Section(
        "loss",
        "Training loss and halo traffic",
        curves.losses,
        "The loss is that of each training pass, with its dropout and its policy's halo.",
        "No run has ended an epoch.",
    ),
    Section(
        "time",
        "Where the time went",
        costs.time_split,
        "Means over the ranks and over all but the first two epochs. Blue and green are work. "
        "Warm colours are waits, for the network or for a slower rank.",
        "No run has ended an epoch.",
    ),
    Section(
        "bytes",
        "Bytes by kind",
        costs.bytes_by_kind,
        "What all ranks handed to the transport. The stroke marks what the halo alone would "
        "have taken, had every row been sent in float32 in every epoch.",
        "No run sent anything: each had one rank.",
    ),
    Section(
        "pairs",
        "Halo bytes by rank pair",
        costs.bytes_by_pair,
        "Each run has its own scale. A darker row or column is a rank that may hold the others up.",
        "It needs a finished run on 2 to 256 ranks.",
    ),
    Section(
        "forecast-error",
        "Forecast error",
        curves.forecast_errors,
        "A larger error does not mean a worse run: judge by the score beside each name. "
        "The error is the distance of the traced rows as used from their true values, over the "
        "true values' length, in epochs without an exact exchange. "
        "Rows that a policy leaves out do not count. "
        "Dropout's noise, which nothing can forecast, is part of it.",
        f"{NEEDS_TRACE}, whose policy puts other rows in the true ones' place.",
    ),
    Section(
        "trajectories",
        "Embedding trajectories and their forecasts",
        curves.trajectories,
        "The traced rows of the last traced layer that have the most edges, each along the "
        "direction in which it moved most.",
        f"{NEEDS_TRACE}.",
    ),
]


Run = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Report:
    """A finished report, which a notebook shows as a page."""

    html: str = field(repr=False)  # the whole page
    path: Path | None  # where that was written
    winner: str | None = None  # the name of the best row by validation, if the rows compare

    def _repr_html_(self) -> str:
        return self.html.partition("<body>")[2].rpartition("</body>")[0]


def report(runs: Run | Iterable[Run], out: str | os.PathLike[str] | None = None) -> Report:
    """Compare runs, each a folder, a folder of runs, or the summary that `train` returned.

    With `out`, the page and its plots are also written into that folder.
    """
    records = read_runs(_folders_of(runs))
    for name in [PAGE, *(f"{section.name}.png" for section in SECTIONS)] if out else []:
        require_own(Path(out or "", name), lambda path: SIGNATURE.encode() in path.read_bytes())
    images = {section.name: _png(section, records) for section in SECTIONS}
    groups = groups_of(records)
    facts = [[run.facts for run in group] for group in groups]
    ranked = len(groups) > 1 and are_comparable(facts) and math.isfinite(merit(facts[0]))
    winner = groups[0][0].name if ranked else None
    page = _template().render(
        version=__version__,
        regression=REGRESSION,
        runs=records,
        groups=groups,
        tables=predictions.tables(records),
        sections=SECTIONS,
        images={name: base64.b64encode(png).decode() for name, png in images.items() if png},
        same_graph=same_graph(facts),
        winner=winner,
        **_settings(groups),
    )
    return Report(page, _write(page, images, Path(out)) if out else None, winner)


def _folders_of(runs: Any) -> list[Path]:
    if isinstance(runs, str | os.PathLike):
        return [Path(runs)]
    if isinstance(runs, Mapping):
        return _folders_of(runs.get("runs") or runs.get("config", {}).get("out"))
    if not isinstance(runs, Iterable):
        raise InputError("A report takes runs' folders, or what `train` returned for them.")
    return [folder for run in runs for folder in _folders_of(run)]


def _write(page: str, images: dict[str, bytes | None], out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, png in images.items():
            if png:
                with replacing(out / f"{name}.png") as new:
                    new.write_bytes(png)
            else:
                (out / f"{name}.png").unlink(missing_ok=True)  # an earlier report's
        with replacing(out / PAGE) as new:
            new.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise cannot_write(out, error) from error
    return out / PAGE


def _png(section: Section, runs: Sequence[RunRecord]) -> bytes | None:
    with mpl.rc_context(style.SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # its number still identifies the run
        if (plot := section.draw(runs)) is None:
            return None
        image = io.BytesIO()
        plot.savefig(image, format="png", dpi=DOTS_PER_INCH, metadata={"Comment": SIGNATURE})
    return image.getvalue()


def _settings(groups: list[list[RunRecord]]) -> dict[str, Any]:
    def of_group(group: list[RunRecord]) -> dict[str, Any]:
        every = [run.facts["config"] for run in group]
        used = {name: dict.fromkeys(str(each.get(name)) for each in every) for name in REPEATED}
        listed = {name: " ".join(each) for name, each in used.items() if "None" not in each}
        return {k: v for k, v in every[0].items() if k not in UNCOMPARED} | listed

    configs = list(map(of_group, groups))
    names = dict.fromkeys(name for each in configs for name in each)
    values = {name: [each.get(name) for each in configs] for name in names}
    differing = {name: each for name, each in values.items() if len(set(map(json.dumps, each))) > 1}
    shared = {name: each[0] for name, each in values.items() if name not in differing}
    return {"differing": differing, "shared": {k: v for k, v in shared.items() if v is not None}}


def _mean(group: list[RunRecord], key: str) -> float | None:
    """Return the mean of a fact, or of a kind of bytes, over the runs that have it."""
    values = [run.sent[key] if key in run.sent else run.facts.get(key) for run in group]
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _score(group: list[RunRecord], key: str) -> str:
    metric = group[0].facts["metric"]
    counted = [run for run in group if run.facts.get("status") == "finished" or len(group) == 1]
    if not (known := [run.facts[key] for run in counted if run.facts.get(key) is not None]):
        return "–"
    text = format_score(metric, statistics.fmean(known))
    text += f" ± {format_score(metric, float(np.std(known, ddof=1)))}" if len(known) > 1 else ""
    return text + (f" (of {len(known)})" if len(known) < len(group) else "")


def _template() -> jinja2.Template:
    def shown(form: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda value: "–" if value is None else form(value)

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "colour": style.colour,
        "mean": _mean,
        "score": _score,
        "plain": shown(str),
        "percent": shown("{:.2%}".format),
        "figure": shown("{:#.3g}".format),
        "size": shown(lambda count: tqdm.format_sizeof(count, "B") if count else "0"),
    }
    return environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
