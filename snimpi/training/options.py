"""Every setting of a training run."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from snimpi.backends.base import PRECISIONS
from snimpi.errors import InputError
from snimpi.graph.settings import PartitionOptions
from snimpi.halo.options import HaloOptions, StreamOptions
from snimpi.halo.placement.options import PlacementOptions
from snimpi.halo.policies import DEFAULT, REFERENCE
from snimpi.models import MODELS
from snimpi.models.options import ModelOptions
from snimpi.options import Group, Options, option, with_fields
from snimpi.predictor import PredictorOptions
from snimpi.runs.folder import RunOptions
from snimpi.runs.trace.options import TraceOptions
from snimpi.sampling.options import StepOptions
from snimpi.tasks.base import TaskOptions
from snimpi.tasks.links.options import check_link_settings, link_defaults
from snimpi.training.optimisers import OPTIMISERS
from snimpi.training.schedule import ScheduleOptions
from snimpi.transport.devices import DeviceOptions
from snimpi.transport.low_rank import GradientOptions

PLAIN_LEARNING = {"optimizer": "adam", "lr": 0.01}


def _with_reading_settings(group: type[Group]) -> type[Group]:
    """Add the settings of `snimpi partition`, as None if left out. Its `seed` is not training's."""
    fields = [field for field in dataclasses.fields(PartitionOptions) if field.name != "seed"]
    return with_fields(group, {f.name: (f.type, f.metadata["rule"]) for f in fields}, "graph")


@_with_reading_settings
@dataclass(frozen=True, kw_only=True)
class SourceOptions(Options):
    split: str | None = option(None, "node ids under train, valid and test", metavar="FILE")
    split_index: int | None = option(None, "which of several stored splits (default: 0)", least=0)
    directed: bool | None = option(None, "keep the edges' directions")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {f.name: getattr(self, f.name) for f in dataclasses.fields(SourceOptions)}
        checked = PartitionOptions.from_keywords(**given)
        for name in (name for name, value in given.items() if value is not None):
            object.__setattr__(self, name, getattr(checked, name))


@dataclass(frozen=True, kw_only=True)
class RepeatOptions(Options):
    """The flags of repeated runs. `Repeats` reads and checks their values."""

    seeds: str | None = option(None, "a run for each seed", metavar="LIST", several=True)
    split_index: str | None = option(
        None,
        "which stored split (default: 0); several, or `all`, give a run for each",
        metavar="LIST",
        several=True,
    )


@dataclass(frozen=True, kw_only=True)
class LearningOptions(ScheduleOptions):
    optimizer: str | None = option(
        None, "muon orthogonalises each update (default: adam; muon for links)", words=OPTIMISERS
    )
    average: float | None = option(
        None, "score and save a running mean of the weights", least=0, below=1, metavar="DECAY"
    )
    weight_decay: float | None = option(
        None, "added to the gradient, times the weight (default: 0; links: by the edges)", least=0
    )
    seed: int = option(0, "seed of the weights and of every draw", least=0)
    init: str | None = option(
        None, "start from this run's model, or from the weights in an .npz", metavar="RUN"
    )
    eval_every: int = option(10, "epochs from one validation to the next", least=1)
    patience: int | None = option(None, "stop this many epochs after the best score", least=1)
    precision: str = option(
        "float32", "of features, activations and exact messages", words=PRECISIONS
    )
    inductive: bool = option(False, "train on the training nodes' subgraph")


@dataclass(frozen=True, kw_only=True)
class MachineOptions(DeviceOptions):
    memory_gib: float | None = option(
        None, "cap a rank's memory, or its GPU's; rows spill to TMPDIR, or the host", above=0
    )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(
    SourceOptions,
    ModelOptions,
    TaskOptions,
    StepOptions,
    LearningOptions,
    StreamOptions,
    PlacementOptions,
    GradientOptions,
    MachineOptions,
    RunOptions,
    TraceOptions,
):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.fanouts(self.layers)
        check_link_settings(vars(self))
        if self.weight_decay is None and not self.predicts_links:
            object.__setattr__(self, "weight_decay", 0.0)
        if self.batches != "whole":
            self._check_batches()
        for name, value in PLAIN_LEARNING.items() if self.batches != "auto" else ():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)

    @classmethod
    def defaults_for(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        return link_defaults(keywords) if keywords.get("task") == "link" else {}

    @property
    def predicts_links(self) -> bool:
        return bool(vars(self)["task"] == "link")

    def _check_batches(self) -> None:
        batches, sampled = f"--batches {self.batches}", self.batch_size or self.fanout
        if not MODELS[self.model].takes_batches and (self.batches != "auto" or sampled):
            raise InputError(
                f"--model {self.model} propagates over the whole graph, so it takes no batches.\n"
                "Give --batches whole, or another model."
            )
        if self.trace:
            raise InputError(
                f"--trace follows the halo from epoch to epoch, and {batches} has no lasting one.\n"
                "Give --batches whole."
            )
        idle = {choice.name for choice in self.choices()} - {DEFAULT, REFERENCE}
        if (idle or self.preaggregate) and self.batches != "auto" and not self.correct_every:
            setting = f"--halo {min(idle)}" if idle else "--preaggregate"
            raise InputError(
                f"{setting} serves whole-graph steps, and {batches} takes none.\n"
                "Leave it out, or give --batches auto, or --batches parts with --correct-every."
            )

    def of(self, group: type[Options]) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(group)}

    def record(self) -> dict[str, Any]:
        """The settings as JSON holds them, with each policy's own defaults filled in."""
        return self.of(TrainOptions) | self.policy_record() | self.schedule_record()


# The headings of `snimpi train --help`.
GROUPS: dict[str, type[Options]] = {
    "several runs (a LIST is like 0 1 2 or 0:3; a range excludes its end)": RepeatOptions,
    "model": ModelOptions,
    "task": TaskOptions,
    "steps (--batches auto also chooses --optimizer, --lr and --average)": StepOptions,
    "learning": LearningOptions,
    "halo (each policy has its own defaults)": HaloOptions,
    "placement (all exact; auto chooses by counts, memory and the link)": PlacementOptions,
    "the weights' gradients": GradientOptions,
    "predictor": PredictorOptions,
    "machine": MachineOptions,
    "run folder": RunOptions,
    "trace (a LIST is like 0,5,10:20,100::2; a range excludes its end)": TraceOptions,
    "a GRAPH that is not yet partitioned (--split serves a partition too)": SourceOptions,
}
