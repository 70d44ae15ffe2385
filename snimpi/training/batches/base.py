"""What the trainer asks of a kind of batches. The base takes one whole-graph step in each epoch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from snimpi.graph.part import Manifest
from snimpi.models.model import Step
from snimpi.tasks.base import WHOLE, Examples, Task
from snimpi.training.batches.whole_graph import WholeGraph
from snimpi.training.options import TrainOptions


class Batch(NamedTuple):
    step: Step
    examples: Examples = WHOLE


class Batches:
    dropout_share = 1.0  # of the model's dropout, in the next epoch
    finished = False  # whether more epochs would not pay

    @classmethod
    def settled(cls, options: TrainOptions, manifest: Manifest) -> TrainOptions:
        """Return the settings, with those filled in that depend on the graph."""
        return options

    def __init__(self, options: TrainOptions, whole: WholeGraph, task: Task) -> None:
        self._options, self._whole, self._task = options, whole, task
        self._set_up()

    def _set_up(self) -> None:
        self._whole.build_all()

    def is_whole(self, step: int) -> bool:
        """Whether the epoch that begins with this step is one whole-graph step."""
        return True

    def rate_factor(self, step: int) -> float:
        """Return the share of the schedule's learning rate for the epoch from this step on."""
        return 1.0

    def choices(self) -> dict[str, Any]:
        """Return what was chosen for the next epoch, for its line of metrics.jsonl."""
        return {}

    def epoch(self, first_step: int) -> Iterator[Batch]:
        """Yield an epoch's batches. The trainer asks only if `is_whole` is false for it."""
        raise NotImplementedError

    def validates(self, epoch: int, steps: int) -> bool:
        return (epoch + 1) % self._options.eval_every == 0

    @property
    def yardstick(self) -> int | None:
        """The number of the sample that validates now, or None if all validation nodes do."""
        return None

    def validation_sample(self) -> Batch | None:
        """Return some of the validation nodes, if they stand in for all of them."""
        return None

    def end_epoch(self, steps: int, improved: bool | None) -> None:
        """Hear of the steps so far, and whether the epoch's score, if any, is the best yet."""

    def export_state(self) -> dict[str, Any]:
        """Return the plain values, the same on every rank, with which a resumed run goes on."""
        return {}

    def load_state(self, state: dict[str, Any] | None, steps: int) -> None:
        """Go on after so many steps. The state is None if other batches took them."""
