"""Reads the graph to predict on as the run's training graph was read."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

from snimpi.errors import InputError, NotInSourceError
from snimpi.graph import ensure_partition
from snimpi.graph.store.manifest import is_partition
from snimpi.options import flag
from snimpi.runs.trained import Trained

# A graph to predict on may lack these columns, since the built-in models do not read them.
DISPENSABLE_COLUMNS = (
    *("label_column", "split_column"),
    *("node_type_column", "edge_type_column", "edge_attr_columns"),
)
# A typed setting also replaces the run's settings that say the same thing in another way.
REPLACES = {"split": "split_column", "features": "feature_columns"}

log = logging.getLogger("snimpi")


def partition_as_trained(graph: Any, typed: dict[str, Any], trained: Trained, ranks: int) -> Path:
    """Return a partition of `graph`. The run's reading settings stand in for those not typed."""
    if isinstance(graph, str | os.PathLike) and is_partition(Path(graph)):
        return ensure_partition(graph, ranks, **typed)
    typed = {name: value for name, value in typed.items() if value is not None}
    replaced = typed.keys() | {REPLACES.get(name) for name in typed}
    stored = dict(trained.graph["reading"])
    if trained.graph["directed"]:  # which its layout may have implied
        stored["directed"] = True
    if trained.graph.get("regression"):
        stored["task"] = "regression"
    inherited = {name: value for name, value in stored.items() if name not in replaced}
    while True:
        try:
            folder = ensure_partition(graph, ranks, **inherited, **typed)
        except InputError as error:
            if absent := _dispensable(error, inherited):
                del inherited[absent]
            elif inherited:
                raise InputError(
                    f"{error}\n{trained.run} read its graph with {_as_flags(inherited)}, and so "
                    "does predict.\n"
                    "To read this graph otherwise, give other values, or partition it."
                ) from error
            else:
                raise
        else:
            if inherited:
                log.info("Read the graph as training did, with %s.", _as_flags(inherited))
            return folder


def _dispensable(error: InputError, inherited: dict[str, Any]) -> str | None:
    """Return the inherited setting that the source has no use for, if that is the error."""
    if not isinstance(error, NotInSourceError):
        return None
    if error.setting in inherited:
        return error.setting
    for name in DISPENSABLE_COLUMNS:
        if name in inherited and error.column in (inherited[name], *inherited[name].split(",")):
            return name
    return None


def _as_flags(settings: dict[str, Any]) -> str:
    def spelt(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return flag(name if value else f"no_{name}")
        return f"{flag(name)} {shlex.quote(str(value))}"

    return " ".join(spelt(name, value) for name, value in settings.items())
