"""Every setting of a training run."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from snimpi.errors import InputError
from snimpi.halo.options import HaloOptions
from snimpi.models.options import ModelOptions
from snimpi.options import Options, option
from snimpi.predictor import PredictorOptions
from snimpi.training.task import TaskOptions
from snimpi.training.trace.options import TraceOptions
from snimpi.transport.devices import DeviceOptions


@dataclass(frozen=True, kw_only=True)
class SourceOptions(Options):
    split: str | None = option(None, "node ids under train, valid and test", metavar="FILE")
    method: str | None = option(None, "how to partition, as in `snimpi partition`", metavar="NAME")
    directed: bool | None = option(None, "keep the edges' directions")


@dataclass(frozen=True, kw_only=True)
class LearningOptions(Options):
    epochs: int = option(200, "epochs to train", least=1)
    lr: float = option(0.01, "Adam's learning rate", least=0)
    weight_decay: float = option(0.0, "added to the gradient, times the weight", least=0)
    seed: int = option(0, "seed of the weights and of every draw", least=0)
    init: str | None = option(None, "start from these weights", metavar="MODEL.npz")
    eval_every: int = option(10, "epochs from one validation to the next", least=1)
    patience: int | None = option(None, "stop this many epochs after the best score", least=1)
    inductive: bool = option(False, "train on the training nodes' subgraph")

    def lr_at(self, epoch: int) -> float:
        return self.lr


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    out: str | None = option(None, "the run's folder (default: a new one in runs/)", metavar="RUN")
    overwrite: bool = option(False, "replace the run that is in that folder")
    checkpoint_every: int | None = option(None, "epochs between checkpoints", least=1)
    resume: bool = option(False, "go on from the folder's newest checkpoint, if it has one")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.out is None:
            raise InputError("--resume needs --out RUN, the folder to resume in.")
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite contradict each other. Give one of them.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(
    SourceOptions,
    ModelOptions,
    TaskOptions,
    LearningOptions,
    HaloOptions,
    PredictorOptions,
    DeviceOptions,
    RunOptions,
    TraceOptions,
):
    def of(self, group: type[Options]) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(group)}

    def record(self) -> dict[str, Any]:
        """The settings as JSON holds them, with each policy's own defaults filled in."""
        return self.of(TrainOptions) | self.policy_record()


# The headings of `snimpi train --help`.
GROUPS: dict[str, type[Options]] = {
    "a GRAPH that is not yet partitioned": SourceOptions,
    "model": ModelOptions,
    "task": TaskOptions,
    "learning": LearningOptions,
    "halo (each policy has its own defaults)": HaloOptions,
    "predictor": PredictorOptions,
    "machine": DeviceOptions,
    "run folder": RunOptions,
    "trace (a LIST is like 0,5,10:20,100::2; a range excludes its end)": TraceOptions,
}
