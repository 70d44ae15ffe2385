"""`snimpi tune`"""

import argparse
import shlex

from snimpi.cli import train
from snimpi.cli.flags import add_flags, given, source_of
from snimpi.cli.output import is_first_rank, table
from snimpi.errors import RunError
from snimpi.options import flag, options_from
from snimpi.tasks.metric_names import format_score
from snimpi.tuning.job import SearchOptions, tune
from snimpi.tuning.ledger import BEST, Trial, ranked

OPTIONS, reconcile = train.OPTIONS, train.reconcile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, SearchOptions, "the search (any flag after these holds in every trial)")
    train.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    asked = options_from(SearchOptions, given(arguments, SearchOptions))
    graph = source_of(arguments, required=False)
    out, trials = tune(graph, asked, train.keywords(arguments))
    best, lines = ranked(trials)[0], [table([_row(trial) for trial in ranked(trials)])]
    if running := sum(trial.status == "unfinished" for trial in trials):
        lines.append(f"Other jobs are still running {running} trial(s).")
    if len(trials) < asked.trials:
        lines.append(f"The space has no more than these {len(trials)} settings to try.")
    if best.status == "finished":
        score = format_score(best.metric, best.valid_score)
        sources = [graph] if isinstance(graph, str) else graph or []
        command = ["snimpi", "train", *sources, "--config", str(out / BEST)]
        lines.append(f"best: {out / best.name}, with valid {best.metric} {score}")
        lines.append(f"No trial has scored the test nodes. For that, run: {shlex.join(command)}")
    if is_first_rank():
        print(*lines, sep="\n", flush=True)
    if best.status != "finished" and not running:
        raise RunError("No trial finished.\nTry a lower --lr, --norm layer, or another --space.")


def _row(trial: Trial) -> dict[str, str]:
    score = format_score(trial.metric, trial.valid_score)
    settings = {flag(name)[2:]: str(trial.settings.get(name, "-")) for name in trial.drawn}
    return {"trial": str(trial.number), "valid": score, "status": trial.status, **settings}
