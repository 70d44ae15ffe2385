"""The task in which the model's output rows predict edges."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from snimpi._core.pairs import tickets
from snimpi.backends.base import Array, HostArray
from snimpi.backends.random import random_key
from snimpi.graph.part import Part
from snimpi.halo.streams import Streams
from snimpi.models.parameters import Parameters
from snimpi.tasks.base import NEGATIVES, WHOLE, Examples, Task, TaskOptions
from snimpi.tasks.links.edges import Links
from snimpi.tasks.links.held_out import MOST_VALIDATED, EdgeSplit
from snimpi.tasks.links.loss import PairExamples, PairLoss
from snimpi.tasks.links.ranking import ranking_scores
from snimpi.tasks.links.scorer import RELATIONS, Scorer
from snimpi.tasks.metric_names import CUTOFF
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator


class LinkTask(Task):
    defaults: ClassVar = {"metric": f"recall@{CUTOFF}", "loss": "softmax"}
    constant_answer = "ranking by degree"

    def __init__(
        self,
        split: EdgeSplit,
        part: Part,
        streams: Streams,
        options: TaskOptions,
        seed: int,
        weights: tuple[Parameters, Parameters],
    ) -> None:
        """`weights` are those that are trained, and those that are scored."""
        self._split, self._streams, self._backend = split, streams, streams.backend
        self._owners, (self._trained, self._scored) = split.owners, weights
        self.metric, kind = (getattr(options, n) or self.defaults[n] for n in ("metric", "loss"))
        self.sizes, train = split.counts, split.links["train"]
        self._loss = PairLoss(self._owners, train, kind, options.negatives or NEGATIVES[kind], seed)
        self._degrees = np.diff(part.edges.indptr).astype(np.float32)[:, None]
        self._baselines: dict[str, dict[str, float]] = {}
        self.train = np.zeros(len(part.node_ids), bool)
        self.train[np.concatenate([each.queries for each in train]) // self._owners.relations] = 1

    def examples(self, step: int, comm: Communicator, batch: Examples = WHOLE) -> Examples:
        return self._loss.examples(step, comm, batch)

    def loss(self, logits: Array, out: Array, examples: Examples | None = None) -> None:
        comm, vector_gradient = self._streams.comm, None
        examples = examples or self._loss.examples(0, comm, WHOLE, "evaluation")
        assert isinstance(examples, PairExamples)
        if RELATIONS in self._trained.shapes:
            self._backend.clear(vector_gradient := self._trained.gradient(RELATIONS))
        before = comm.counter.by_kind["halo"]
        loss = self._loss(self._scorer(logits, self._trained), examples, vector_gradient)
        if examples.rows is None:  # a sampled epoch counts its exact rows by itself
            self._streams.sampled_bytes += comm.counter.by_kind["halo"] - before
        self._backend.copy(self._backend.upload(np.array([loss], np.float32)), out)

    def _scorer(self, rows: Array, weights: Parameters) -> Scorer:
        vectors = weights[RELATIONS] if RELATIONS in weights.shapes else None
        return Scorer(self._owners, self._streams, rows, vectors)

    def score(self, logits: Array, split: str, rows: HostArray | None = None) -> float | None:
        return self._ranking(self._scorer(logits, self._scored), split).get(self.metric)

    def test_results(self, logits: Array) -> dict[str, Any]:
        scores = self._ranking(self._scorer(logits, self._scored), "test")
        return {
            "test_score": scores.get(self.metric),
            "baseline_score": self.constant_score("test"),
            "ranking": scores,
            "baseline_ranking": self._baselines["test"],
        }

    def constant_score(self, split: str) -> float | None:
        """Rows that hold only the node's degree give every query the same order of candidates."""
        if split not in self._baselines:
            rows = self._backend.upload(np.log(self._degrees + 2))
            scorer = Scorer(self._owners, self._streams, rows, None)
            self._baselines[split] = self._ranking(scorer, split)
        return self._baselines[split].get(self.metric)

    def _ranking(self, scorer: Scorer, split: str) -> dict[str, float]:
        """Validation knows nothing of the test edges. Rows that are not finite get no scores."""
        links, cutoff = self._split.links, int(self.metric.partition("@")[2] or CUTOFF)
        self._backend.column_sums(scorer.rows, sums := self._backend.empty(scorer.rows.shape[1]))
        if not np.isfinite(total(self._backend.download(sums), self._streams.comm)).all():
            return {}
        if split == "valid":
            return ranking_scores(scorer, self._validated, [links["train"]], cutoff)
        return ranking_scores(scorer, links["test"], [links["train"], links["valid"]], cutoff)

    @cached_property
    def _validated(self) -> list[Links]:
        """The validation edges, or those of a lasting sample of their sources."""
        owners, links = self._owners, self._split.links["valid"]
        (queries,) = total([sum(len(each.queries) for each in links)], owners.comm)
        kept = (
            tickets(owners.ids, owners.ids, random_key(0, "validated")) * queries < MOST_VALIDATED
        )
        return [each.where(kept[each.queries // owners.relations]) for each in links]

    def record(self) -> dict[str, Any]:
        return super().record() | {"links": self.sizes}

    @staticmethod
    def disagreement(logits: HostArray, others: HostArray) -> HostArray:
        """The angle between two rows, over π, is the chance that they order two targets apart."""
        lengths = np.linalg.norm(logits, axis=1) * np.linalg.norm(others, axis=1)
        cosines = np.where(lengths > 0, (logits * others).sum(1) / lengths, 1)
        return np.asarray(np.arccos(cosines.clip(-1, 1))[:, None] / np.pi)
