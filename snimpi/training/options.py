"""Every setting of a training run."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from snimpi.backends.base import PRECISIONS
from snimpi.errors import InputError
from snimpi.graph.settings import PartitionOptions
from snimpi.halo.options import HaloOptions
from snimpi.halo.streams import StreamOptions
from snimpi.models.options import ModelOptions
from snimpi.options import Group, Options, option
from snimpi.predictor import PredictorOptions
from snimpi.training.schedule import ScheduleOptions
from snimpi.training.task import TaskOptions
from snimpi.training.trace.options import TraceOptions
from snimpi.transport.devices import DeviceOptions

SECONDS = {"s": 1, "m": 60, "h": 3600}


def _with_reading_settings(group: type[Group]) -> type[Group]:
    """Add the settings of `snimpi partition`, as None if left out. Its `seed` is not training's."""
    left_out = {"seed", *(field.name for field in dataclasses.fields(group))}
    added: list[Any] = [
        (
            f.name,
            f.type,
            dataclasses.field(default=None, metadata={**f.metadata, "declared": "graph"}),
        )
        for f in dataclasses.fields(PartitionOptions)
        if f.name not in left_out
    ]
    extended = dataclasses.make_dataclass(
        group.__name__, added, bases=(group,), frozen=True, kw_only=True
    )
    extended.__module__ = group.__module__  # where pickle looks for it
    return extended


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
class SeriesOptions(Options):
    """Only the flags: `Series` reads their values."""

    seeds: str | None = option(None, "a run for each seed", metavar="LIST", several=True)
    split_index: str | None = option(
        None,
        "which stored split (default: 0); several, or `all`, give a run for each",
        metavar="LIST",
        several=True,
    )


@dataclass(frozen=True, kw_only=True)
class LearningOptions(ScheduleOptions):
    weight_decay: float = option(0.0, "added to the gradient, times the weight", least=0)
    seed: int = option(0, "seed of the weights and of every draw", least=0)
    init: str | None = option(None, "start from these weights", metavar="MODEL.npz")
    eval_every: int = option(10, "epochs from one validation to the next", least=1)
    patience: int | None = option(None, "stop this many epochs after the best score", least=1)
    precision: str = option(
        "float32", "of features, activations and exact messages", words=PRECISIONS
    )
    inductive: bool = option(False, "train on the training nodes' subgraph")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    out: str | None = option(None, "the run's folder (default: a new one in runs/)", metavar="RUN")
    overwrite: bool = option(False, "replace the run that is in that folder")
    checkpoint_every: int | str | None = option(
        None, "epochs between checkpoints, or a time such as 90s, 10m or 2h", metavar="N|TIME"
    )
    resume: bool = option(False, "go on from the folder's newest checkpoint, if it has one")

    def __post_init__(self) -> None:
        super().__post_init__()
        every = str(self.checkpoint_every)
        if re.fullmatch(r"[0-9]{1,18}", every) and int(every):
            object.__setattr__(self, "checkpoint_every", int(every))
        elif self.checkpoint_every is not None and not self.checkpoint_seconds:
            raise InputError(
                "--checkpoint-every takes a whole number, at least 1, "
                f"or a time such as 90s, 10m or 2h, not {self.checkpoint_every!r}."
            )
        if self.resume and self.out is None:
            raise InputError("--resume needs --out RUN, the folder to resume in.")
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite contradict each other. Give one of them.")

    @property
    def checkpoint_seconds(self) -> float | None:
        match = re.fullmatch(r"([0-9]*\.?[0-9]+)([smh])", str(self.checkpoint_every))
        return float(match[1]) * SECONDS[match[2]] if match else None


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
    LearningOptions,
    StreamOptions,
    MachineOptions,
    RunOptions,
    TraceOptions,
):
    def of(self, group: type[Options]) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(group)}

    def record(self) -> dict[str, Any]:
        """The settings as JSON holds them, with each policy's own defaults filled in."""
        return self.of(TrainOptions) | self.policy_record() | self.schedule_record()


# The headings of `snimpi train --help`.
GROUPS: dict[str, type[Options]] = {
    "several runs (a LIST is like 0 1 2 or 0:3; a range excludes its end)": SeriesOptions,
    "model": ModelOptions,
    "task": TaskOptions,
    "learning": LearningOptions,
    "halo (each policy has its own defaults)": HaloOptions,
    "predictor": PredictorOptions,
    "machine": MachineOptions,
    "run folder": RunOptions,
    "trace (a LIST is like 0,5,10:20,100::2; a range excludes its end)": TraceOptions,
    "a GRAPH that is not yet partitioned (--split serves a partition too)": SourceOptions,
}
