"""`--init`: an earlier run's weights and scaling, matched to this graph by name."""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.graph.part import Manifest
from snimpi.models.config import GraphTypes, ModelConfig
from snimpi.models.features import Scaling, listing
from snimpi.models.parameters import LEARNED
from snimpi.runs.files import read_arrays
from snimpi.runs.folder import MODEL
from snimpi.runs.learned_rows import deal_rows, take_rows
from snimpi.runs.record import SETTINGS, read_record
from snimpi.runs.trained import comparable, stored_scaling, stored_types
from snimpi.runs.weights import Weights, checked_weights
from snimpi.transport.communicator import Communicator

log = logging.getLogger("snimpi")


class NamedAxis(NamedTuple):
    """An axis of some weights, along which each place stands for something with a name."""

    what: str
    weights: str  # a pattern of their names
    axis: int
    names: list[Any]


def run_of(init: Path) -> Path | None:
    """Return the run that `--init` names, or that stands beside the model.npz that it names."""
    run = init.parent if init.name == MODEL else init
    return run if (run / SETTINGS).is_file() else None


def starting_weights(
    init: Path,
    initial: Weights,
    graph: Manifest,
    config: ModelConfig,
    learned_names: HostArray,
    comm: Communicator,
) -> dict[str, HostArray]:
    """Return the stored weights. What their run had no name for keeps its `initial` ones."""
    path, shared = init, {name: value for name, value in initial.items() if name != LEARNED}
    rows: Weights = {}
    with comm.together():
        if comm.rank == 0:
            stored = read_arrays(path := init / MODEL if init.is_dir() else init)
            rows = take_rows(path, stored, config.widths[0]) if LEARNED in initial else {}
            if run := run_of(init):
                stored = _matched(run, stored, shared, graph, config)
            shared = checked_weights(path, stored, shared)
    weights = dict(initial) | comm.broadcast(shared)
    if LEARNED in initial:
        new = deal_rows(rows, learned_names, weights[LEARNED], comm)
        if new and comm.rank == 0:
            log.warning("note: %s has no learned row for %d node(s), which start fresh.", path, new)
    return weights


def carried_scaling(run: Path, how: str, fresh: Scaling, graph: Manifest) -> Scaling:
    """Return the run's scaling for the features that it had, and the `fresh` one for the rest."""
    record = read_record(run / SETTINGS)
    if record["config"]["normalize"] != how or not (old := stored_scaling(run, record)):
        return fresh
    names = graph.feature_names or []
    if (places := _places(record.get("features", {}).get("names", []), names)) is None:
        return old if len(old.mean) == graph.features else fresh
    new = {names[at] for at in np.flatnonzero(places < 0)}
    return Scaling(
        _rearranged(old.mean, fresh.mean, places, 0),
        _rearranged(old.scale, fresh.scale, places, 0),
        [name for name in names if name in (fresh if name in new else old).badly_scaled],
    )


def _matched(
    run: Path, stored: Weights, initial: Weights, graph: Manifest, config: ModelConfig
) -> dict[str, HostArray]:
    record, weights = read_record(run / SETTINGS), dict(stored)
    features, classes = record.get("features", {}).get("names", []), record["graph"]["label_names"]
    reordered = record["config"].get("split_by") == "order" and not record["config"].get("split")
    if reordered and graph.train_nodes and record["graph"]["fingerprint"] != graph.fingerprint:
        log.warning(
            "note: if %s drew its own split, its training nodes may be test nodes now. "
            "Read the graph with --like and that run's partition to keep them apart.",
            run,
        )
    earlier = _named_axes(config, features, classes, stored_types(run, record))
    present = _named_axes(config, graph.feature_names or [], graph.label_names, config.types)
    for then, (what, pattern, axis, names) in zip(earlier, present, strict=True):
        concerned = [
            name
            for name in weights.keys() & initial
            if re.fullmatch(pattern, name)
            and weights[name].ndim == initial[name].ndim
            and (weights[name].shape[axis], initial[name].shape[axis])
            == (len(then.names), len(names))
        ]
        if not concerned:
            continue
        if (places := _places(then.names, names)) is None:
            if len(names) > 1 and set(map(str, names)).isdisjoint(map(str, then.names)):
                log.warning("note: %s had other names for its %s: they go by position.", run, what)
            continue
        for name in concerned:
            # A new feature starts at zero, so that the model's answers start as they were.
            fresh = initial[name] * (what != "features")
            weights[name] = _rearranged(weights[name], fresh, places, axis)
        if new := [str(names[at]) for at in np.flatnonzero(places < 0)]:
            log.warning(
                "note: these %s are new to %s, and start fresh: %s.", what, run, listing(new)
            )
        if gone := [str(then.names[at]) for at in np.setdiff1d(range(len(then.names)), places)]:
            log.warning("note: this graph lacks these %s of %s: %s.", what, run, listing(gone))
    return weights


def _named_axes(
    config: ModelConfig, features: list[str], classes: list[Any], types: GraphTypes
) -> list[NamedAxis]:
    first_weights = r"input\.weight" if config.learns_inputs else r"layers\.0\.\w*weight"
    if config.learns_inputs and types.nodes:
        features = [
            f"{kind}:{features[at].removeprefix(f'{kind}:') if features else at - start}"
            for kind, (start, stop) in zip(types.nodes, types.columns, strict=True)
            for at in range(start, stop)
        ]
    return [
        NamedAxis("features", first_weights, 0, features),
        NamedAxis("classes", rf"layers\.{config.layers - 1}\.(?!coefficients).*", -1, classes),
        NamedAxis("node types", r"input\.bias", 0, list(types.nodes)),
        NamedAxis("edge types", "relations", 0, list(types.edges)),
        NamedAxis("relations", r".*\.(relation_weight|coefficients)", 0, types.relations),
    ]


def _places(then: list[Any], now: list[Any]) -> HostArray | None:
    """Return each present name's earlier place, or -1. None means that they go by position."""
    earlier, present = comparable(then, now)
    places = {name: place for place, name in enumerate(earlier)}
    renamed = len(earlier) == len(present) and places.keys().isdisjoint(present)
    if earlier == present or renamed or not (earlier and present):
        return None
    return np.array([places.get(name, -1) for name in present])


def _rearranged(stored: HostArray, fresh: HostArray, places: HostArray, axis: int) -> HostArray:
    taken = np.moveaxis(stored.take(places, axis), axis, -1)
    fresh = np.moveaxis(fresh, axis, -1)
    merged = np.where(places < 0, fresh, taken) if fresh.shape == taken.shape else taken
    return np.moveaxis(merged, -1, axis)
