"""`snimpi replay`."""

import argparse
from pathlib import Path
from typing import Any

from snimpi._core.forecaster import NAMES
from snimpi.cli.flags import add_flags, given
from snimpi.disk import require_own
from snimpi.errors import InputError
from snimpi.halo.policies import FORECASTING, REFERENCE
from snimpi.report.replay import Grid, replay
from snimpi.runs.files import read_json, write_json

Table = dict[str, Any]
MOST_STALENESS_COLUMNS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("trace", type=Path, metavar="TRACE", help="a traced run, its trace folder or index.h5")
    add("--out", type=Path, metavar="FILE.json", help="also write every figure there")
    add_flags(parser, Grid, "the settings to try")


def run(arguments: argparse.Namespace) -> None:
    grid = Grid(**given(arguments, Grid))
    if arguments.out and (arguments.out.is_dir() or not arguments.out.parent.is_dir()):
        raise InputError(f"{arguments.out} cannot be written. Give --out a file in a folder.")
    if arguments.out:
        require_own(arguments.out, lambda path: "open_loop" in read_json(path))
    result = replay(arguments.trace, grid)
    sections = (_streams, _by_interval, _by_staleness, _suggestion)
    print(*(section(result) for section in sections), sep="\n\n")
    if arguments.out:
        write_json(arguments.out, result)


def _streams(result: Table) -> str:
    keys = ("rows", "width", "row_norm", "epsilon", "epsilon_median", "one_epoch_error")
    rows = [[name, *(each[key] for key in keys)] for name, each in result["streams"].items()]
    return _table(
        "Epochs {} to {} of {trace}; ε is the second difference of a row after the warm-up.".format(
            *result["epochs"], **result
        ),
        ["stream", "rows", "width", "row norm", "largest ε", "median ε", "one epoch's change"],
        rows,
    )


def _by_interval(result: Table) -> str:
    errors: dict[str, dict[int, float]] = {}
    for trial in result["overall"]["grid"]:
        errors.setdefault(_label(trial), {})[trial["interval"]] = trial["error"]
    return _table(
        "Relative error on skipped epochs, mean of the forward streams, by interval:",
        ["forecaster, ratio", *errors["hold"]],
        [[label, *each.values()] for label, each in errors.items()],
    )


def _by_staleness(result: Table) -> str:
    trials = result["overall"]["grid"]
    interval = (result["suggested"] or trials[-1])["interval"]
    ratio = max((t["ratio"] for t in trials if t["forecaster"] in NAMES[1:]), default=1)
    shown = [t for t in trials if t["interval"] == interval and (t["ratio"] or 1) >= ratio]
    count = len(shown[0]["error_by_staleness"])
    places = range(0, count, -(-count // MOST_STALENESS_COLUMNS))
    return _table(
        f"At interval {interval}, by staleness Δ; and how often the error is within ½Δ²ε:",
        ["forecaster, ratio", *(place + 1 for place in places), "stream's ε", "row's ε"],
        [
            [
                _label(trial),
                *(trial["error_by_staleness"][place] for place in places),
                *(f"{trial[key]:.1%}" for key in ("bound_holds", "bound_holds_per_row")),
            ]
            for trial in shown
        ],
    )


def _suggestion(result: Table) -> str:
    best, within = result["suggested"], f"an error of at most {result['tolerance']:.3f}"
    if best is None:
        text = f"No setting here has {within}: keep --halo {REFERENCE}, or raise --tolerance."
    else:
        ratio = f" --ratio {best['ratio']:g}" if best["ratio"] else ""
        text = (
            f"Suggested, as the longest interval with {within}:\n"
            f"  --halo {FORECASTING} --warmup {result['warmup']} --interval {best['interval']} "
            f"--forecaster {best['forecaster']}{ratio}"
        )
    if result["dropout"]:
        text += "\nThe errors include dropout's noise; a trace with --dropout 0 shows the trend."
    return (
        f"{text}\nThis is open-loop: the errors did not feed back into training, and no drift "
        "summary was applied.\nConfirm it with a run."
    )


def _label(trial: Table) -> str:
    return str(trial["forecaster"]) + (f", {trial['ratio']:g}" if trial["ratio"] else "")


def _table(title: str, header: list[Any], rows: list[list[Any]]) -> str:
    lines = [
        [f"{c:#.3g}".rstrip(".") if isinstance(c, float) else str(c) for c in r]
        for r in [header, *rows]
    ]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    aligned = ("  ".join([r[0].ljust(first), *map(str.rjust, r[1:], others)]) for r in lines)
    return "\n  ".join([title, *aligned])
