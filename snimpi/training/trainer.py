"""A model being trained on one rank: its epoch, its evaluation and its best weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from snimpi.backends.base import AdamStep, Array, HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.halo.streams import Streams
from snimpi.models import MODELS
from snimpi.models.graph import LocalGraph
from snimpi.models.layer import Tape, unwind
from snimpi.models.model import Step
from snimpi.models.parameters import Parameters
from snimpi.runs.weights import read_weights
from snimpi.tasks.table import TASKS
from snimpi.training.options import TrainOptions


@dataclass
class Best:
    weights: dict[str, HostArray]
    epoch: int | None = None  # None until the first validation
    score: float | None = None


class Trainer:
    def __init__(
        self, options: TrainOptions, manifest: Manifest, part: Part, streams: Streams
    ) -> None:
        self._options, self._comm, self._backend = options, streams.comm, streams.backend
        self._streams, self._transport = streams, streams.transport
        kind, config = (
            MODELS[options.model],
            options.model_config(manifest.features, manifest.classes),
        )
        initial = kind.initial_weights(config, options.seed)
        with self._comm.together():
            weights = read_weights(options.init, initial) if options.init else initial
        self.parameters = Parameters(self._backend, weights)
        self.best = Best(weights)
        self.task = TASKS[manifest.task](manifest, part, self._comm, self._backend, options)
        size = len(self.parameters.values)
        self._moments = self._backend.zeros(size), self._backend.zeros(size)
        self._votes = self._backend.upload(np.array([0, 1], np.float32))

        self.model, self.uses = kind(config, self.parameters, options.seed), list[Streams]()

        def step(graph: LocalGraph, nodes: HostArray, halo: Streams) -> Step:
            self.uses.append(halo)
            return self.model.whole_step(graph, halo, nodes)

        seen = graph = LocalGraph(manifest, part, streams, options.normalize)
        if options.inductive:
            seen = LocalGraph(manifest, part, streams, options.normalize, part.train)
        self._training = step(seen, part.train, streams)
        self._validating = step(graph, part.valid, streams.exact())
        coded = None if options.exact_validation or not streams.lossy else streams.validation()
        self._estimating = coded and step(graph, part.valid, coded)
        self._testing = step(graph, part.test, streams.exact())
        self._fitting = step(seen, part.train, streams.exact())
        self.observer: Callable[[Array], None] | None = None  # sees training's logits

    def step(self, epoch: int, wants_to_stop: Callable[[], bool]) -> tuple[float, bool]:
        """Train for one epoch. Return its loss, and whether any rank wants to stop."""
        parameters, options = self.parameters, self._options
        unwind(tape := Tape(), self._loss_gradient(epoch, tape))
        self._backend.copy(self._votes[int(wants_to_stop()) :][:1], parameters.scalars[1:])
        with self._backend.stopwatch("allreduce"):
            self._transport.allreduce(parameters.message)
        step = AdamStep(options.lr_at(epoch), options.weight_decay, epoch + 1)
        self._backend.adam(parameters.values, parameters.gradients, *self._moments, step)
        # Last, so that it is the epoch's only wait for a GPU. A run that diverges keeps `best`.
        loss, votes = self._backend.download(parameters.scalars).tolist()
        return loss, votes > 0

    def _loss_gradient(self, epoch: int, tape: Tape) -> Array:
        logits = self.model.forward(self._training, epoch, epoch, tape)
        if self.observer:
            self.observer(logits)
        self.task.loss(logits, self.parameters.scalars[:1])
        return logits

    def exact_logits(self, epoch: int) -> Array:
        """Return the logits that this epoch's training would have with the true halo."""
        return self.model.forward(self._fitting, epoch, epoch, Tape())

    def validate(self, epoch: int) -> float | None:
        """Score the weights, and keep them if they are best. With no score, the latest are."""
        coded = self._estimating if self._streams.codes_validation else None
        score = self.task.score(self.model.infer(coded or self._validating, epoch)[0], "valid")
        best = self.best.score
        if best is None or (score is not None and self.task.is_better(score, best)):
            weights = self.parameters.export()
            if all(np.isfinite(value).all() for value in weights.values()):
                self.best = Best(weights, epoch, score)
        return score

    def train_loss(self) -> float:
        """Of the present weights, by exact inference."""
        loss = self.parameters.scalars[:1]
        self.task.loss(self.model.infer(self._fitting)[0], loss)
        return sum(self._comm.allgather(float(self._backend.download(loss)[0]), "evaluation"))

    def results(self) -> dict[str, Any]:
        """The summary's scores, by exact inference. The best weights replace the present."""
        self.parameters.load(self.best.weights)
        valid = self.best.score
        if valid is not None:  # it may have come from coded rows, in this job or an earlier one
            valid = self.task.score(self.model.infer(self._validating)[0], "valid")
        logits = self.model.infer(self._testing)[0]
        self._backend.trim()  # scoring copies the logits, and need not raise the peak
        return {"valid_score": valid, **self.task.test_results(logits)}

    def export_state(self) -> dict[str, HostArray]:
        """Weights, moments and best weights, which are the same on every rank."""
        groups = [self.parameters.export(flat) for flat in (None, *self._moments)]
        named = zip(_GROUPS, [*groups, self.best.weights], strict=True)
        return {f"{group}/{name}": value for group, each in named for name, value in each.items()}

    def load_state(
        self, state: dict[str, HostArray], best_epoch: int | None, best_score: float | None
    ) -> None:
        *groups, best = (
            {name: state[f"{group}/{name}"] for name in self.parameters.shapes} for group in _GROUPS
        )
        for named, flat in zip(groups, (None, *self._moments), strict=True):
            self.parameters.load(named, flat)
        self.best = Best(best, best_epoch, best_score)


_GROUPS = ("weights", "mean", "square", "best")
