"""What summary.json says of the test nodes beyond one score. Its size is free of their number."""

from typing import Any

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.tasks.metric_names import REGRESSION
from snimpi.tasks.metrics import class_counts, target_scores
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator

CONFUSED_CLASSES = 30
SAMPLED_NODES, SAMPLED_TARGETS = 500, 4


def of_classes(logits: HostArray, labels: HostArray, comm: Communicator) -> dict[str, Any]:
    hits, predicted, true = class_counts(logits, labels, comm)
    scores = {
        "precision": _ratios(hits, predicted),
        "recall": _ratios(hits, true),
        "f1": _ratios(2 * hits, predicted + true),
        "support": true.astype(np.int64).tolist(),
    }
    if labels.ndim == 2:
        return {"per_class": scores}
    return {"per_class": scores, "confusion": _confusion(logits.argmax(1), labels, true, comm)}


def _ratios(parts: HostArray, wholes: HostArray) -> list[float | None]:
    return [float(p / whole) if whole else None for p, whole in zip(parts, wholes, strict=True)]


def _confusion(
    chosen: HostArray, labels: HostArray, support: HostArray, comm: Communicator
) -> dict[str, Any]:
    shown = np.sort(np.argsort(-support, kind="stable")[:CONFUSED_CLASSES])
    classes = shown.tolist() + [-1] * (len(shown) < len(support))
    place, size = np.full(len(support), len(shown)), len(classes)
    place[shown] = np.arange(len(shown))
    counts = total(np.bincount(place[labels] * size + place[chosen], minlength=size**2), comm)
    return {"classes": classes, "counts": counts.astype(np.int64).reshape(size, size).tolist()}


def of_targets(
    values: HostArray, targets: HostArray, node_ids: HostArray, comm: Communicator
) -> dict[str, Any]:
    scores, undefined = target_scores(values, targets, comm), np.full(values.shape[1], None)
    pairs = np.stack([each[:, :SAMPLED_TARGETS] for each in (targets, values)], 1)
    true, predicted = _sample(pairs, node_ids, comm).swapaxes(0, 1).tolist()
    return {
        "per_target": {name: scores.get(name, undefined).tolist() for name in REGRESSION},
        "sample": {"true": true, "predicted": predicted},
    }


def _sample(rows: HostArray, node_ids: HostArray, comm: Communicator) -> HostArray:
    """The rows with the lowest draws. A draw depends on the node's id alone."""
    draws = _draws(node_ids)
    offered = draws < 2 * SAMPLED_NODES / total([len(rows)], comm)[0]  # ample, yet few
    shares = comm.allgather((draws[offered], rows[offered]), "evaluation")
    draws, rows = map(np.concatenate, zip(*shares, strict=True))
    return rows[np.argsort(draws)[:SAMPLED_NODES]]


def _draws(node_ids: HostArray) -> HostArray:
    """Uniform in [0, 1), by SplitMix64."""
    bits = (node_ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2**53
