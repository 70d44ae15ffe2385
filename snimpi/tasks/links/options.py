"""What --task link asks of the other settings, and the defaults that it gives them."""

from collections.abc import Mapping
from typing import Any

from snimpi.backends.base import PAIR_LOSSES
from snimpi.errors import InputError
from snimpi.options import flag
from snimpi.tasks.metric_names import CLASSIFICATION, RANKING

# These settings of a source also serve a partition, since edges are held out after it is loaded.
OF_A_PARTITION = ("task", "split_seed", "drop_unknown")
PRIOR = 0.6  # the weight decay, times the stored edges: more edges need less of it
DEFAULTS = {"hidden": 64, "layers": 2, "dropout": 0.0}
LIGHTGCN_DEFAULTS = {"hidden": 64, "epochs": 100, "lr": 0.1, "lr_schedule": "cosine"}


def link_defaults(keywords: Mapping[str, Any]) -> dict[str, Any]:
    if keywords.get("model") != "lightgcn":
        return DEFAULTS
    return LIGHTGCN_DEFAULTS | ({"lr": 0.01} if keywords.get("batches") == "neighbours" else {})


def check_link_settings(settings: dict[str, Any]) -> None:
    """Refuse the settings of links without --task link, and those of nodes with it."""
    metric, loss, link = settings["metric"], settings["loss"], settings["task"] == "link"
    if link:
        misfits = {name: settings[name] for name in ("inductive", "split", "split_index")}
        misfits["class_weights"] = settings["class_weights"] != "none"
        misfits |= {"metric": metric and metric not in RANKING}
        misfits |= {"loss": loss and loss not in PAIR_LOSSES}
        misfits |= {
            n: settings[n] and settings["batches"] == "auto" for n in ("batch_size", "fanout")
        }
    else:
        misfits = {name: settings[name] for name in ("negatives", "valid_edges", "test_edges")}
        misfits |= {"metric": metric in RANKING and metric not in CLASSIFICATION}
        misfits |= {"loss": loss in PAIR_LOSSES}
    sampled = "Give --batches neighbours, since auto takes whole-graph steps for links"
    cures = {"metric": f"Use {', '.join(RANKING)}", "loss": f"Use {', '.join(PAIR_LOSSES)}"}
    cures |= {"batch_size": sampled, "fanout": sampled}
    for name in filter(misfits.get, misfits):
        given = flag(name) if settings[name] is True else f"{flag(name)} {settings[name]}"
        if link:
            raise InputError(
                f"{given} does not suit --task link.\n{cures.get(name, 'Leave it out')}."
            )
        raise InputError(f"{given} serves link prediction.\nLeave it out, or give --task link.")
