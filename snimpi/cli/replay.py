"""`snimpi replay`."""

import argparse
from pathlib import Path
from typing import Any

from snimpi._core.forecaster import NAMES
from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import table
from snimpi.disk import require_own
from snimpi.errors import InputError
from snimpi.halo.policies import FORECASTING, REFERENCE
from snimpi.report.replay import Grid, replay
from snimpi.runs.files import read_json, write_json

Table = dict[str, Any]
MOST_STALENESS_COLUMNS = 10
OF_A_STREAM = {"rows": "rows", "width": "width", "row_norm": "row norm", "epsilon": "largest ε"}
OF_A_STREAM |= {"epsilon_median": "median ε", "one_epoch_error": "one epoch's change"}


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
    rows = [
        {"stream": name} | {title: each[key] for key, title in OF_A_STREAM.items()}
        for name, each in result["streams"].items()
    ]
    span = "Epochs {} to {} of {trace}".format(*result["epochs"], **result)
    return _titled(f"{span}; ε is the second difference of a row after the warm-up.", rows)


def _by_interval(result: Table) -> str:
    rows: dict[str, Table] = {}
    for trial in result["overall"]["grid"]:
        row = rows.setdefault(label := _label(trial), {"forecaster, ratio": label})
        row[str(trial["interval"])] = trial["error"]
    title = "Relative error on skipped epochs, mean of the forward streams, by interval:"
    return _titled(title, [*rows.values()])


def _by_staleness(result: Table) -> str:
    trials = result["overall"]["grid"]
    interval = (result["suggested"] or trials[-1])["interval"]
    ratio = max((t["ratio"] for t in trials if t["forecaster"] in NAMES[1:]), default=1)
    shown = [t for t in trials if t["interval"] == interval and (t["ratio"] or 1) >= ratio]
    count = len(shown[0]["error_by_staleness"])
    places = range(0, count, -(-count // MOST_STALENESS_COLUMNS))
    rows = [
        {"forecaster, ratio": _label(t)}
        | {str(place + 1): t["error_by_staleness"][place] for place in places}
        | {"stream's ε": f"{t['bound_holds']:.1%}", "row's ε": f"{t['bound_holds_per_row']:.1%}"}
        for t in shown
    ]
    title = f"At interval {interval}, by staleness Δ; and how often the error is within ½Δ²ε:"
    return _titled(title, rows)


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


def _titled(title: str, rows: list[Table]) -> str:
    def shown(cell: Any) -> str:
        return f"{cell:#.3g}".rstrip(".") if isinstance(cell, float) else str(cell)

    return f"{title}\n{table([{key: shown(row[key]) for key in row} for row in rows])}"
