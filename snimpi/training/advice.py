"""Notes for a run that more epochs, or other steps, would have served better."""

from snimpi.tasks.metric_names import format_score
from snimpi.training.batches.auto import paying_stages
from snimpi.training.options import TrainOptions
from snimpi.training.trainer import Trainer

NOTABLE_GAIN = 0.002  # of the score, between the last validation and the best one before it


def advice(options: TrainOptions, trainer: Trainer, epochs: int, status: str) -> list[str]:
    if options.batches != "whole" or status != "finished":
        return []
    notes, best, metric = [], trainer.best, trainer.task.metric
    before, after = best.previous, best.score if best.epoch == epochs - 1 else None
    if (
        before is not None
        and after is not None
        and abs(after - before) > NOTABLE_GAIN * abs(before)
    ):
        notes.append(
            f"The run was still improving at its last validation, from "
            f"{format_score(metric, before)} to {format_score(metric, after)}. Raise --epochs."
        )
    if stages := paying_stages(options, trainer.whole.manifest):
        notes.append(
            f"On this graph about {stages[0].saving:,.0f} sampled steps cost as much as one epoch: "
            "--batches auto is likely to reach this score much sooner."
        )
    return notes
