"""What a run says of its own outcome: that it learnt nothing and why, or what would do better."""

import logging
from collections.abc import Sequence

from snimpi.halo.policies import REFERENCE
from snimpi.models.features import listing
from snimpi.runs.record import Record
from snimpi.tasks.base import NodeTask, Task
from snimpi.tasks.metric_names import format_score
from snimpi.training.batches.auto import paying_stages
from snimpi.training.options import TrainOptions
from snimpi.training.trainer import Trainer

FEWEST_EPOCHS = 30
LOWEST_RATE, HIGHEST_RATE = 1e-4, 0.1
FITTED = 0.5  # a training loss under this share of the constant answer's
NOTABLE_GAIN = 0.002  # of the score, between the last validation and the best one before it

log = logging.getLogger("snimpi")


def judged_warnings(
    summary: Record, task: Task, options: TrainOptions, unscaled: Sequence[str], *, shown: bool
) -> list[str]:
    """Return the summary's warnings, which so far are about the halo. Every rank calls this.

    `unscaled` names the badly scaled features that the model was given as they are. The halo is
    not blamed for a failure that has a known cause elsewhere.
    """
    about_halo: list[str] = summary["warnings"]
    split = "test" if summary["test_score"] is not None else "valid"
    score = summary[f"{split}_score"]
    if score is None or summary["status"] != "finished":
        return about_halo
    constant = task.constant_score(split)
    if constant is None or task.beats(score, constant, split):
        return about_halo
    if cause := _known_cause(summary, task, options, unscaled):
        about_halo = []
    elif about_halo:
        cause = f"--halo {options.halo} may be the cause: compare with --halo {REFERENCE}."
    else:
        cause = _guessed_cause(summary, task, options)
    figures = " against ".join(format_score(task.metric, each) for each in (score, constant))
    warning = (
        f"This run is no better than {task.constant_answer}, beyond chance: "
        f"{split} {task.metric} {figures}. {cause}"
    )
    if shown:
        log.warning("warning: %s", warning, extra={"in_summary": True})
    return [warning, *about_halo]


def _known_cause(
    summary: Record, task: Task, options: TrainOptions, unscaled: Sequence[str]
) -> str | None:
    if isinstance(task, NodeTask) and task.constant_loss == 0:
        return "All training nodes have the same labels, so there is nothing to learn."
    if unscaled:
        return f"The likely cause is the scale of {listing(unscaled)}. Use --normalize auto."
    usual = options.defaults_for(vars(options)).get("lr", 0.01)
    if options.lr is not None and not LOWEST_RATE <= options.lr <= max(usual, HIGHEST_RATE):
        return f"The likely cause is --lr {options.lr:g}. Try {usual}."
    if summary["epochs"] < FEWEST_EPOCHS:
        return f"The likely cause is that it ended after {summary['epochs']} epoch(s). Train on."
    return None


def _guessed_cause(summary: Record, task: Task, options: TrainOptions) -> str:
    if not isinstance(task, NodeTask):
        other = "" if options.model == "lightgcn" else " Try --model lightgcn, or --embedding 64."
        return f"The edges may be too few to say more than how popular a node is.{other}"
    if task.has_rare_classes and options.class_weights == "none":
        return "The likely cause is that some classes are rare. Try --class-weights balanced."
    loss = summary["final_train_loss"]
    if loss is not None and loss < FITTED * task.constant_loss:
        return (
            "The model fits the training nodes and no others. They may be too few, or the features "
            "may say little about the labels: check that both belong to the right nodes."
        )
    other = "" if options.model == "sage" else " If neighbours tend to differ, try --model sage."
    return f"The features and edges seem to say little about the labels.{other}"


def advice(options: TrainOptions, trainer: Trainer, epochs: int, status: str) -> list[str]:
    """Return notes on why a run ended, or on what would have served it better."""
    if trainer.batches.finished:
        return [
            f"--batches auto ended the run after {epochs} epochs, as the score had stopped rising."
        ]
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
