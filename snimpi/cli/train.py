"""`snimpi train`"""

import argparse
from contextlib import suppress
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

from tqdm import tqdm

from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import is_first_rank, table
from snimpi.errors import InputError, RunError
from snimpi.halo.options import HaloOptions
from snimpi.models.options import ModelOptions
from snimpi.options import Options, flag, options_from
from snimpi.tasks.metric_names import REGRESSION, format_score
from snimpi.training.job import train
from snimpi.training.options import GROUPS, RepeatOptions, TrainOptions
from snimpi.training.repeats import SCORES
from snimpi.transport.counters import KINDS, halo_under_exact

OPTIONS = TrainOptions
RIVALS = [("seed", "seeds"), ("split", "split_index")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        nargs="?",
        metavar="GRAPH",
        help="a partition folder, a source, or a name that `fetch` takes (default: a built-in one)",
    )
    for title, group in GROUPS.items():
        add_flags(parser, group, title)


def reconcile(
    arguments: argparse.Namespace, filed: argparse.Namespace, typed: argparse.Namespace
) -> None:
    """A typed flag, such as a policy or a model, drops the file's settings that no longer fit."""
    dropped = [
        name
        for rivals in RIVALS
        for name, other in permutations(rivals)
        if getattr(filed, name) and not getattr(typed, name) and getattr(typed, other)
    ]
    if typed.lr_schedule not in (None, filed.lr_schedule):
        shape = ("lr_period", "lr_factor")
        dropped += [name for name in shape if getattr(filed, name) and not getattr(typed, name)]
    if typed.halo not in (None, filed.halo) or typed.halo_backward not in (
        None,
        filed.halo_backward,
    ):
        with suppress(InputError):  # what is wrong with the file itself, training will say
            group = HaloOptions.extended_for(vars(filed))
            choices = options_from(HaloOptions, given(filed, group)).choices()
            own = {
                p + name for c in choices for name in c.policy.defaults for p in ("", "backward_")
            }
            dropped += _misfits(
                HaloOptions, given(arguments, group.extended_for(vars(typed))), own, typed
            )
    if typed.model not in (None, filed.model):
        own = {name for name, default in vars(ModelOptions()).items() if default is None}
        dropped += _misfits(ModelOptions, given(arguments, ModelOptions), own, typed)
    vars(arguments).update(dict.fromkeys(dropped))
    if dropped and is_first_rank():
        print(f"Left out of {arguments.config}: {', '.join(map(flag, dropped))}.")


def _misfits(
    group: type[Options], settings: dict[str, Any], optional: set[str], typed: argparse.Namespace
) -> tuple[str, ...]:
    """The fewest `optional` settings, none of them typed, without which the rest is sound."""
    names = sorted(name for name in optional & settings.keys() if getattr(typed, name) is None)
    for fewest in (each for count in range(len(names) + 1) for each in combinations(names, count)):
        with suppress(InputError):
            options_from(group, {name: settings[name] for name in settings.keys() - fewest})
            return fewest
    return tuple(names)  # so that the error is about what was typed


def run(arguments: argparse.Namespace) -> None:
    options = given(arguments, arguments.options) | given(arguments, RepeatOptions)
    result = train(arguments.graph, **options)
    if is_first_rank():
        print(_series_outcome(result) if "runs" in result else _outcome(result), flush=True)
    if result["status"] == "diverged":
        raise RunError(
            "The loss is not finite in some runs, which the means leave out.\n"
            "Try a lower --lr, --norm layer, or --normalize standard."
        )


def _series_outcome(repeats: dict[str, Any]) -> str:
    metric, runs = repeats["metric"], repeats["runs"]
    names = [name for name in SCORES if name != "baseline" or repeats["baseline_score"] is not None]
    rows = [
        {
            "run": Path(run["config"]["out"]).name,
            **{name: format_score(metric, run.get(f"{name}_score")) for name in names},
            "best epoch": str(run["best_epoch"]) if run["status"] == "finished" else run["status"],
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
    lines = [f"{metric}: test {test}, valid {valid} (epoch {summary['best_epoch']})"]
    if (baseline := summary.get("baseline_score")) is not None:
        guess = "the training mean" if metric in REGRESSION else "the majority class"
        lines.append(f"baseline: test {format_score(metric, baseline)} by always answering {guess}")
    lines.append(
        f"time: {summary['epoch_seconds']:.3g} s an epoch, {summary['total_seconds']:.1f} s in all"
    )
    if exact := halo_under_exact(sent):
        lines.append(
            f"sent: {_size(sent['halo'])} of halo ({sent['halo'] / exact:.1%} of "
            f"exact), {_size(sum(sent[kind] for kind in KINDS))} in all"
        )
    if summary["predictor"]["chosen_ratio"]:
        lines.append(f"--ratio auto chose {summary['predictor']['chosen_ratio']}")
    lines += [f"warning: {text}" for text in summary.get("warnings", [])] + summary.get("notes", [])
    if changed := [str(stage["first_epoch"]) for stage in summary["stages"][1:]]:
        lines.append(f"settings changed at epoch {', '.join(changed)}: see `stages` in the summary")
    return "\n".join([*lines, f"run: {summary['config']['out']}"])


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
