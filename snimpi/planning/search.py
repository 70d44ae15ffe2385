"""Tries precisions, layouts, batches and a cap on memory, for settings with which a job fits."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from snimpi.errors import InputError
from snimpi.graph.store.manifest import Contents
from snimpi.options import options_from
from snimpi.planning.memory import cap_gib
from snimpi.planning.models import cost_of
from snimpi.planning.options import PlanOptions
from snimpi.planning.projection import MOST_RANKS, Projection, project
from snimpi.planning.workload import TYPICAL
from snimpi.training.options import TrainOptions
from snimpi.training.placing import refuse_senseless

Settings = Mapping[str, Any]  # of `train`
BATCHES: list[Settings] = [{}, {"batches": "neighbours"}]
PRECISIONS: list[Settings] = [{}, {"precision": "bf16"}]
LAYOUTS: list[Settings] = [{"layout": "rows"}, {"layout": "grid"}, {"relay": False}]
LAYOUTS += [{"layout": "rows", "relay": False}]


class Candidate(NamedTuple):
    changes: Settings  # beside those that the user typed
    projection: Projection


def candidates(
    graph: Contents, options: PlanOptions, typed: Settings, ranks: int
) -> list[Candidate]:
    """Return the settings tried, the least drastic first. Whatever is `typed` stays as it is."""
    _check(graph, options, typed, ranks)
    caps: list[Settings] = [{}, {"memory_gib": cap_gib(options)}] if options.memory_gib else [{}]
    found = list[Candidate]()
    for cap in caps:
        for batches, precision in itertools.product(BATCHES, PRECISIONS):
            layouts = [{}, *LAYOUTS] if options.memory_gib and not batches else [{}]
            changes: list[Settings] = [
                {**precision, **layout, **batches, **cap} for layout in layouts
            ]
            if tried := [*_projected(graph, options, typed, ranks, changes)]:
                found.append(_safest(tried, on_one_node=ranks <= options.ranks_per_node))
        if any(each.projection.fits for each in found):
            break
    return found


def fewest_ranks(graph: Contents, options: PlanOptions, typed: Settings, ranks: int) -> int | None:
    """Return the first doubling of `ranks` at which something fits."""
    if graph.parts == 1 and options.cut_share is None:
        options = replace(options, cut_share=TYPICAL)
    counts = [ranks << power for power in range(1, int(math.log2(MOST_RANKS / ranks)) + 1)]

    def fits(count: int) -> bool:
        return any(each.projection.fits for each in candidates(graph, options, typed, count))

    return [*counts, None][bisect.bisect_left(counts, True, key=fits)]


def _safest(tried: list[Candidate], *, on_one_node: bool) -> Candidate:
    """Leave the layout to `auto`, the first tried, if all that it might choose fit.

    Otherwise name the fastest that fits, or else the smallest.
    """
    fitting = [each for each in tried if each.projection.fits]
    if fitting == tried or (on_one_node and tried[0] in fitting):
        return tried[0]
    named = [each for each in fitting if each is not tried[0]] or fitting
    if named:
        return min(named, key=lambda each: each.projection.seconds)
    return min(tried, key=lambda each: each.projection.memory_bytes)


def _projected(
    graph: Contents, options: PlanOptions, typed: Settings, ranks: int, changes: list[Settings]
) -> Iterator[Candidate]:
    for change in (each for each in changes if typed.keys().isdisjoint(each)):
        with suppress(InputError):
            _check(graph, options, {**typed, **change}, ranks)
            planned = {n: value for n, value in change.items() if n != "memory_gib"}
            projections = project(
                graph, replace(options, **planned), ranks, capped=planned != change, others=False
            )
            yield Candidate(change, projections[options.choices()[0].name])


def _check(graph: Contents, options: PlanOptions, settings: Settings, ranks: int) -> None:
    """Raise the error with which `train` would refuse the settings."""
    cost = cost_of(graph, options, ranks)
    refuse_senseless(options_from(TrainOptions, settings), cost.model, cost.config, ranks)
