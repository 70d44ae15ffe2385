"""The task in which each node has one class."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import entr, softmax

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.tasks.base import FLIPS_PER_MOVE, NodeTask, TaskOptions
from snimpi.tasks.metric_names import CLASSIFICATION
from snimpi.tasks.metrics import class_counts
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator

CONFUSED_CLASSES = 30  # the most that the confusion matrix keeps apart
DOMINANT_SHARE = 0.85  # of the labelled nodes; a class that has so many makes the others rare


class SingleLabel(NodeTask):
    labels_are, heading = "classes", "classes"
    defaults: ClassVar = {"metric": "accuracy"}
    suitable: ClassVar = {"metric": CLASSIFICATION, "loss": ()}

    def _prepare(self, train: HostArray, options: TaskOptions) -> None:
        width, labels = self._manifest.classes, self._labels
        own = [np.bincount(labels[nodes], minlength=width) for nodes in (train, labels >= 0)]
        counts, labelled = total(own, self._comm, "setup")
        if np.count_nonzero(counts) < 2:
            raise InputError(
                f"All training nodes have the class {self._manifest.label_names[counts.argmax()]}, "
                "so there is nothing to learn.\nCheck --label-column, --unlabelled and the split."
            )
        # Over all labelled nodes, so that every split of a graph gets the same metric.
        self.has_rare_classes = bool(labelled.max() >= DOMINANT_SHARE * labelled.sum())
        balanced = options.class_weights == "balanced"
        shares = np.sign(counts) if balanced else counts
        self.constant_loss = float(entr(shares / shares.sum()).sum())
        self._constant = (np.arange(width) == counts.argmax()).astype(np.float32)
        self._weights = self._class_weights(counts, options)
        self._targets = np.where(train, self._labels, np.int32(-1))

    def _default_metric(self) -> str:
        """Accuracy would favour the epoch whose model never predicts a rare class."""
        return "macro_f1" if self.has_rare_classes else super()._default_metric()

    def _loss(self, logits: Array, targets: Array, counted: Array, nodes: int, out: Array) -> None:
        self._backend.softmax_loss(logits, targets, 1 / nodes, out, self._weights)

    def _breakdown(self, predictions: HostArray, labels: HostArray) -> dict[str, Any]:
        return class_breakdown(predictions, labels, self._comm)

    @staticmethod
    def disagreement(logits: HostArray, others: HostArray) -> HostArray:
        moved = abs(softmax(logits, axis=1) - softmax(others, axis=1)).sum(1) / 2
        return np.stack([logits.argmax(1) != others.argmax(1), FLIPS_PER_MOVE * moved], 1)

    @staticmethod
    def output(logits: HostArray, names: HostArray, run: dict[str, Any]) -> dict[str, HostArray]:
        return {"label": names[logits.argmax(1)], "probabilities": softmax(logits, axis=1)}


def class_breakdown(logits: HostArray, labels: HostArray, comm: Communicator) -> dict[str, Any]:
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
