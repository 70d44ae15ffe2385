"""Which of a source's named arrays plays which role, and which are left over."""

import logging
from collections.abc import Mapping
from typing import Any

from scipy.sparse import issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import StoredArray
from snimpi.graph.source import SPLITS, report_unused
from snimpi.graph.spelling import plain, words_of
from snimpi.graph.targets import split_named

log = logging.getLogger("snimpi")
# Of these, the first that is there counts.
USUAL = {
    "edges": ("edge_index", "edges"),
    "adjacency": ("adj",),
    "weights": ("edge_weight",),
    "edge_attr": ("edge_attr", "edge_feat", "edge_features"),
    "edge_type": ("edge_type",),
    "node_type": ("node_type",),
    "class_names": ("class_names",),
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
    """A source's arrays by name, with a record of which were read."""

    def __init__(self, held: Mapping[str, Any], name: object) -> None:
        self.held, self.name, self.used = dict(held), str(name), set[str]()
        self.unfit: dict[str, str] = {}  # why an array was not read

    def __contains__(self, key: str) -> bool:
        return key in self.held

    def __getitem__(self, key: str) -> Any:
        if key not in self.held:
            raise self.lacks(key)
        self.used.add(key)
        return self.held[key]

    def lacks(self, key: str) -> InputError:
        others = ", ".join(self.held) or "no arrays"
        return InputError(f"{self.name} has no `{key}`, only {others}. Add it.")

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

    def take_fitting(self, role: str, rows: int, *, numbers: bool = False) -> Any:
        """Take an optional array if it has a value, or a row of `numbers`, for each of `rows`."""
        if not (key := self.find(role)):
            return None
        array = self.held[key]
        shapes = [(rows,), (rows, max(array.shape[-1], 1) if numbers and array.shape else 1)]
        pickled = array.dtype.hasobject and isinstance(array, StoredArray)
        readable = array.dtype.kind in ("biuf" if numbers else "biufOSU") and not pickled
        if tuple(array.shape) in shapes and readable and not issparse(array):
            return self.take(role)
        wanted = "dense rows of numbers" if numbers else "numbers or words"
        cause = "pickled, and loading it could run code" if pickled else f"not {rows:,} {wanted}"
        self.unfit[key] = f" (it is {cause})"
        return None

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
        report_unused(self.name, [f"`{key}`{self.unfit.get(key, '')}" for key in unused])
