"""What a search tries: for each setting, a list of values or a range."""

from contextlib import suppress
from dataclasses import fields
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec

from snimpi.disk import read_toml
from snimpi.errors import InputError
from snimpi.graph import Manifest
from snimpi.models import MODELS
from snimpi.models.options import ModelOptions
from snimpi.options import flag, options_from
from snimpi.runs.folder import RunOptions
from snimpi.runs.record import Record
from snimpi.tasks.links.options import PRIOR
from snimpi.training.checkpoints import MAY_CHANGE
from snimpi.training.options import MachineOptions, SourceOptions, TrainOptions


class Range(msgspec.Struct, forbid_unknown_fields=True):
    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.step is not None and not self.step > 0):
            raise ValueError("`low` must be under `high`, and `step` above 0")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("`log` needs a `low` above 0, and no `step`")
        if isinstance(self.step, float):  # so that a setting of whole numbers refuses it
            self.low = float(self.low)


Choices = list[bool | int | float | str | None]  # None stands for the default
Space = dict[str, Range | Choices]

# Each space holds the defaults of `train`, which the first trial takes.
COMMON: Space = {
    "lr": Range(1e-3, 3e-2, log=True),
    "hidden": [64, 128, 256],
    "layers": Range(2, 4),
    "dropout": Range(0.0, 0.7, step=0.1),
    "input_dropout": [0.0, 0.2, 0.5],
    "weight_decay": [0.0, 5e-5, 5e-4],
    "norm": ["none", "layer"],
    "residual": [False, True],
}
OF_TASK: dict[str, Space] = {
    "labels": {"class_weights": ["none", "balanced"]},
    "regression": {"loss": ["mse", "mae"]},
    "link": {"layers": Range(1, 3), "negatives": [None, 256, 4096]},
}
OF_MODEL: dict[str, Space] = {  # an empty list takes a setting out
    "gat": {"heads": [1, 2, 4, 8]},
    "decoupled": {"hops": [0, 5, 10], "alpha": [0.0, 0.1, 0.2, 0.5]},
    "lightgcn": {"lr": Range(0.01, 0.4, log=True), "layers": Range(1, 4), "dropout": []},
    "rgcn": {"bases": [0, 2, 8]},
}

# The settings of a job, which may differ from one job of a search to the next.
OF_JOB = {field.name for group in (MachineOptions, RunOptions) for field in fields(group)}
# Trials that differed in one of these settings would not compare.
SHARED = {*OF_JOB, *(field.name for field in fields(SourceOptions))}
SHARED |= {"metric", "seed", "seeds", "init", "valid_edges", "test_edges"}


def built_in(options: TrainOptions, manifest: Manifest, given: Record) -> Space:
    """Return the space for the model and the task, less what the `given` settings decide."""
    task = "link" if options.predicts_links else manifest.task
    space = COMMON | OF_TASK.get(task, {}) | OF_MODEL.get(options.model, {})
    if options.predicts_links:  # whose default depends on the graph
        around = (float(f"{factor * PRIOR / manifest.edges:.2g}") for factor in (0.1, 0.3, 3))
        space["weight_decay"] = [None, *around]
    idle = {
        "lr": options.batches == "auto",
        "negatives": options.loss == "bpr",
        "hidden": options.embedding and MODELS[options.model].only_learned_rows,
    }
    shape = options.of(ModelOptions).keys() - set(MAY_CHANGE) if options.init else ()
    decided = {*given, *shape, *filter(idle.get, idle)}
    space = {name: each for name, each in space.items() if each and name not in decided}
    usable = {name: each for name, each in space.items() if not _refusal(name, space, given)}
    if not usable:
        raise InputError("The flags leave nothing to search.\nDrop some of them, or give --space.")
    return usable


def read(path: Path, given: Record) -> Space:
    space: Space = {}
    for key, entry in read_toml(path).items():
        if (name := key.lower().replace("-", "_")) in SHARED or name in space:
            fault = "is named twice" if name in space else "must be the same in every trial"
            raise InputError(f"{path}: `{key}` {fault}.\nRemove it from the space.")
        try:
            space[name] = msgspec.convert(entry, Range | Choices)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{path}: `{key}` is neither a list of values nor a range: {error}.\n"
                "Write `hidden = [64, 128]` or `lr = {low = 0.001, high = 0.1, log = true}`."
            ) from None
    if not space or not all(space.values()):
        raise InputError(f"{path} is empty, or has an empty list.\nWrite `hidden = [64, 128]`.")
    for name in space:
        if refusal := _refusal(name, space, unsearched(given, space)):
            raise InputError(f"{path}: {flag(name)} cannot be searched so.\n{refusal}")
    return space


def unsearched(given: Record, space: Space) -> Record:
    return {name: value for name, value in given.items() if name not in space}


def fitting(drawn: Record, given: Record) -> Record:
    """Leave out the fewest `drawn` settings, the last first, that do not fit the others."""
    for count in range(len(drawn), 0, -1):
        for names in combinations(drawn, count):
            with suppress(InputError):
                options_from(TrainOptions, given | (kept := {name: drawn[name] for name in names}))
                return kept
    return {}


def _refusal(name: str, space: Space, given: Record) -> InputError | None:
    """Say why a value of this setting fits neither alone, nor with any value of another."""
    partners = [{other: value} for other in space if other != name for value in _ends(space[other])]
    for value in _ends(space[name]):
        try:
            options_from(TrainOptions, given | {name: value})
        except InputError as error:
            if not any(name in fitting({name: value} | each, given) for each in partners):
                return error
    return None


def _ends(values: Range | Choices) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values
