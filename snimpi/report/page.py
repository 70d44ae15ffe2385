"""Writes the report: one page that needs no other file, and its plots as PNGs beside it."""

import base64
import io
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure
from tqdm import tqdm

from snimpi import __version__
from snimpi.disk import replacing, require_own
from snimpi.errors import InputError
from snimpi.report import costs, curves, style
from snimpi.report.runs import RunRecord, read_runs
from snimpi.training.record import UNREMARKABLE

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
    absence: str


SECTIONS = [
    Section(
        "scores",
        "Score against epochs, time and bytes",
        curves.scores,
        "Scores come from exact inference, whatever the policy. Time leaves out set-up and "
        "evaluation; bytes are of every kind, from the first epoch on. Up and left is better.",
        "No run has been validated.",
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
        "The distance of the traced rows as used from their true values, over the true values' "
        "length, in epochs without an exact exchange. Rows that a policy leaves out do not count. "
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


def write_report(folders: Sequence[Path], out: Path) -> Path:
    runs = read_runs(folders)
    for name in [PAGE, *(f"{section.name}.png" for section in SECTIONS)]:
        require_own(out / name, _is_of_a_report)
    images = {section.name: _png(section, runs) for section in SECTIONS}
    page = _template().render(
        version=__version__,
        runs=runs,
        sections=SECTIONS,
        images={name: base64.b64encode(png).decode() for name, png in images.items() if png},
        same_graph=len({run.facts["graph"]["fingerprint"] for run in runs}) == 1,
        **_settings(runs),
    )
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
        raise InputError(
            f"{out} cannot be written: {error.strerror}.\nGive another --out."
        ) from error
    return out / PAGE


def _is_of_a_report(path: Path) -> bool:
    """The plots of 0.1.0 are unsigned, but their page holds a copy."""
    data = path.read_bytes()
    return (
        SIGNATURE.encode() in data
        or b'base64,%s"' % base64.b64encode(data) in (path.parent / PAGE).read_bytes()
    )


def _png(section: Section, runs: Sequence[RunRecord]) -> bytes | None:
    with mpl.rc_context(style.SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # its number still identifies the run
        if (plot := section.draw(runs)) is None:
            return None
        image = io.BytesIO()
        plot.savefig(image, format="png", dpi=DOTS_PER_INCH, metadata={"Comment": SIGNATURE})
    return image.getvalue()


def _settings(runs: Sequence[RunRecord]) -> dict[str, Any]:
    configs = [run.facts["config"] for run in runs]
    names = dict.fromkeys(name for each in configs for name in each if name not in UNREMARKABLE)
    values = {name: [each.get(name) for each in configs] for name in names}
    differing = {name: each for name, each in values.items() if len(set(map(json.dumps, each))) > 1}
    shared = {name: each[0] for name, each in values.items() if name not in differing}
    return {"differing": differing, "shared": {k: v for k, v in shared.items() if v is not None}}


def _template() -> jinja2.Template:
    def shown(form: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda value: "–" if value is None else form(value)

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "colour": style.colour,
        "plain": shown(str),
        "percent": shown("{:.2%}".format),
        "figure": shown("{:#.3g}".format),
        "size": shown(lambda count: tqdm.format_sizeof(count, "B") if count else "0"),
    }
    return environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
