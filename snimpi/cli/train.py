"""`snimpi train`"""

import argparse
import logging
from pathlib import Path
from typing import Any

from tqdm import tqdm

from snimpi.cli.flags import add_flags, add_source, given, source_of
from snimpi.cli.output import is_first_rank, table
from snimpi.errors import RunError
from snimpi.options import flag
from snimpi.tasks.metric_names import REGRESSION, format_score
from snimpi.training.job import train
from snimpi.training.options import GROUPS, RepeatOptions, TrainOptions
from snimpi.training.repeats import SCORES
from snimpi.training.resuming import overruled
from snimpi.transport.counters import KINDS

OPTIONS = TrainOptions

log = logging.getLogger("snimpi")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a partition folder, a source, or a name that `fetch` takes (default: a built-in one)"
    add_source(parser, "GRAPH", kinds)
    for title, group in GROUPS.items():
        add_flags(parser, group, title)


def reconcile(
    arguments: argparse.Namespace, filed: argparse.Namespace, typed: argparse.Namespace
) -> None:
    """A typed flag, such as a policy or a model, drops the file's settings that no longer fit."""
    dropped = overruled(keywords(filed), keywords(typed))
    vars(arguments).update(dict.fromkeys(dropped))
    if dropped and is_first_rank():
        print(f"Left out of {arguments.config}: {', '.join(map(flag, dropped))}.")


def run(arguments: argparse.Namespace) -> None:
    log.addFilter(_not_in_summary)  # the outcome below shows the summary's warnings
    try:
        result = train(source_of(arguments, required=False), **keywords(arguments))
    finally:
        log.removeFilter(_not_in_summary)
    if is_first_rank():
        print(_repeats_outcome(result) if "runs" in result else _outcome(result), flush=True)
    if result["status"] == "diverged":
        raise RunError(
            "The loss is not finite in some runs, which the means leave out.\n"
            "Try a lower --lr, --norm layer, or --normalize standard."
        )


def _not_in_summary(record: logging.LogRecord) -> bool:
    return not hasattr(record, "in_summary")


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, arguments.options) | given(arguments, RepeatOptions)


def _repeats_outcome(repeats: dict[str, Any]) -> str:
    metric, runs = repeats["metric"], repeats["runs"]
    names = [name for name in SCORES if name != "baseline" or repeats["baseline_score"] is not None]
    rows = [
        {
            "run": Path(run["config"]["out"]).name,
            **{name: format_score(metric, run.get(f"{name}_score")) for name in names},
            "best epoch": _best_epoch(run) if run["status"] == "finished" else run["status"],
        }
        for run in runs
    ]

    def spread(name: str) -> str:
        figures = [repeats[f"{name}_score"], repeats[f"{name}_sd"]]
        return " ± ".join(format_score(metric, x) for x in figures if x is not None) or "not scored"

    count = sum(run["status"] == "finished" for run in runs)
    means = ", ".join(f"{name} {spread(name)}" for name in names)
    lines = [table(rows), f"{metric}: {means} (mean ± sd of {count} run(s))"]
    lines += [f"warning: {text}" for text in repeats["warnings"]]
    return "\n".join([*lines, f"runs: {repeats['out']}"])


def _outcome(summary: dict[str, Any]) -> str:
    sent, metric = summary["bytes"], summary["metric"]
    valid, test = (format_score(metric, summary[f"{nodes}_score"]) for nodes in ("valid", "test"))
    lines = [f"{metric}: test {test}, valid {valid} (epoch {_best_epoch(summary)})"]
    if (baseline := summary.get("baseline_score")) is not None:
        guess = "the training mean" if metric in REGRESSION else "the majority class"
        how = "ranking by degree" if "links" in summary else f"always answering {guess}"
        lines.append(f"baseline: test {format_score(metric, baseline)} by {how}")
    if ranking := summary.get("ranking"):
        lines.append("test: " + ", ".join(f"{n} {format_score(n, x)}" for n, x in ranking.items()))
    lines.append(
        f"time: {summary['epoch_seconds']:.3g} s an epoch, {summary['total_seconds']:.1f} s in all"
    )
    if exact := sent["halo_under_exact"]:
        lines.append(
            f"sent: {_size(sent['halo'])} of halo ({sent['halo'] / exact:.1%} of "
            f"exact), {_size(sum(sent[kind] for kind in KINDS))} in all"
        )
    if ratio := summary["halo_chosen"].get("chosen_ratio"):
        lines.append(f"--ratio auto chose {ratio}")
    lines += [f"warning: {text}" for text in summary.get("warnings", [])] + summary.get("notes", [])
    if changed := [str(stage["first_epoch"]) for stage in summary["stages"][1:]]:
        lines.append(f"settings changed at epoch {', '.join(changed)}: see `stages` in the summary")
    return "\n".join([*lines, f"run: {summary['config']['out']}"])


def _best_epoch(summary: dict[str, Any]) -> str:
    """The screen counts epochs from 1, and the run's files from 0."""
    return "none" if summary["best_epoch"] is None else str(summary["best_epoch"] + 1)


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
