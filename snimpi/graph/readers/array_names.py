"""Which of a source's named arrays plays which role, and which are left over."""

import logging
from collections.abc import Mapping
from typing import Any

from snimpi.errors import InputError
from snimpi.graph.source import SPLITS, report_unused
from snimpi.graph.spelling import plain, words_of
from snimpi.graph.targets import split_named

log = logging.getLogger("snimpi")
# Of these, the first that is there counts.
USUAL = {
    "edges": ("edge_index", "edges"),
    "adjacency": ("adj",),
    "weights": ("edge_weight",),
    "count": ("num_nodes",),
    "features": ("x", "node_features", "attr_matrix"),
    "labels": ("y", "node_labels", "labels"),
    "train": ("train_mask", "train_masks"),
    "valid": ("val_mask", "valid_mask", "val_masks"),
    "test": ("test_mask", "test_masks"),
}
_FEATURES = ("x", "feature", "features", "feat", "feats", "fea", "attr", "attrs", "attributes")
_LABELS = ("y", "label", "labels", "gnd")
# Failing those, one of these counts, in any letter case and with or without `node_` before it.
OTHER = {
    "edges": ("edgeindex", "edgelist"),
    "adjacency": ("a", "adj", "adjacency", "adjmatrix", "adjacencymatrix", "network"),
    "features": _FEATURES,
    "labels": _LABELS,
}
# An array with one of these words in its name is never passed over while its role is vacant.
HINTS = {
    "features": {*_FEATURES, "attribute", "attrb", "emb", "embedding", "embeddings"},
    "labels": {*_LABELS, "class", "classes", "target", "targets", "category"},
    "split": {"train", "training", "val", "valid", "validation", "test", "split", "splits"},
}
NOT_PER_NODE = {"edge", "edges", "name", "names", "num", "to"}
CURES = {
    "features": "Name it `x`, or give --features",
    "labels": "Name it `y`",
    "split": "Save `train_mask`, `val_mask` and `test_mask`, or give --split",
}


def may_play(key: str, role: str) -> bool:
    if key in USUAL[role]:
        return True
    if role in SPLITS:
        return split_named(key) == role
    return plain(key).removeprefix("node") in OTHER.get(role, ())


class Arrays:
    """Remembers which were read."""

    def __init__(self, held: Mapping[str, Any], name: object) -> None:
        self.held, self.name, self.used = dict(held), str(name), set[str]()

    def __contains__(self, key: str) -> bool:
        return key in self.held

    def __getitem__(self, key: str) -> Any:
        if key not in self.held:
            others = ", ".join(self.held) or "no arrays"
            raise InputError(f"{self.name} has no `{key}`, only {others}. Add it.")
        self.used.add(key)
        return self.held[key]

    def find(self, role: str) -> str | None:
        if usual := [key for key in USUAL[role] if key in self.held]:
            return usual[0]
        keys = [key for key, each in self.held.items() if may_play(key, role) and each.shape]
        if len(keys) > 1:
            raise InputError(
                f"{self.name}: both `{keys[0]}` and `{keys[1]}` could be the {role}.\n"
                f"Name one `{USUAL[role][0]}`."
            )
        return keys[0] if keys else None

    def take(self, role: str) -> Any:
        key = self.find(role)
        if key and key not in USUAL[role]:
            log.info("%s: read `%s` as `%s`.", self.name, key, USUAL[role][0])
        return key and self[key]

    def account(self, *vacant: str, nodes: int = 0) -> None:
        """Name the arrays that were not read, and refuse those that suit a `vacant` role."""
        unused = [key for key in self.held if key not in self.used]
        for key in unused:
            words, shape = set(words_of(key)), self.held[key].shape
            for role in vacant if shape and not words & NOT_PER_NODE else ():
                if words & HINTS[role] and (
                    role == "split" or nodes in shape or "indices" in words
                ):
                    raise InputError(
                        f"{self.name}: `{key}` looks like the {role}, but would go unread.\n"
                        f"{CURES[role]}; or rename it if it is something else."
                    )
        report_unused(self.name, [f"`{key}`" for key in unused])
