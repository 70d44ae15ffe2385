"""The task in which each node has a set of labels."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import entr, expit

from snimpi.backends.base import Array, HostArray
from snimpi.tasks.base import FLIPS_PER_MOVE, NodeTask, TaskOptions
from snimpi.tasks.classes import class_breakdown
from snimpi.tasks.metric_names import CLASSIFICATION
from snimpi.tasks.totals import total


class MultiLabel(NodeTask):
    labels_are, heading = "sets of labels", "classes"
    defaults: ClassVar = {"metric": "micro_f1"}
    suitable: ClassVar = {"metric": CLASSIFICATION, "loss": ()}

    def _prepare(self, train: HostArray, options: TaskOptions) -> None:
        ones = total(self._labels[train].sum(0), self._comm, "setup")
        zeros = self._manifest.train_nodes - ones
        self._constant = np.sign(ones - zeros, dtype=np.float32)
        balanced = options.class_weights == "balanced"
        shares = np.sign([zeros, ones]) if balanced else np.stack([zeros, ones])
        self.constant_loss = float(entr(shares / shares.sum(0)).sum(0).mean())
        self.has_rare_classes = bool((ones < zeros).all())  # so the constant answer is no label
        self._weights = self._class_weights(np.stack([zeros, ones]), options)
        self._targets = self._labels

    def _loss(self, logits: Array, targets: Array, counted: Array, nodes: int, out: Array) -> None:
        scale = 1 / nodes / self._manifest.classes
        self._backend.sigmoid_loss(logits, targets, counted, scale, out, self._weights)

    def _breakdown(self, predictions: HostArray, labels: HostArray) -> dict[str, Any]:
        return class_breakdown(predictions, labels, self._comm)

    @staticmethod
    def disagreement(logits: HostArray, others: HostArray) -> HostArray:
        flipped, moved = (logits > 0) != (others > 0), abs(expit(logits) - expit(others))
        return np.stack([flipped.mean(1), FLIPS_PER_MOVE * moved.mean(1)], 1)

    @staticmethod
    def output(logits: HostArray, names: HostArray, run: dict[str, Any]) -> dict[str, HostArray]:
        return {"label": (logits > 0).astype(np.uint8), "probabilities": expit(logits)}
