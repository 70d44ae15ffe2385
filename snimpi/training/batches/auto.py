"""Cheap sampled steps first, larger ones when those stop paying, and whole-graph steps last.

Every choice follows from the graph's counts and the validation scores, and none from a clock. So
a resumed run goes on bit for bit, and any number of ranks takes the same steps.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from snimpi.backends.random import random_key
from snimpi.graph.part import Manifest
from snimpi.models import MODELS
from snimpi.models.config import GraphTypes
from snimpi.sampling.neighbourhoods import Neighbourhoods
from snimpi.sampling.order import NodeOrder
from snimpi.sampling.sampler import Fanout
from snimpi.sampling.work import block_sizes, step_work
from snimpi.tasks.base import Examples
from snimpi.training.batches.base import Batch
from snimpi.training.batches.neighbours import NeighbourBatches, StepPlan
from snimpi.training.options import PLAIN_LEARNING, TrainOptions

# Batch size, fan-out and share of the dropout. Dropout only slows a model that has yet to overfit.
STAGES = [(256, 3, 0.0), (1024, 3, 0.0), (2048, 10, 0.5)]
OPENING_STEPS = 32  # of the first stage, in which any direction is downhill
SAMPLED_LEARNING = {"optimizer": "muon", "lr": 0.02, "average": 0.95}
FULL_RATE_STEPS = 16  # after these, the rate falls with the root of the step's number
LEAST_SAVING = 8  # first-stage steps for the work of a whole-graph step, at which sampling pays
LEAST_LATER_SAVING = 2
FEWEST_STEPS = 8  # of an epoch
EPOCH_SHARE = 0.25  # a later epoch's steps, against all those before it
VALIDATION_SCALE = 2  # of the validation sample's size and fan-out, against a batch's
VALIDATION_GROWTH = 1.1  # of the number of steps, from one sampled validation to the next
STAGE_PATIENCE = 3  # validations without a better score
CLOSING_PATIENCE = 20  # whole-graph epochs without a better score, or as many as the best took


class Stage(NamedTuple):
    batch_size: int
    fanouts: tuple[Fanout, ...]
    dropout_share: float
    saving: float  # how many of its steps have the work of one whole-graph step


def paying_stages(options: TrainOptions, graph: Manifest) -> list[Stage]:
    """Return the sampled stages that suit the graph. A typed batch size or fan-out always holds."""
    kind = MODELS[options.model]
    config = options.model_config(graph.features, graph.classes, GraphTypes.of(graph))
    whole, stages = step_work(config, graph, block_sizes(kind, config, graph)), list[Stage]()
    steered = graph.valid_nodes and graph.classes  # by a sample of nodes, which links do not have
    for size, fanout, dropout_share in STAGES if kind.takes_batches and steered else []:
        size, fanouts = options.batch_size or size, options.fanouts(options.layers, fanout)
        saving = whole / step_work(config, graph, block_sizes(kind, config, graph, size, fanouts))
        pays = saving >= (LEAST_LATER_SAVING if stages else LEAST_SAVING)
        if not (pays or options.batch_size or options.fanout):
            break
        stages.append(Stage(size, fanouts, dropout_share, saving))
    return stages


@dataclass
class _Progress:
    first_step: int = 0  # of the stage
    best_step: int = 0
    stage: int = 0  # the sampled stages, and then the whole graph
    waited: int = 0  # validations since the best score
    validated_step: int = 0
    finished: bool = False


class AutoBatches(NeighbourBatches):
    @classmethod
    def settled(cls, options: TrainOptions, manifest: Manifest) -> TrainOptions:
        chosen = SAMPLED_LEARNING if paying_stages(options, manifest) else PLAIN_LEARNING
        unset: dict[str, Any] = {k: v for k, v in chosen.items() if getattr(options, k) is None}
        return replace(options, **unset)

    def _set_up(self) -> None:
        self._stages = paying_stages(self._options, self._whole.manifest)
        self._progress, self._samples = _Progress(), dict[int, Batch]()
        if self._stages:
            self._set_up_sampling()
            self._set_up_validation()
        if self._options.memory_gib or not self._stages:
            self._whole.build_all()

    def _set_up_validation(self) -> None:
        whole, graph = self._whole, self._whole.graph
        nodes, comm = whole.manifest.nodes, whole.streams.comm
        self._valid = NodeOrder(graph.part.valid, graph.host_ids, nodes, comm)
        self._valid_neighbourhoods = self._neighbourhoods
        if graph is not whole.training_graph:
            self._valid_neighbourhoods = Neighbourhoods(whole.model, graph, whole.streams)

    @property
    def _stage(self) -> Stage:
        return self._stages[self._progress.stage]

    @property
    def _opening(self) -> bool:
        return self._progress.stage == 0 and len(self._stages) > 1

    def is_whole(self, step: int = 0) -> bool:
        return self._progress.stage >= len(self._stages)

    def rate_factor(self, step: int) -> float:
        return math.sqrt(FULL_RATE_STEPS / max(FULL_RATE_STEPS, step)) if self._stages else 1.0

    @property
    def dropout_share(self) -> float:  # type: ignore[override]
        return 1.0 if self.is_whole() else self._stage.dropout_share

    @property
    def finished(self) -> bool:  # type: ignore[override]
        return self._progress.finished

    def choices(self) -> dict[str, Any]:
        if self.is_whole():
            return {}
        size, fanouts, share, _ = self._stage
        return {"batch_size": size, "fanout": fanouts, "dropout": share * self._options.dropout}

    def epoch(self, first_step: int) -> Iterator[Batch]:
        steps = math.ceil(min(max(FEWEST_STEPS, EPOCH_SHARE * first_step), self._stage.saving))
        plan = StepPlan(first_step, self._stage.batch_size, self._stage.fanouts)
        return self._batches(plan, self._options.steps_per_epoch or steps)

    def validates(self, epoch: int, steps: int) -> bool:
        if self.is_whole():
            return super().validates(epoch, steps)
        return not self._opening and steps >= VALIDATION_GROWTH * self._progress.validated_step

    @property
    def yardstick(self) -> int | None:
        return None if self.is_whole() or self._options.exact_validation else self._progress.stage

    def validation_sample(self) -> Batch | None:
        """A stage keeps one sample with one draw of its neighbours, so that its scores compare."""
        if (index := self.yardstick) is None:
            return None
        if index not in self._samples:
            key, source = random_key(self._options.seed, "validation"), self._valid_neighbourhoods
            nodes = min(VALIDATION_SCALE * self._stage.batch_size, self._valid.count)
            rows, comm = self._valid.rows(0, nodes, key), self._whole.streams.comm
            self._ahead.wait()  # the sampler serves one thread at a time
            fanouts = [each and VALIDATION_SCALE * each for each in self._stage.fanouts]
            drawn = source.draw(rows, fanouts, key, comm, "evaluation")
            self._samples = {index: Batch(source.step(drawn, "evaluation"), Examples(rows, nodes))}
        return self._samples[index]

    def end_epoch(self, steps: int, improved: bool | None) -> None:
        now = self._progress
        if self._opening and steps - now.first_step >= OPENING_STEPS:
            self._progress = _Progress(steps, steps, 1)
        # A small graph keeps all its epochs: a score can stall for dozens, and then rise.
        if improved is None or not self._stages:
            return
        now.validated_step = steps
        now.waited, now.best_step = (0, steps) if improved else (now.waited + 1, now.best_step)
        if self.is_whole():
            gaining = now.best_step - now.first_step
            now.finished = steps - now.best_step >= max(CLOSING_PATIENCE, gaining)
        elif now.waited >= STAGE_PATIENCE:
            self._progress = _Progress(steps, steps, now.stage + 1)

    def export_state(self) -> dict[str, Any]:
        return asdict(self._progress)

    def load_state(self, state: dict[str, Any] | None, steps: int) -> None:
        self._progress = _Progress(**state) if state else _Progress(steps, steps)
