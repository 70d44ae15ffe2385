"""Brings what an earlier release stored up to date as it is loaded. No file is changed.

Two releases printed the version 0.1.0. The first wrote no `stages`, and sent every halo row.
"""

from contextlib import suppress
from dataclasses import fields
from typing import Any

from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.graph.settings import NOT_FOR_READING, PartitionOptions

Record = dict[str, Any]

EARLIER_READING = {"split_by": "order", "class_names": False}
# What each setting was in effect before it existed. List every new setting here whose default
# would change a run that was stored without it.
SETTINGS_BEFORE_THEY_EXISTED = {
    **EARLIER_READING,
    "lr_schedule": "constant",
    "lr_warmup": 0,
    "lr_period": None,
    "precision": "float32",
    "class_weights": "none",
    "exact_validation": True,
    "batches": "whole",
    "optimizer": "adam",
    "cache": 0.0,
    "layout": "rows",
    "relay": False,
    "gradient_rank": "off",
    "embedding": 0,
}
# The policies of 0.1.0 that used no predictor. Importing them to ask would load MPI for a report.
WITHOUT_PREDICTOR = (
    "exact",
    "local",
    "stale",
    "pipelined",
    "sampled",
    "quantized",
    "corrected",
    "auto",
)
NO_PREDICTOR = {"predictor": "auto", "dpu_address": None, "predictor_timeout": 30.0}


def migrate_record(record: Record) -> Record:
    """Return run.json or summary.json as this release writes it."""
    stages = record.get("stages") or [{"first_epoch": 0, "config": record["config"]}]
    metric = record["metric"]
    record = record | {
        "config": _config(record["config"], metric),
        "stages": [stage | {"config": _config(stage["config"], metric)} for stage in stages],
    }
    if "predictor" in record:  # a summary
        ratio = record["predictor"].get("chosen_ratio")
        record.setdefault("halo_chosen", {"chosen_ratio": ratio} if ratio else {})
    return migrate_counts(record)


def migrate_trained(record: Record) -> Record:
    """Return run.json with all that `predict` needs of the training graph.

    `weighted` stays None if neither the settings nor the partition, if it is still there, tell.
    """
    graph, config = dict(record["graph"]), record["stages"][0]["config"]
    if graph.get("reading") is None:  # also if this release trained on an older partition
        names = [each.name for each in fields(PartitionOptions) if each.name not in NOT_FOR_READING]
        graph["reading"] = {name: config[name] for name in names if config.get(name) is not None}
    if isinstance(graph["reading"], dict):  # the caller reports any other as damage
        earlier = {name: then for name, then in EARLIER_READING.items() if config[name] == then}
        graph["reading"] = earlier | graph["reading"]
    if "weighted" not in graph:
        graph["weighted"] = True if config.get("weight_column") else config.get("weighted")
        with suppress(InputError):
            manifest = read_manifest(config["graph"])
            if graph["fingerprint"] in [each["fingerprint"] for each in manifest.stored_splits]:
                graph["weighted"] = manifest.weighted
    unknown: Any = None if config["normalize"] == "standard" else []  # in the first release
    features = {"names": [], "mean": unknown, "scale": unknown}
    return {"features": features} | record | {"graph": graph}


def migrate_counts(record: Record) -> Record:
    """Return a summary, an epoch's metrics or a checkpoint's progress with all its byte counts."""
    counts = record.get("bytes")
    if not isinstance(counts, dict) or "halo_if_exact" not in counts:
        return record
    return record | {"bytes": {"halo_under_exact": counts["halo_if_exact"]} | counts}


def migrate_checkpoint(notes: Record, task: str) -> Record:
    """Return a checkpoint's notes as this release writes them, for a graph with this `task`."""
    if "release" in notes:
        return notes
    default_metric = {"classes": "accuracy", "labels": "micro_f1", "regression": "r2"}.get(task)
    return notes | {
        "model": notes["model"] | {"metric": notes["model"]["metric"] or default_metric},
        "progress": migrate_counts(notes["progress"]) | _one_step_each(notes["epochs"]),
        # The first release's policies kept rows that no training node uses, so they begin anew.
        "layout": notes["layout"] if notes.get("compact") else None,
    }


def _one_step_each(epochs: int) -> Record:
    steps = {"steps": epochs, "whole_steps": epochs, "halo_begun": True, "setup_seconds": 0.0}
    return steps | {"best_yardstick": None, "batches": {}}


def migrate_file_name(name: str) -> str:
    """Return the name that a file which a killed job left half written was going to have."""
    return name.replace("checkpoints/partial/", "checkpoints/epoch-000000/").removesuffix(
        ".partial"
    )


def _config(config: Record, metric: str) -> Record:
    """0.1.0 left a default metric unnamed, and accepted a predictor that no policy used."""
    config = SETTINGS_BEFORE_THEY_EXISTED | config | {"metric": metric}
    unused = all(config.get(name) in WITHOUT_PREDICTOR for name in ("halo", "halo_backward"))
    return config | NO_PREDICTOR if unused else config
