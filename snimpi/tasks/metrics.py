"""Scores over nodes that are spread across the ranks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.tasks.metric_names import REGRESSION
from snimpi.tasks.roc import roc_auc
from snimpi.tasks.totals import moments, total
from snimpi.transport.communicator import Communicator

# Each takes one rank's outputs and labels, and gives every rank the score, or None if it has none.
Metric = Callable[[HostArray, HostArray, Communicator], float | None]


def accuracy(logits: HostArray, labels: HostArray, comm: Communicator) -> float | None:
    """A multi-label node counts only if all its labels are right."""
    right = ((logits > 0) == labels).all(1) if labels.ndim == 2 else logits.argmax(1) == labels
    hits, nodes = total([int(right.sum()), len(right)], comm)
    return float(hits / nodes) if nodes else None


def micro_f1(logits: HostArray, labels: HostArray, comm: Communicator) -> float | None:
    hits, predicted, true = class_counts(logits, labels, comm).sum(1)
    return float(2 * hits / (predicted + true)) if predicted + true else None


def macro_f1(logits: HostArray, labels: HostArray, comm: Communicator) -> float | None:
    """A class that is neither true nor predicted is left out, but scores 0 if multi-label."""
    hits, predicted, true = class_counts(logits, labels, comm)
    met = predicted + true > 0
    if not met.any():
        return None
    scores = 2 * hits[met] / (predicted + true)[met]
    return float(scores.sum() / (len(met) if labels.ndim == 2 else len(scores)))


def class_counts(logits: HostArray, labels: HostArray, comm: Communicator) -> HostArray:
    """Return three rows that count each class's nodes: rightly predicted, predicted, and true."""
    if labels.ndim == 2:
        chosen, true = logits > 0, labels != 0
        return total([each.sum(0) for each in (chosen & true, chosen, true)], comm)
    chosen = logits.argmax(1)
    groups = labels[chosen == labels], chosen, labels
    return total([np.bincount(each, minlength=logits.shape[1]) for each in groups], comm)


def target_scores(
    values: HostArray, targets: HostArray, comm: Communicator
) -> dict[str, HostArray]:
    """Return each target's score under each metric that is defined: r2 needs two nodes."""
    nodes, _, variance = moments(targets, comm)
    if not nodes:
        return {}
    errors = np.abs(values.astype(np.float64) - targets)
    squared, absolute = total([np.square(errors).sum(0), errors.sum(0)], comm) / nodes
    # As in scikit-learn, a constant target scores 1 if it is met exactly, and else 0.
    unexplained = np.divide(squared, variance, out=np.sign(squared), where=variance > 0)
    return ({"r2": 1 - unexplained} if nodes > 1 else {}) | {"rmse": squared**0.5, "mae": absolute}


def _mean_over_targets(
    metric: str, values: HostArray, targets: HostArray, comm: Communicator
) -> float | None:
    scores = target_scores(values, targets, comm)
    return float(scores[metric].mean()) if metric in scores else None


METRICS: dict[str, Metric] = {
    "accuracy": accuracy,
    "micro_f1": micro_f1,
    "macro_f1": macro_f1,
    "roc_auc": roc_auc,
    **{name: partial(_mean_over_targets, name) for name in REGRESSION},
}
