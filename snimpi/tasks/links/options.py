"""What --task link asks of the other settings, and the defaults that it gives them."""

from collections.abc import Mapping
from typing import Any

from snimpi.backends.base import PAIR_LOSSES
from snimpi.errors import InputError
from snimpi.options import flag
from snimpi.tasks.metric_names import RANKING

# These settings of a source also serve a partition, since edges are held out after it is loaded.
OF_A_PARTITION = ("task", "split_seed", "drop_unknown")
OF_LINKS = ("negatives", "valid_edges", "test_edges")
OF_NODES = ("class_weights", "inductive", "split", "split_index")
WORDS = {"metric": RANKING, "loss": PAIR_LOSSES, "class_weights": ("none",)}  # that links take
PRIOR = 2.2  # the weight decay, times the stored edges: more edges need less of it
# Adam moves all rows along the features' mean. Dot products square that move, and the ReLUs die.
DEFAULTS = {"hidden": 64, "layers": 2, "dropout": 0.0, "optimizer": "muon"}
LIGHTGCN_DEFAULTS = {"hidden": 64, "lr": 0.2, "lr_schedule": "cosine"}


def link_defaults(keywords: Mapping[str, Any]) -> dict[str, Any]:
    if keywords.get("model") != "lightgcn":
        # A model on features settles only if its rate falls. Learned rows need the full rate.
        return DEFAULTS | ({} if keywords.get("embedding") else {"lr_schedule": "cosine"})
    return LIGHTGCN_DEFAULTS | ({"lr": 0.01} if keywords.get("batches") == "neighbours" else {})


def check_link_settings(settings: dict[str, Any]) -> None:
    """Refuse the settings of links without --task link, and those of nodes with it."""
    link = settings["task"] == "link"
    for name in ("metric", "loss", *(OF_NODES if link else OF_LINKS)):
        value, words = settings[name], WORDS.get(name, ())
        given = flag(name) if value is True else f"{flag(name)} {value}"
        if link and value and value not in words:
            cure = f"Use {', '.join(words)}" if words else "Leave it out"
            raise InputError(f"{given} does not suit --task link.\n{cure}.")
        if not link and value and (name in OF_LINKS or (value in words and value != "roc_auc")):
            raise InputError(f"{given} serves link prediction.\nLeave it out, or give --task link.")
    if link and settings["batches"] == "auto" and (settings["batch_size"] or settings["fanout"]):
        raise InputError("--batches auto samples nothing for links.\nGive --batches neighbours.")
