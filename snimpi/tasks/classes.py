"""The task in which each node has one class."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from snimpi.backends.base import Array, HostArray
from snimpi.tasks import breakdown
from snimpi.tasks.base import Task, TaskOptions
from snimpi.tasks.metric_names import CLASSIFICATION
from snimpi.tasks.totals import total


class SingleLabel(Task):
    labels_are, heading = "classes", "classes"
    defaults: ClassVar = {"metric": "accuracy"}
    suitable: ClassVar = {"metric": CLASSIFICATION, "loss": ()}

    def _prepare(self, train: HostArray, options: TaskOptions) -> None:
        width = self._manifest.classes
        counts = total(np.bincount(self._labels[train], minlength=width), self._comm, "setup")
        self._constant = (np.arange(width) == counts.argmax()).astype(np.float32)
        self._weights = self._class_weights(counts, options)
        self._targets = np.where(train, self._labels, np.int32(-1))

    def _loss(self, logits: Array, targets: Array, counted: Array, nodes: int, out: Array) -> None:
        self._backend.softmax_loss(logits, targets, 1 / nodes, out, self._weights)

    def _breakdown(self, predictions: HostArray, labels: HostArray) -> dict[str, Any]:
        return breakdown.of_classes(predictions, labels, self._comm)

    @staticmethod
    def disagreement(logits: HostArray, others: HostArray) -> HostArray:
        return np.asarray(abs(softmax(logits, axis=1) - softmax(others, axis=1)).sum(1) / 2)

    @staticmethod
    def output(logits: HostArray, names: HostArray, run: dict[str, Any]) -> dict[str, HostArray]:
        return {"label": names[logits.argmax(1)], "probabilities": softmax(logits, axis=1)}
