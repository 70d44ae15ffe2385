"""What every task has: a loss on the training split, and a score on the others."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import PAIR_LOSSES, Array, Backend, HostArray
from snimpi.errors import InputError
from snimpi.graph.part import Manifest, Part
from snimpi.options import Options, flag, option
from snimpi.tasks.metric_names import CUTOFF, LOWER_IS_BETTER, METRIC_NAMES
from snimpi.tasks.metrics import METRICS
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator

LOSSES, CLASS_WEIGHTS = ("mse", "mae"), ("none", "balanced")
NEGATIVES = {"softmax": 1024, "bce": 128, "bpr": 32}  # under bpr, every edge meets each of them
SMALLEST_GAIN = 0.01  # of the gap from the constant answer's score to a perfect one
# An undecided model's answers flip at any noise, so flips count only as far as probability moves.
FLIPS_PER_MOVE = 1.5


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    metric: str | None = option(
        None,
        "the score (default: accuracy, or macro_f1 if one class is far the commonest; micro_f1 if "
        f"multi-label; r2 for regression; recall@{CUTOFF} for links)",
        words=METRIC_NAMES,
    )
    loss: str | None = option(
        None,
        "the loss of a regression (default: mse), or of links (softmax)",
        words=(*LOSSES, *PAIR_LOSSES),
    )
    class_weights: str = option(
        "none", "balanced makes each class weigh the same in the loss", words=CLASS_WEIGHTS
    )
    negatives: int | None = option(
        None,
        "links: targets drawn for each source (default: 1024; bce: 128; bpr: 32)",
        least=1,
        most=2**16,
    )
    valid_edges: str | None = option(None, "links: the edges that choose the epoch", metavar="FILE")
    test_edges: str | None = option(None, "links: the edges of the test score", metavar="FILE")


@dataclass(frozen=True)
class Examples:
    """What the logits of one step stand for."""

    rows: HostArray | None = None  # the own rows, if not all
    nodes: int | None = None  # the size of the batch, over all ranks


WHOLE = Examples()


class Task(ABC):
    defaults: ClassVar[dict[str, Any]]  # of the settings in `TaskOptions`
    constant_answer = "the constant answer"  # the baseline, for messages
    metric: str
    train: HostArray  # marks the own rows that batches are drawn from
    sizes: dict[str, int]  # how many nodes or edges `valid` and `test` have

    def examples(self, step: int, comm: Communicator, batch: Examples = WHOLE) -> Examples:
        """Return what a step's loss needs for a batch of training nodes. It touches no device."""
        return batch

    @abstractmethod
    def loss(self, logits: Array, out: Array, examples: Examples | None = None) -> None:
        """Overwrite `out[0]` with this rank's share of the loss, and `logits` with its gradient.

        Without `examples`, the logits stand for all own rows, and the loss is only looked at.
        """

    @abstractmethod
    def score(self, logits: Array, split: str, rows: HostArray | None = None) -> float | None:
        """Score the split `valid` or `test`, or the sample `rows` that the logits stand for.

        The score is None if the split is empty, or if a logit is not finite.
        """

    @abstractmethod
    def test_results(self, logits: Array) -> dict[str, Any]:
        """Return the test score, that of the constant answer, and a breakdown."""

    @abstractmethod
    def constant_score(self, split: str) -> float | None: ...

    @staticmethod
    @abstractmethod
    def disagreement(logits: HostArray, others: HostArray) -> HostArray:
        """Return for each row one or more measures of how far two sets of logits predict apart.

        The measure with the least mean counts.
        """

    def record(self) -> dict[str, Any]:
        """Return what run.json keeps of the task."""
        return {"metric": self.metric}

    def is_better(self, score: float, other: float) -> bool:
        return score < other if self.metric in LOWER_IS_BETTER else score > other

    def beats(self, score: float, constant: float, split: str) -> bool:
        """Whether `score` is better than the `constant` answer's by more than chance explains."""
        gap = (0 if self.metric in LOWER_IS_BETTER else 1) - constant
        share = max(SMALLEST_GAIN, self._chance(self.sizes[split]))
        return self.is_better(score, constant + gap * share)

    def _chance(self, nodes: int) -> float:
        """Return the share of the gap to a perfect score that about two standard errors close."""
        return float(2 / np.sqrt(nodes + 4))


class NodeTask(Task):
    """A task whose targets are the nodes' labels."""

    labels_are: ClassVar[str]  # for messages, such as "classes"
    heading: ClassVar[str]  # the name under which `predict` writes the labels' names
    suitable: ClassVar[dict[str, tuple[str, ...]]]  # the values that the settings may take

    has_rare_classes = False
    constant_loss: float  # the training loss of the constant answer
    _constant: HostArray  # the one prediction that suits the training nodes best
    _targets: HostArray  # what the loss compares each own row's logits with

    def __init__(
        self,
        manifest: Manifest,
        part: Part,
        comm: Communicator,
        backend: Backend,
        options: TaskOptions,
    ) -> None:
        assert part.labels is not None
        self._require_suitable(options, manifest)
        self._comm, self._backend, self._manifest = comm, backend, manifest
        self._labels, self._test_ids = part.labels, part.node_ids[part.test]
        self._scored = {
            split: (backend.upload(np.flatnonzero(mask).astype(np.int32)), part.labels[mask])
            for split, mask in [("valid", part.valid), ("test", part.test)]
        }
        self.sizes = {"valid": manifest.valid_nodes, "test": manifest.test_nodes}
        self._prepare(part.train, options)
        self.train, self.metric = part.train, options.metric or self._default_metric()
        self._whole = backend.upload(self._targets), backend.upload(part.train.astype(np.uint8))

    def _default_metric(self) -> str:
        return str(self.defaults["metric"])

    def _require_suitable(self, options: TaskOptions, manifest: Manifest) -> None:
        for name, words in self.suitable.items():
            if (given := getattr(options, name)) not in (None, *words):
                cure = f"Use {', '.join(words)}" if name == "metric" else "Leave it out"
                other = "classification" if manifest.regression else "regression"
                raise InputError(
                    f"{flag(name)} {given} does not suit this graph, whose labels are "
                    f"{self.labels_are}.\n{cure}, or partition the graph with --task {other}."
                )

    @abstractmethod
    def _prepare(self, train: HostArray, options: TaskOptions) -> None:
        """Set `constant_loss`, `_constant` and `_targets` from the labels of the training nodes."""

    @abstractmethod
    def _loss(self, logits: Array, targets: Array, counted: Array, nodes: int, out: Array) -> None:
        """Do what `loss` says for the rows that `counted` marks, as a mean over `nodes`."""

    @abstractmethod
    def _breakdown(self, predictions: HostArray, labels: HostArray) -> dict[str, Any]:
        """Return what summary.json says of the test nodes beyond their score."""

    @staticmethod
    @abstractmethod
    def output(logits: HostArray, names: HostArray, run: dict[str, Any]) -> dict[str, HostArray]:
        """Return the columns that `predict` writes, given the labels' `names` and run.json."""

    def loss(self, logits: Array, out: Array, examples: Examples | None = None) -> None:
        examples = examples or WHOLE
        (targets, counted), rows, nodes = self._whole, examples.rows, examples.nodes
        if rows is not None:
            targets = self._backend.upload(self._targets[rows])
            counted = self._backend.upload(np.ones(len(rows), np.uint8))
        self._loss(logits, targets, counted, nodes or self._manifest.train_nodes, out)

    def score(self, logits: Array, split: str, rows: HostArray | None = None) -> float | None:
        if rows is None:
            return self._score(self._predictions_of(logits, split), self._scored[split][1])
        return self._score(self._predictions(logits), self._labels[rows])

    def test_results(self, logits: Array) -> dict[str, Any]:
        predictions, labels = self._predictions_of(logits, "test"), self._scored["test"][1]
        results = {
            "test_score": self._score(predictions, labels),
            "baseline_score": self.constant_score("test"),
        }
        if predictions is None or not self._manifest.test_nodes:
            return results
        return results | self._breakdown(predictions, labels)

    def constant_score(self, split: str) -> float | None:
        labels = self._scored[split][1]
        shape = len(labels), len(self._constant)
        return self._score(np.broadcast_to(self._constant, shape), labels)

    def _score(self, predictions: HostArray | None, labels: HostArray) -> float | None:
        if predictions is None:
            return None
        return METRICS[self.metric](predictions, labels, self._comm)

    def _predictions_of(self, logits: Array, split: str) -> HostArray | None:
        index, labels = self._scored[split]
        picked = self._backend.empty((len(labels), logits.shape[1]))
        self._backend.gather(logits, index, picked)
        return self._predictions(picked)

    def _predictions(self, logits: Array) -> HostArray | None:
        """Return the logits as the metrics take them, or None if any rank's are not finite."""
        rows = self._backend.download(logits)
        return None if total([not np.isfinite(rows).all()], self._comm)[0] else rows

    def _class_weights(self, counts: HostArray, options: TaskOptions) -> Array | None:
        """Return scikit-learn's balanced weights along the first axis, if they are asked for."""
        if options.class_weights == "none":
            return None
        classes = np.count_nonzero(counts, axis=0)
        weights = self._manifest.train_nodes / classes / np.maximum(counts, 1)
        return self._backend.upload(weights.astype(np.float32))
