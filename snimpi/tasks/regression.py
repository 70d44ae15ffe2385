"""The task in which each node has numbers to predict."""

from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.tasks.base import NodeTask, TaskOptions
from snimpi.tasks.metric_names import REGRESSION
from snimpi.tasks.metrics import target_scores
from snimpi.tasks.totals import moments, total
from snimpi.transport.communicator import Communicator

SAMPLED_NODES, SAMPLED_TARGETS = 500, 4  # whose predictions the summary keeps
FARTHEST_MEAN = 256  # in standard deviations; beyond it, or 2^24, predictions need float64


class Regression(NodeTask):
    """The model learns targets that are standardised by the training nodes."""

    labels_are, heading = "numbers", "targets"
    defaults: ClassVar = {"metric": "r2", "loss": "mse"}
    suitable: ClassVar = {"metric": REGRESSION, "class_weights": ("none",)}

    def _prepare(self, train: HostArray, options: TaskOptions) -> None:
        known = self._labels[train]
        _, self._constant, variance = moments(known, self._comm, "setup")
        self._deviation, self._absolute = np.sqrt(variance), options.loss == "mae"
        self._targets = np.zeros(self._labels.shape, np.float32)
        self._targets[train] = (known - self._constant) / np.where(variance, self._deviation, 1)
        errors = abs(self._targets) if self._absolute else np.square(self._targets)
        summed = total([errors.sum(dtype=np.float64)], self._comm, "setup")[0]
        self.constant_loss = float(summed / self._manifest.train_nodes / self._manifest.classes)

    def _loss(self, logits: Array, targets: Array, counted: Array, nodes: int, out: Array) -> None:
        scale = 1 / nodes / self._manifest.classes
        self._backend.regression_loss(logits, targets, counted, scale, out, absolute=self._absolute)

    def _chance(self, nodes: int) -> float:
        return super()._chance(nodes) ** 2  # R² is the square of a correlation

    def record(self) -> dict[str, Any]:
        scaling = {"mean": self._constant.tolist(), "deviation": self._deviation.tolist()}
        return super().record() | {"targets": scaling}

    def _predictions(self, logits: Array) -> HostArray | None:
        rows = super()._predictions(logits)
        return None if rows is None else rows * self._deviation + self._constant

    def _breakdown(self, predictions: HostArray, labels: HostArray) -> dict[str, Any]:
        return target_breakdown(predictions, labels, self._test_ids, self._comm)

    @staticmethod
    def disagreement(logits: HostArray, others: HostArray) -> HostArray:
        return np.asarray(np.square(logits - others).mean(1, keepdims=True))  # in variances

    @staticmethod
    def output(logits: HostArray, names: HostArray, run: dict[str, Any]) -> dict[str, HostArray]:
        mean, deviation = (np.array(run["targets"][name]) for name in ("mean", "deviation"))
        blurred = abs(mean) > np.minimum(FARTHEST_MEAN * deviation, 2**24)
        dtype = np.float64 if blurred.any() else np.float32
        return {"predicted": (logits * deviation + mean).astype(dtype)}


def target_breakdown(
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
    """Return the rows with the lowest draws. A draw depends on the node's id alone."""
    draws = _draws(node_ids)
    offered = draws < 2 * SAMPLED_NODES / total([len(rows)], comm)[0]  # ample, yet few
    offers = comm.allgather((draws[offered], rows[offered]), "evaluation")
    draws, rows = map(np.concatenate, zip(*offers, strict=True))
    return rows[np.argsort(draws)[:SAMPLED_NODES]]


def _draws(node_ids: HostArray) -> HostArray:
    """Return a uniform draw in [0, 1) for each node, by SplitMix64."""
    bits = (node_ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2**53
