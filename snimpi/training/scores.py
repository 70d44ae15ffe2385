"""Scores over nodes that are spread across the ranks."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from snimpi.backends.base import HostArray
from snimpi.transport.team import Team

# Each takes one rank's logits and labels, and gives every rank the score, or None if it has none.
Metric = Callable[[HostArray, HostArray, Team], float | None]


def accuracy(logits: HostArray, labels: HostArray, team: Team) -> float | None:
    """A multi-label node counts only if all its labels are right."""
    right = ((logits > 0) == labels).all(1) if labels.ndim == 2 else logits.argmax(1) == labels
    return _ratio(np.count_nonzero(right), len(right), team)


def micro_f1(logits: HostArray, labels: HostArray, team: Team) -> float | None:
    if labels.ndim == 1:
        return accuracy(logits, labels, team)
    predicted = logits > 0
    hits = np.count_nonzero(predicted & (labels != 0))
    return _ratio(2 * hits, np.count_nonzero(predicted) + np.count_nonzero(labels), team)


def roc_auc(logits: HostArray, labels: HostArray, team: Team) -> float | None:
    """The mean over the classes, each against the rest, that have both kinds of node."""
    if labels.ndim == 1 and logits.shape[1] == 2:
        logits, labels = logits[:, 1:] - logits[:, :1], labels[:, None].astype(np.uint8)
    logits, labels = team.collect(logits, "evaluation"), team.collect(labels, "evaluation")

    def mean_area() -> float | None:
        single = labels.ndim == 1
        scores = softmax(logits.astype(np.float64), axis=1) if single else logits
        truths = labels[:, None] == np.arange(logits.shape[1]) if single else labels != 0
        columns = zip(scores.T, truths.T, strict=True)
        areas = [_area(score, truth) for score, truth in columns if 0 < truth.sum() < len(truth)]
        return float(np.mean(areas)) if areas else None

    return team.on_root(mean_area, kind="evaluation")


def _area(scores: HostArray, positive: HostArray) -> float:
    """The chance that a positive outscores a negative; a tie counts half."""
    negatives = np.sort(scores[~positive])
    below = [np.searchsorted(negatives, scores[positive], side) for side in ("left", "right")]
    return float(np.mean(below) / len(negatives))


def _ratio(part: int | np.integer, whole: int | np.integer, team: Team) -> float | None:
    parts, wholes = np.sum(team.allgather((int(part), int(whole)), "evaluation"), 0)
    return float(parts / wholes) if wholes else None


METRICS: dict[str, Metric] = {"accuracy": accuracy, "micro_f1": micro_f1, "roc_auc": roc_auc}
