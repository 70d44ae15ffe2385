"""The user's labels as the targets of a regression."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.precision import blurred_columns
from snimpi.graph.source import Source
from snimpi.graph.spelling import is_number

log = logging.getLogger("snimpi")


def quantities_of(
    source: Source, unlabelled: str | None
) -> tuple[NDArray[Any] | None, list[Any], NDArray[np.bool_]]:
    """Return a row of targets for each node, each target's name, and which nodes have them all.

    The rows are float32, unless that would lose the differences between a target's values.
    """
    if source.labels is None:  # as in a graph that is only to be predicted
        cure = "To train, name their array `y`, or give their columns to --label-column."
        log.warning("%s has no targets. %s", source.name, cure)
        return None, [], np.zeros(source.nodes, bool)
    name, values = source.name, _numbers(source.labels, source)
    missing = np.isnan(values)
    for word in filter(is_number, (word.strip() for word in (unlabelled or "").split(","))):
        missing |= (found := values == float(word))
        if not found.any():
            log.warning("%s: no target is %s, which --unlabelled names.", name, word)
    if unlabelled is None:
        _point_out_marks(values, name)
    known: NDArray[np.bool_] = np.asarray(~missing.any(axis=1))
    if partly := np.count_nonzero(~known & ~missing.all(axis=1)):
        log.warning("%s: %d nodes lack some of the targets, and so are unlabelled.", name, partly)
    exact = np.where(known[:, None], values, 0).astype(np.float64, order="C")
    with np.errstate(over="ignore"):
        rows = exact.astype(np.float32)
    if (wrong := ~np.isfinite(rows).all(axis=1)).any():
        raise InputError(
            f"{name}: node {wrong.argmax()} has a target that is infinite in float32.\n"
            "Rescale the targets, or save NaN for none."
        )
    names: list[Any] = source.target_names or [*range(rows.shape[1])]
    return exact if blurred_columns([exact[known]]) else rows, names, known


def _numbers(labels: NDArray[Any], source: Source) -> NDArray[Any]:
    try:  # a list with None for none arrives as objects
        values = labels.astype(np.float64) if labels.dtype == object else labels
    except (ValueError, TypeError):
        values = labels
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"{source.name}: the targets are not all real numbers.\n"
            "Save numbers, with NaN for none, or drop --task regression."
        )
    return values.reshape(source.nodes, -1)


def _point_out_marks(values: NDArray[Any], name: str) -> None:
    """Warn of a lone negative value, such as -1 or -999, which probably means no target."""
    negative = values[values < 0]
    if len(negative) > 1 and (negative == negative[0]).all() and negative[0] % 1 == 0:
        mark = int(negative[0])
        cure = f"If it means none, give --unlabelled={mark}."
        log.warning("%s: %d is the only negative target. %s", name, mark, cure)
