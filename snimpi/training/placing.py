"""Settles a run's placement: as typed, as the run that it resumes had it, or as `auto` chooses."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from snimpi.errors import InputError
from snimpi.halo.placement.choice import by_hand, choose, may_choose
from snimpi.halo.placement.options import Placement, PlacementOptions
from snimpi.halo.streams import Streams
from snimpi.models.config import ModelConfig
from snimpi.models.graph import LocalGraph
from snimpi.models.model import Model
from snimpi.runs.record import SETTINGS, Record, read_record
from snimpi.training.options import TrainOptions


def place(options: TrainOptions, model: Model, graph: LocalGraph, streams: Streams) -> Record:
    """Set the streams' placement, and return the record of it for run.json."""
    comm, asked = streams.comm, options.of(PlacementOptions)
    refuse_senseless(options, type(model), model.config, comm.size)
    policies = [streams.forward.name, streams.backward.name]
    given = asked | {"policies": policies, "nodes": comm.node_of, "cap": options.memory_gib}
    streams.placement = by_hand(options)
    free = may_choose(streams) and not options.trace and model.takes_layouts
    if free and (options.batches in ("whole", "auto") or options.correct_every):
        # The choice depends on the clock, so a resumed run must not make it again.
        earlier = comm.on_root(lambda: _chosen_before(options, given))
        streams.placement = earlier or _chosen(options, model, graph, streams)
    return {"given": given, "chosen": asdict(streams.placement)}


def _chosen(options: TrainOptions, model: Model, graph: LocalGraph, streams: Streams) -> Placement:
    route = graph.operator(model.weigh, model.graph_layer.needs_entries).forward
    row = None if options.memory_gib else model.cached_row(graph, route)
    return choose(options, streams, route, row, options.epochs)


def _chosen_before(options: TrainOptions, given: Record) -> Placement | None:
    with suppress(InputError, KeyError, TypeError):
        stored = (
            read_record(Path(str(options.out), SETTINGS))["placement"] if options.resume else {}
        )
        if stored["given"] == given:
            return Placement(**stored["chosen"])
    return None


def refuse_senseless(
    options: TrainOptions, model: type[Model], config: ModelConfig, ranks: int
) -> None:
    name, cache = f"--model {options.model}", options.placed_by_hand("cache")
    layout, routed = (options.placed_by_hand("layout", "grid", *more) for more in ([], ["relay"]))
    sampled = options.batches not in ("whole", "auto") and not options.correct_every
    conflicts = [
        (sampled and (cache or routed), f"--batches {options.batches} takes no whole-graph step"),
        (not model.takes_layouts and (cache or routed), f"{name} has routes of its own"),
        (config.learns_inputs and cache, f"the inputs of {name} change in every step here"),
        (options.memory_gib and cache, "it spends the memory that --memory-gib saves"),
        (options.trace and routed, "--trace follows rows from their owners to their targets"),
        (
            model.graph_layer.needs_entries and layout,
            f"the softmax of {name} needs all of a node's edges on one rank",
        ),
    ]
    for setting, reason in conflicts:
        if setting:
            raise InputError(f"{setting} cannot serve this run: {reason}.\nLeave it out.")
    if options.grid and ranks % options.grid:
        divisors = ", ".join(str(rows) for rows in range(1, ranks + 1) if ranks % rows == 0)
        raise InputError(
            f"--grid {options.grid} does not divide the job's {ranks} ranks.\n"
            f"Give one of {divisors}, or leave it out."
        )
