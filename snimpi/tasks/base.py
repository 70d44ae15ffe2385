"""What is learnt: the loss on the training nodes, and the score on the others."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.errors import InputError
from snimpi.graph.part import Manifest, Part
from snimpi.options import Options, flag, option
from snimpi.tasks import breakdown
from snimpi.tasks.metric_names import CLASSIFICATION, LOWER_IS_BETTER, REGRESSION
from snimpi.tasks.metrics import METRICS
from snimpi.tasks.totals import moments, total
from snimpi.transport.communicator import Communicator

LOSSES, CLASS_WEIGHTS = ("mse", "mae"), ("none", "balanced")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    metric: str | None = option(
        None,
        "the score (default: accuracy; micro_f1 if multi-label; r2 for regression)",
        words=METRICS,
    )
    loss: str | None = option(None, "the loss of a regression (default: mse)", words=LOSSES)
    class_weights: str = option(
        "none", "balanced makes each class weigh the same in the loss", words=CLASS_WEIGHTS
    )


def task_defaults(manifest: Manifest) -> dict[str, Any]:
    """What the task's settings come to if they are left out."""
    if manifest.regression:
        return {"metric": "r2", "loss": "mse"}
    return {"metric": "micro_f1" if manifest.multilabel else "accuracy"}


def task_of(
    manifest: Manifest, part: Part, comm: Communicator, backend: Backend, options: TaskOptions
) -> "Task":
    if manifest.regression:
        _require(options, {"metric": REGRESSION, "class_weights": ("none",)}, "numbers to predict")
        return Regression(manifest, part, comm, backend, options)
    _require(options, {"metric": CLASSIFICATION, "loss": ()}, "classes")
    kind = MultiLabel if manifest.multilabel else SingleLabel
    return kind(manifest, part, comm, backend, options)


def _require(options: TaskOptions, suitable: dict[str, tuple[str, ...]], labels: str) -> None:
    for name, words in suitable.items():
        if (given := getattr(options, name)) not in (None, *words):
            cure = f"Use {', '.join(words)}" if name == "metric" else "Leave it out"
            task = "regression" if labels == "classes" else "classification"
            raise InputError(
                f"{flag(name)} {given} does not suit this graph, whose labels are {labels}.\n"
                f"{cure}, or partition the graph with --task {task}."
            )


class Task(ABC):
    _trivial: HostArray  # the one answer that suits the training nodes best

    def __init__(
        self,
        manifest: Manifest,
        part: Part,
        comm: Communicator,
        backend: Backend,
        options: TaskOptions,
    ) -> None:
        assert part.labels is not None
        self.metric: str = options.metric or task_defaults(manifest)["metric"]
        self._comm, self._backend = comm, backend
        self._train_nodes, self._test_nodes = manifest.train_nodes, manifest.test_nodes
        self._test_ids = part.node_ids[part.test]
        self._scored = {
            name: (backend.upload(np.flatnonzero(mask).astype(np.int32)), part.labels[mask])
            for name, mask in [("valid", part.valid), ("test", part.test)]
        }
        self._prepare(part.labels, part.train, manifest.classes, options)

    @abstractmethod
    def _prepare(
        self, labels: HostArray, train: HostArray, width: int, options: TaskOptions
    ) -> None: ...

    @abstractmethod
    def loss(self, logits: Array, out: Array) -> None:
        """Overwrite `out[0]` with this rank's share of the loss, `logits` with its gradient."""

    def record(self) -> dict[str, Any]:
        """What run.json keeps of the task."""
        return {"metric": self.metric}

    def is_better(self, score: float, other: float) -> bool:
        return score < other if self.metric in LOWER_IS_BETTER else score > other

    def score(self, logits: Array, nodes: str) -> float | None:
        """Over the `valid` or `test` nodes; None if there are none, or a logit is not finite."""
        return self._score(self._answers(logits, nodes), nodes)

    def test_results(self, logits: Array) -> dict[str, Any]:
        """The score, that of the trivial answer, and a breakdown of any finite answers."""
        answers, labels = self._answers(logits, "test"), self._scored["test"][1]
        trivial = np.broadcast_to(self._trivial, (len(labels), len(self._trivial)))
        results = {
            "test_score": self._score(answers, "test"),
            "baseline_score": self._score(trivial, "test"),
        }
        if answers is None or not self._test_nodes:
            return results
        return results | self._breakdown(answers, labels)

    def _score(self, answers: HostArray | None, nodes: str) -> float | None:
        labels = self._scored[nodes][1]
        return None if answers is None else METRICS[self.metric](answers, labels, self._comm)

    def _answers(self, logits: Array, nodes: str) -> HostArray | None:
        index, labels = self._scored[nodes]
        picked = self._backend.empty((len(labels), logits.shape[1]))
        self._backend.gather(logits, index, picked)
        rows = self._backend.download(picked)
        return None if total([not np.isfinite(rows).all()], self._comm)[0] else rows

    def _breakdown(self, answers: HostArray, labels: HostArray) -> dict[str, Any]:
        return breakdown.of_classes(answers, labels, self._comm)

    def _class_weights(self, counts: HostArray, options: TaskOptions) -> Array | None:
        """Those of scikit-learn, along the first axis. Their mean over the nodes is 1."""
        if options.class_weights == "none":
            return None
        weights = self._train_nodes / np.count_nonzero(counts, axis=0) / np.maximum(counts, 1)
        return self._backend.upload(weights.astype(np.float32))


class SingleLabel(Task):
    def _prepare(
        self, labels: HostArray, train: HostArray, width: int, options: TaskOptions
    ) -> None:
        counts = total(np.bincount(labels[train], minlength=width), self._comm, "setup")
        self._trivial = (np.arange(width) == counts.argmax()).astype(np.float32)
        self._weights = self._class_weights(counts, options)
        self._labels = self._backend.upload(np.where(train, labels, np.int32(-1)))

    def loss(self, logits: Array, out: Array) -> None:
        self._backend.softmax_loss(logits, self._labels, 1 / self._train_nodes, out, self._weights)


class MultiLabel(Task):
    def _prepare(
        self, labels: HostArray, train: HostArray, width: int, options: TaskOptions
    ) -> None:
        ones = total(labels[train].sum(0), self._comm, "setup")
        zeros = self._train_nodes - ones
        self._trivial = np.sign(ones - zeros, dtype=np.float32)
        self._weights = self._class_weights(np.stack([zeros, ones]), options)
        self._labels, self._counted = map(self._backend.upload, (labels, train.astype(np.uint8)))
        self._scale = 1 / self._train_nodes / width

    def loss(self, logits: Array, out: Array) -> None:
        self._backend.sigmoid_loss(
            logits, self._labels, self._counted, self._scale, out, self._weights
        )


class Regression(Task):
    """The model learns targets that are standardised by the training nodes."""

    def _prepare(
        self, labels: HostArray, train: HostArray, width: int, options: TaskOptions
    ) -> None:
        _, self._trivial, variance = moments(labels[train], self._comm, "setup")
        self._deviation = np.sqrt(variance)
        targets = np.zeros_like(labels)
        targets[train] = (labels[train] - self._trivial) / np.where(variance, self._deviation, 1)
        self._targets, self._counted = map(self._backend.upload, (targets, train.astype(np.uint8)))
        self._scale, self._absolute = 1 / self._train_nodes / width, options.loss == "mae"

    def loss(self, logits: Array, out: Array) -> None:
        self._backend.regression_loss(
            logits, self._targets, self._counted, self._scale, out, absolute=self._absolute
        )

    def record(self) -> dict[str, Any]:
        scaling = {"mean": self._trivial.tolist(), "deviation": self._deviation.tolist()}
        return super().record() | {"targets": scaling}

    def _answers(self, logits: Array, nodes: str) -> HostArray | None:
        rows = super()._answers(logits, nodes)
        return None if rows is None else rows * self._deviation + self._trivial

    def _breakdown(self, answers: HostArray, labels: HostArray) -> dict[str, Any]:
        return breakdown.of_targets(answers, labels, self._test_ids, self._comm)
