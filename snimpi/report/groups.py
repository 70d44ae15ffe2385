"""Finds the runs under the folders given, and tells which are repeats of one experiment."""

import json
import logging
import math
import os
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from snimpi.errors import InputError
from snimpi.graph.archives import zero_filled
from snimpi.runs.folder import METRICS
from snimpi.runs.record import SETTINGS, UNREMARKABLE, Record
from snimpi.tasks.metric_names import LOWER_IS_BETTER

MOST_RUNS, MOST_GROUPS = 2048, 64
DEPTH = 3  # such as sweep/line/split-0-seed-0
REPEATED = ("seed", "split_index")
UNCOMPARED = (*UNREMARKABLE, *REPEATED, "seeds")

log = logging.getLogger("snimpi")


def find_runs(folders: Sequence[Path]) -> list[Path]:
    """Return the runs under these folders, each once however often it is named."""
    found: dict[Path, Path] = {}
    for folder in folders:
        if not (runs := list(islice(_runs_under(folder, DEPTH), MOST_RUNS + 1))):
            raise InputError(
                f"{folder} is not a run, and holds none: a run has {SETTINGS} and {METRICS}.\n"
                "Give the folders that `snimpi train --out` wrote."
            )
        found |= {run.resolve(): run for run in runs}
        if len(found) > MOST_RUNS:
            raise InputError(f"A report reads at most {MOST_RUNS} runs.\nGive fewer folders.")
    if not found:
        raise InputError("A report needs at least one run.")
    return list(found.values())


def _runs_under(folder: Path, depth: int) -> Iterator[Path]:
    if all(os.path.isfile(folder / name) for name in (SETTINGS, METRICS)):  # noqa: PTH113
        yield folder
    elif depth and os.path.isdir(folder):  # noqa: PTH112
        for inner in sorted(folder.glob("[!.]*/"), key=zero_filled):
            yield from _runs_under(inner, depth - 1)


def grouped(facts: dict[Path, Record]) -> dict[str, list[Path]]:
    """Group the runs that differ only in their seed and split, and name each group.

    Groups whose validation scores compare come from the best down, and others as they were given.
    """
    groups: dict[tuple[str, int], list[Path]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for folder, record in facts.items():
        experiment = _experiment(record)
        repeat = experiment, json.dumps([record["config"].get(name) for name in REPEATED])
        seen[repeat] += 1  # the same seed and split again is no new sample, so it stands apart
        groups.setdefault((experiment, seen[repeat]), []).append(folder)
    if are_comparable([[facts[folder] for folder in members] for members in groups.values()]):
        ranked = sorted(groups.items(), key=lambda group: -merit([facts[f] for f in group[1]]))
        if ranked[MOST_GROUPS:]:
            log.warning("note: the report shows the best %d of %d.", MOST_GROUPS, len(ranked))
        groups = dict(ranked[:MOST_GROUPS])
    if len(groups) > MOST_GROUPS:
        raise InputError(
            f"A report compares at most {MOST_GROUPS} runs, not {len(groups)}; "
            "those that differ only in seed and split count as one."
        )
    places = {folder: folder.resolve() for folder in facts}
    homes = [_home(members, places) for members in groups.values()]
    short = [home.name + more for home, more in homes]
    return {
        name if short.count(name) == 1 else _shown(home) + more: members
        for name, (home, more), members in zip(short, homes, groups.values(), strict=True)
    }


def same_graph(groups: list[list[Record]]) -> bool:
    """Compare the groups' graphs. A group has a fingerprint for each of its splits."""
    prints = [
        {(run["config"].get("split_index"), run["graph"]["fingerprint"]) for run in runs}
        for runs in groups
    ]
    alike = len({frozenset(dict(each).values()) for each in prints}) == 1
    return alike and all(len(dict(each)) == len(each) for each in prints)


def are_comparable(groups: list[list[Record]]) -> bool:
    return same_graph(groups) and len({run["metric"] for runs in groups for run in runs}) == 1


def merit(runs: list[Record]) -> float:
    """Return the mean validation score of the finished runs, in such a form that more is better."""
    scores = [run["valid_score"] for run in runs if run.get("status") == "finished"]
    if not scores or None in scores:
        return -math.inf
    return statistics.fmean(scores) * (-1 if runs[0]["metric"] in LOWER_IS_BETTER else 1)


def _experiment(record: Record) -> str:
    def compared(config: Record) -> Record:
        return {k: v for k, v in config.items() if k not in UNCOMPARED and v is not None}

    stages = [[each["first_epoch"], compared(each["config"])] for each in record["stages"][1:]]
    graph = [record["graph"][name] for name in ("nodes", "edges", "features", "label_names")]
    ranks = record.get("ranks", record["stages"][-1].get("ranks"))
    return json.dumps([compared(record["config"]), stages, graph, ranks], sort_keys=True)


def _home(members: list[Path], places: dict[Path, Path]) -> tuple[Path, str]:
    """Return the folder that holds just these runs, or else the first run and a suffix."""
    common = Path(os.path.commonpath([places[member] for member in members]))
    within = sum(place.is_relative_to(common) for place in places.values())
    if len(members) in (1, within):
        return common, ""
    return places[members[0]], f" + {len(members) - 1}"


def _shown(folder: Path) -> str:
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)
