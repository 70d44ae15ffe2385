"""`--init`: an earlier run's weights, matched to this graph's features and classes by name."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.graph.part import Manifest
from snimpi.models.config import ModelConfig
from snimpi.models.features import listing
from snimpi.models.parameters import LEARNED
from snimpi.runs.files import read_arrays
from snimpi.runs.folder import MODEL
from snimpi.runs.learned_rows import deal_rows, take_rows
from snimpi.runs.record import SETTINGS, read_record
from snimpi.runs.weights import Weights, checked_weights
from snimpi.transport.communicator import Communicator

log = logging.getLogger("snimpi")


def starting_weights(
    path: Path,
    initial: Weights,
    graph: Manifest,
    config: ModelConfig,
    learned_names: HostArray,
    comm: Communicator,
) -> dict[str, HostArray]:
    """Return the file's weights. Names that its run did not have keep their `initial` ones."""
    shared = {name: value for name, value in initial.items() if name != LEARNED}
    rows: Weights = {}
    with comm.together():
        if comm.rank == 0:
            stored = read_arrays(path)
            rows = take_rows(path, stored, config.widths[0]) if LEARNED in initial else {}
            shared = _matched(path, stored, shared, graph, config.layers)
    weights = dict(initial) | comm.broadcast(shared)
    if LEARNED in initial:
        new = deal_rows(rows, learned_names, weights[LEARNED], comm)
        if new and comm.rank == 0:
            log.warning("note: %s has no learned row for %d node(s), which start fresh.", path, new)
    return weights


def _matched(
    path: Path, stored: dict[str, HostArray], initial: Weights, graph: Manifest, layers: int
) -> dict[str, HostArray]:
    if path.name == MODEL and path.with_name(SETTINGS).is_file():
        run = read_record(path.with_name(SETTINGS))
        features = run.get("features", {}).get("names", []), graph.feature_names or []
        outputs = run["graph"]["label_names"], graph.label_names
        for (then, now), layer, axis in [(features, 0, 0), (outputs, layers - 1, -1)]:
            if (places := _places(then, now)) is None:
                continue
            for name in (n for n in stored.keys() & initial if n.startswith(f"layers.{layer}.")):
                if (axis or name.endswith("weight")) and stored[name].shape[axis] == len(then):
                    stored[name] = _rearranged(stored[name], initial[name], places, axis)
            if new := [str(now[at]) for at in np.flatnonzero(places < 0)]:
                log.warning(
                    "note: %s has no weights for %s, which start fresh.", path, listing(new)
                )
    return checked_weights(path, stored, initial)


def _places(then: list[Any], now: list[Any]) -> HostArray | None:
    """Return each present name's earlier place, or -1. None means that they go by position."""
    earlier, present = ([str(name) for name in names] for names in (then, now))
    folded = [[name.strip().casefold() for name in names] for names in (earlier, present)]
    if all(len(set(names)) == len(names) for names in folded):
        earlier, present = folded
    places = {name: place for place, name in enumerate(earlier)}
    if earlier == present or not places.keys() & present:
        return None
    return np.array([places.get(name, -1) for name in present])


def _rearranged(stored: HostArray, fresh: HostArray, places: HostArray, axis: int) -> HostArray:
    taken = np.moveaxis(stored.take(places, axis), axis, -1)
    fresh = np.moveaxis(fresh, axis, -1)
    merged = np.where(places < 0, fresh, taken) if fresh.shape == taken.shape else taken
    return np.moveaxis(merged, -1, axis)
