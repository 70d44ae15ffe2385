"""A model being trained on one rank: its steps, its evaluation and its best weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from snimpi.backends.base import Array, HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.halo.policy import State
from snimpi.halo.streams import Streams
from snimpi.models import MODELS
from snimpi.models.config import GraphTypes
from snimpi.models.inputs import first_rows, learners
from snimpi.models.layer import Tape, unwind
from snimpi.models.model import Step
from snimpi.models.parameters import LEARNED, Parameters
from snimpi.runs.learned_rows import with_all_rows
from snimpi.runs.warm_start import starting_weights
from snimpi.tasks.base import WHOLE, Task
from snimpi.tasks.links.held_out import EdgeSplit
from snimpi.tasks.links.scorer import relation_weights
from snimpi.tasks.links.task import LinkTask
from snimpi.tasks.table import TASKS
from snimpi.training.batches import BATCHES
from snimpi.training.batches.base import Batch
from snimpi.training.batches.whole_graph import WholeGraph
from snimpi.training.optimisers import OPTIMISERS, average
from snimpi.training.options import TrainOptions

Weights = dict[str, HostArray]


@dataclass
class Best:
    weights: Weights
    epoch: int | None = None  # None until the first validation
    score: float | None = None
    yardstick: int | None = None  # the sample of nodes that gave the score, if not all did
    previous: float | None = None  # the best score before it


class Trainer:
    def __init__(
        self,
        options: TrainOptions,
        manifest: Manifest,
        part: Part,
        streams: Streams,
        node_names: Callable[[], HostArray],
        edges: EdgeSplit | None = None,
    ) -> None:
        """`node_names` reads the user's ids of the own rows, by which learned rows are saved.

        With `edges`, the task is to predict those and not the labels.
        """
        self._options, self._streams = options, streams
        self._comm, self._backend = streams.comm, streams.backend
        kind = MODELS[options.model]
        config = options.model_config(manifest.features, manifest.classes, GraphTypes.of(manifest))
        learned = learners(config, manifest, part)
        self.learned_ids = part.node_ids[learned]
        weights = kind.initial_weights(config, options.seed)
        weights |= relation_weights(config) if edges else {}
        weights |= first_rows(config, self.learned_ids, options.seed)
        with self._comm.together():
            self._learned_names = node_names()[learned] if config.learned_types else learned
        if options.init:
            graph = manifest, config, self._learned_names
            weights = starting_weights(Path(options.init), weights, *graph, self._comm)
        self.parameters = Parameters(self._backend, weights)
        self.model = self._scored = kind(config, self.parameters, options.seed)
        if options.average:
            self._scored = kind(config, Parameters(self._backend, weights))
        self.best = Best(weights)
        self.task: Task
        self._further_decay = None
        if edges:
            both = self.parameters, self._scored.parameters
            self.task = LinkTask(edges, part, streams, options, options.seed, both)
            if config.learned_types and options.weight_decay:
                # As in LightGCN, a row decays once for each edge. The optimiser adds the mean's.
                degrees = np.diff(part.edges.indptr)[learned].clip(1)
                rates = options.weight_decay * (degrees * (manifest.nodes / manifest.edges) - 1)
                self._further_decay = self._backend.sparse(diags_array(rates, format="csr"))
        else:
            self.task = TASKS[manifest.task](manifest, part, self._comm, self._backend, options)
        self._optimiser = OPTIMISERS[str(options.optimizer)](
            self.parameters, options.weight_decay or 0
        )
        self._votes = self._backend.upload(np.array([0, 1], np.float32))
        self.whole = WholeGraph(self.model, options, manifest, part, streams)
        self.batches = BATCHES[options.batches](options, self.whole, self.task)
        self.steps = self._whole_steps = 0  # policies count only the second kind as epochs
        self.setup_seconds = self._earlier_setup_seconds = 0.0
        self._halo_begun = False
        self.observer: Callable[[Array], None] | None = None  # sees training's logits
        self.scores_test = True  # a search turns this off for its trials

    def prepare_epoch(self) -> int | None:
        """Build what the next epoch needs. For a whole-graph step, return the policies' epoch."""
        whole = self.batches.is_whole(self.steps)
        if whole and not self._halo_begun:
            self.whole.training  # noqa: B018, which opens the streams
            if self.steps:
                self._streams.load_state(None)
            self._halo_begun = True
        self.setup_seconds = self._earlier_setup_seconds + self.whole.setup_seconds
        return self._whole_steps if whole else None

    @property
    def gradient_rank(self) -> int | None:
        return self._streams.gradient_rank(self._options.gradient_rank, self.parameters.matrices)

    def rate(self, epoch: int) -> float:
        return self._options.lr_at(epoch) * self.batches.rate_factor(self.steps)

    def epoch(self, rate: float, wants_to_stop: Callable[[], bool]) -> tuple[float, bool]:
        """Train for an epoch. Return its steps' mean loss, and whether any rank wants to stop."""
        if self.batches.is_whole(self.steps):
            outcome = self.step(Batch(self.whole.training), rate, wants_to_stop)
            self._whole_steps += 1
            return outcome
        losses, voted = [], False
        for batch in self.batches.epoch(self.steps):
            loss, voted = self.step(batch, rate, wants_to_stop)
            losses.append(loss)
            if not math.isfinite(loss):
                break
        return sum(losses) / len(losses), voted

    def step(
        self, batch: Batch, rate: float, wants_to_stop: Callable[[], bool]
    ) -> tuple[float, bool]:
        """Update the weights once. Return the loss, and whether any rank wants to stop."""
        parameters = self.parameters
        self._backend.sums_in_bytes = self._options.precision == "int8"
        unwind(tape := Tape(), self._loss_gradient(batch, tape))
        self._backend.sums_in_bytes = False  # scores and lasting sums take no such noise
        self._backend.copy(self._votes[int(wants_to_stop()) :][:1], parameters.scalars[1:])
        with self._backend.stopwatch("allreduce"):
            self._streams.low_rank.allreduce(
                parameters.message, parameters.matrices, self.gradient_rank
            )
        if self._further_decay:
            rows = parameters[LEARNED], parameters.gradient(LEARNED)
            self._backend.spmm(self._further_decay, *rows, add=True)
        self._optimiser.update(rate, self.steps)
        if self._options.average:
            average(self._scored.parameters, parameters, self._options.average, self.steps)
        self.steps += 1
        # This comes last, so that it is the step's only wait for a GPU.
        loss, votes = self._backend.download(parameters.scalars).tolist()
        return loss, votes > 0

    def _loss_gradient(self, batch: Batch, tape: Tape) -> Array:
        logits = self._forward(batch.step, tape)
        if self.observer:
            self.observer(logits)
        drawn = batch.examples is not WHOLE
        examples = batch.examples if drawn else self.task.examples(self.steps, self._comm)
        self.task.loss(logits, self.parameters.scalars[:1], examples)
        return logits

    def exact_logits(self) -> Array:
        """Return the logits that the next whole-graph step would have with the true halo."""
        return self._forward(self.whole.fitting, Tape())

    def _forward(self, step: Step, tape: Tape) -> Array:
        share = self.batches.dropout_share
        return self.model.forward(step, self.steps, self._whole_steps, tape, share)

    def validate(self, epoch: int) -> dict[str, Any]:
        """Score the weights, and keep them if they are best. With no score, the latest are."""
        best, yardstick, parameters = self.best, self.batches.yardstick, self._scored.parameters
        batch = self.batches.validation_sample()
        if best.score is not None and best.yardstick != yardstick:  # the scores would not compare
            present = parameters.export()
            parameters.load(best.weights)
            best.score, best.yardstick = (
                self._score(batch or Batch(self.whole.validation)),
                yardstick,
            )
            parameters.load(present)
        if batch is None:
            coded = self.whole.coded_validation if self._streams.codes_validation else None
            batch = Batch(coded or self.whole.validation)
        score = self._score(batch)
        if best.score is None or (score is not None and self.task.is_better(score, best.score)):
            weights = parameters.export()
            sound = all(np.isfinite(value).all() for value in weights.values())
            if all(self._comm.allgather(sound, "control")) if LEARNED in weights else sound:
                self.best = Best(weights, epoch, score, yardstick, best.score)
        sampled = batch.examples.nodes
        return {"valid_score": score} | ({"valid_sample": sampled} if sampled else {})

    def _score(self, batch: Batch) -> float | None:
        logits = self._scored.infer(batch.step, max(0, self._whole_steps - 1))[0]
        return self.task.score(logits, "valid", batch.examples.rows)

    def train_loss(self) -> float:
        """Return the loss of the present weights, by exact inference."""
        self._backend.trim()  # a lossy policy's buffers are of no use to an exact exchange
        loss = self.parameters.scalars[:1]
        self.task.loss(self.model.infer(self.whole.fitting)[0], loss)
        return sum(self._comm.allgather(float(self._backend.download(loss)[0]), "evaluation"))

    def results(self) -> dict[str, Any]:
        """Return the summary's scores, by exact inference. The best weights replace the present."""
        self._scored.parameters.load(self.best.weights)
        step = self.whole.testing if self.scores_test else self.whole.validation
        logits, valid = self._scored.infer(step)[0], self.best.score
        self._backend.trim()  # scoring copies the logits, and need not raise the peak
        if valid is not None:  # it may have come from coded rows or from a sample
            valid = self.task.score(logits, "valid", None)
        tested = self.task.test_results(logits) if self.scores_test else {"test_score": None}
        return {"valid_score": valid, **tested}

    def best_model(self) -> Mapping[str, HostArray]:
        """Return, on rank 0, what model.npz holds. All ranks call this."""
        return with_all_rows(self.best.weights, self.learned_ids, self._learned_names, self._comm)

    def progress(self) -> dict[str, Any]:
        """Return the plain values that a checkpoint keeps."""
        return {
            "best_epoch": self.best.epoch,
            "best_score": self.best.score,
            "best_yardstick": self.best.yardstick,
            "steps": self.steps,
            "whole_steps": self._whole_steps,
            "halo_begun": self._halo_begun,
            "setup_seconds": self.setup_seconds,
            "batches": {self._options.batches: self.batches.export_state()},
        }

    def export_state(self) -> Weights:
        """Return the weights, their moments and the best weights."""
        groups = {name: self.parameters.export(flat) for name, flat in self._flat_state().items()}
        groups["best"] = self.best.weights
        return {f"{group}/{name}": each[name] for group, each in groups.items() for name in each}

    def load_state(self, state: Weights, progress: dict[str, Any], halo: State | None) -> None:
        def named(group: str) -> Weights:
            return {name: state[f"{group}/{name}"] for name in self.parameters.shapes}

        stored = {key.partition("/")[0] for key in state}
        for group, flat in self._flat_state().items():  # a new average starts at the weights
            self.parameters.load(named(group if group in stored else "weights"), flat)
        facts = (progress[f"best_{name}"] for name in ("epoch", "score", "yardstick"))
        self.best = Best(named("best"), *facts)
        self.steps, self._whole_steps = progress["steps"], progress["whole_steps"]
        self.setup_seconds = self._earlier_setup_seconds = progress["setup_seconds"]
        self.batches.load_state(progress["batches"].get(self._options.batches), self.steps)
        if self.batches.is_whole(self.steps):
            self.whole.training  # noqa: B018, which opens the streams
        self._halo_begun = progress["halo_begun"] and self._streams in self.whole.uses
        if self._halo_begun:
            self._streams.load_state(halo)
        self._streams.low_rank.load_state(halo or {})

    def _flat_state(self) -> dict[str, Array]:
        mean, square = self._optimiser.moments
        flat = {"weights": self.parameters.values, "mean": mean, "square": square}
        return flat | ({"average": self._scored.parameters.values} if self._options.average else {})
