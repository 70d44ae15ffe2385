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
from snimpi.sampling.neighbourhoods import Neighbourhoods
from snimpi.sampling.order import NodeOrder
from snimpi.sampling.work import rows_by_layer, step_work
from snimpi.training.batches.base import Batch
from snimpi.training.batches.neighbours import NeighbourBatches, StepPlan
from snimpi.training.options import PLAIN_LEARNING, TrainOptions


class Stage(NamedTuple):
    batch_size: int
    fanout: int
    rate_factor: float


STAGES = [Stage(256, 3, 1.0), Stage(1024, 10, 0.5)]
SAMPLED_LEARNING = {"optimizer": "muon", "lr": 0.02, "average": 0.95}
WHOLE_RATE_FACTOR = 0.5  # after sampled steps
LEAST_SAVING = 8  # sampled steps for the work of a whole-graph step, at which sampling pays
FIRST_STEPS = 8  # of an epoch; later epochs have a share of all the steps before them
EPOCH_SHARE = 0.25
VALIDATION_BATCHES = 4
STAGE_PATIENCE = 3  # validations without a better score
WHOLE_PATIENCE = 50  # epochs without a better score, or else as many as it took to reach that


def paying_stages(options: TrainOptions, manifest: Manifest) -> list[tuple[Stage, float]]:
    """Return the stages that suit the graph, each with its steps per whole-graph step's work."""
    kind, config = MODELS[options.model], options.model_config(manifest.features, manifest.classes)
    typed = options.batch_size or options.fanout
    stages: list[tuple[Stage, float]] = []
    for stage in STAGES if kind.takes_batches and manifest.valid_nodes else []:
        stage = stage._replace(batch_size=options.batch_size or stage.batch_size)
        fanouts = options.fanouts(options.layers, stage.fanout)
        rows = rows_by_layer(kind, config, manifest, stage.batch_size, fanouts)
        saving = step_work(kind, config, manifest) / step_work(kind, config, manifest, rows)
        if typed or saving >= (LEAST_SAVING / 4 if stages else LEAST_SAVING):
            stages.append((stage, saving))
    return stages


@dataclass
class _Progress:
    stage: int = 0  # the sampled stages, and then the whole graph
    waited: int = 0  # validations since the best score
    first_step: int = 0  # of the stage
    best_step: int = 0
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

    def is_whole(self, step: int = 0) -> bool:
        return self._progress.stage >= len(self._stages)

    @property
    def rate_factor(self) -> float:  # type: ignore[override]
        if self.is_whole():
            return WHOLE_RATE_FACTOR if self._stages else 1.0
        return self._stages[self._progress.stage][0].rate_factor

    @property
    def finished(self) -> bool:  # type: ignore[override]
        return self._progress.finished

    def epoch(self, first_step: int) -> Iterator[Batch]:
        options, (stage, saving) = self._options, self._stages[self._progress.stage]
        steps = min(max(FIRST_STEPS, EPOCH_SHARE * first_step), saving)
        plan = StepPlan(first_step, stage.batch_size, options.fanouts(options.layers, stage.fanout))
        return self._batches(plan, options.steps_per_epoch or math.ceil(steps))

    def validates(self, epoch: int) -> bool:
        return not self.is_whole() or super().validates(epoch)

    @property
    def yardstick(self) -> int | None:
        return None if self.is_whole() or self._options.exact_validation else self._progress.stage

    def validation_sample(self) -> Batch | None:
        """A stage keeps one sample with one draw of its neighbours, so that its scores compare."""
        options, index = self._options, self.yardstick
        if index is None:
            return None
        if index not in self._samples:
            stage, key = self._stages[index][0], random_key(options.seed, "validation")
            nodes = min(VALIDATION_BATCHES * stage.batch_size, self._valid.count)
            rows, fanouts = (
                self._valid.rows(0, nodes, key),
                options.fanouts(options.layers, stage.fanout),
            )
            self._ahead.wait()  # the sampler serves one thread at a time
            source, comm = self._valid_neighbourhoods, self._whole.streams.comm
            drawn = source.draw(rows, fanouts, key, comm, "evaluation")
            self._samples = {index: Batch(source.step(drawn, "evaluation"), rows, nodes)}
        return self._samples[index]

    def after_validation(self, steps: int, improved: bool) -> None:
        now = self._progress
        now.waited, now.best_step = (0, steps) if improved else (now.waited + 1, now.best_step)
        idle, gaining = steps - now.best_step, now.best_step - now.first_step
        if self.is_whole():
            now.finished = idle >= max(WHOLE_PATIENCE, gaining)
        elif now.waited >= STAGE_PATIENCE and idle >= gaining / 2:
            self._progress = _Progress(now.stage + 1, 0, steps, steps)

    def export_state(self) -> dict[str, Any]:
        return asdict(self._progress)

    def load_state(self, state: dict[str, Any] | None, steps: int) -> None:
        self._progress = _Progress(**state) if state else _Progress(0, 0, steps, steps)
