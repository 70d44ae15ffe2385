"""`snimpi train`"""

import argparse
from typing import Any

from tqdm import tqdm

from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import is_first_rank
from snimpi.training.job import train
from snimpi.training.options import GROUPS, TrainOptions
from snimpi.transport.ledger import KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        nargs="?",
        metavar="GRAPH",
        help="a partition folder, or a source to partition (default: a built-in graph)",
    )
    for title, group in GROUPS.items():
        add_flags(parser, group, title)


def run(arguments: argparse.Namespace) -> None:
    summary = train(arguments.graph, **given(arguments, TrainOptions))
    if is_first_rank():
        print(_outcome(summary))


def _outcome(summary: dict[str, Any]) -> str:
    sent = summary["bytes"]
    valid, test = (_percent(summary[f"{nodes}_score"]) for nodes in ("valid", "test"))
    lines = [
        f"{summary['metric']}: test {test}, valid {valid} (epoch {summary['best_epoch']})",
        f"time: {summary['epoch_seconds']:.3g} s an epoch, {summary['total_seconds']:.1f} s in all",
    ]
    if sent["halo_if_exact"]:
        lines.append(
            f"sent: {_size(sent['halo'])} of halo ({sent['halo'] / sent['halo_if_exact']:.1%} of "
            f"exact), {_size(sum(sent[kind] for kind in KINDS))} in all"
        )
    if summary["predictor"]["chosen_ratio"]:
        lines.append(f"--ratio auto chose {summary['predictor']['chosen_ratio']}")
    return "\n".join([*lines, f"run: {summary['config']['out']}"])


def _percent(score: float | None) -> str:
    return "not scored" if score is None else f"{score:.2%}"


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
