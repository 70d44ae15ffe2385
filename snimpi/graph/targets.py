"""What is learnt and scored: the user's labels as classes or numbers, and the splits as masks."""

import json
import logging
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.arrays import check_indices, check_rows, open_npz
from snimpi.graph.default_split import drawn_split
from snimpi.graph.labels import classes_of
from snimpi.graph.quantities import quantities_of
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Source, Split, reading, report_unused
from snimpi.graph.spelling import as_array, find_names, words_of

log = logging.getLogger("snimpi")
SPLIT_WORDS = {
    "train": ("train", "training", "tr"),
    "valid": ("valid", "val", "validation", "va", "dev"),
    "test": ("test", "testing", "te"),
}
FILLERS = {"mask", "masks", "idx", "index", "indices", "id", "ids", "node", "nodes", "set", "is"}


@dataclass(frozen=True)
class Targets:
    labels: NDArray[Any] | None
    label_names: list[Any]
    known: NDArray[np.bool_]
    splits: NDArray[np.uint8]  # a column for each, `packed`


def targets_of(source: Source, options: PartitionOptions, earlier: NDArray[Any] | None) -> Targets:
    """`earlier` holds each node's `packed` split in an older graph, or -1 if it had no label."""
    if (given := source.labels) is not None:
        check_rows(
            f"{source.name}: the labels have", given, source.nodes, "nodes", flat=not given.size
        )
    if options.regression:
        labels, names, known = quantities_of(source, options.unlabelled)
    else:
        labels, names, known = classes_of(source, options)
    given = source.labels = None  # which may be the largest array that a rank holds
    name, splits = source.name, source.splits
    if options.split:
        report_unused(name, ["its own split, which --split replaces"] if splits else [])
        name, splits = options.split, [read_split(options.split, source.nodes, source.node_names)]
    elif not splits and options.split_index is not None:
        raise InputError(f"{name} holds no split for --split-index. Use --split-seed to draw one.")
    if not splits:
        drawn = packed(drawn_split(known, source.node_names, options))
        splits = [unpacked(drawn if earlier is None else np.where(earlier < 0, drawn, earlier))]
    check_split_index(name, len(splits), options.split_index or 0)
    columns = [packed(masks_of(split, known, name)) for split in splits]
    return Targets(labels, names, known, np.stack(columns, axis=1))


def check_split_index(name: object, splits: int, index: int) -> None:
    if index not in range(splits):
        raise InputError(
            f"{name} holds {splits} split{'s' * (splits > 1)}, so --split-index is at most "
            f"{splits - 1}, not {index}."
        )


def packed(masks: Split) -> NDArray[np.uint8]:
    """Return a byte for each node, with a bit for each set, since the sets may overlap."""
    return np.packbits([masks[key] for key in SPLITS], axis=0, bitorder="little").ravel()


def unpacked(bits: NDArray[np.uint8]) -> dict[str, Any]:
    return {key: bits & (1 << at) != 0 for at, key in enumerate(SPLITS)}


def masks_of(split: Split, known: NDArray[np.bool_], name: str) -> Split:
    """Return the split as masks that hold labelled nodes only."""
    nodes = len(known)
    masks = {key: np.zeros(nodes, bool) for key in SPLITS}
    for key, listed in split.items():
        if listed.dtype != bool:
            check_indices(listed, nodes, f"{name}: a node of the {key} set")
            masks[key][listed.astype(np.int64)] = True
        else:
            check_rows(f"{name}: the {key} mask has", listed, nodes, "nodes", flat=True)
            masks[key] = listed.ravel()
    for first, second in combinations(SPLITS, 2):
        if shared := np.count_nonzero(masks[first] & masks[second]):
            log.warning("%s: %d nodes are in both the %s and %s sets.", name, shared, first, second)
    return {key: mask & known for key, mask in masks.items()}


def split_named(name: str) -> str | None:
    """Return which set a name such as `val_mask` or `idx_train` stands for."""
    words = " ".join(word for word in words_of(name) if word not in FILLERS)
    return next((key for key, spellings in SPLIT_WORDS.items() if words in spellings), None)


def read_id_lists(path: Path) -> Split:
    """Return the train, valid and test sets of an .npz or JSON file."""
    stored: Any
    with reading(path):
        is_json = path.suffix.lower() == ".json"
        stored = json.loads(path.read_bytes()) if is_json else open_npz(path)
        found = list(stored) if isinstance(stored, dict) else []
        keys = {role: key for key in sorted(found, key=_rank) if (role := split_named(key))}
        lists = {
            role: as_array(stored[key]) if is_json else stored[key].load()
            for role, key in keys.items()
        }
    if "train" not in lists or len(lists) < min(len(found), len(SPLITS)):
        raise InputError(
            f"{path} holds {', '.join(found) or 'no named lists'}.\n"
            "A split holds node ids under `train`, `valid` and `test`."
        )
    report_unused(path, [f"`{key}`" for key in found if key not in keys.values()])
    return lists


def _rank(key: str) -> int:
    """Return a name's precedence among several names for one set. The highest wins."""
    endings = ("", "_mask", "_idx")
    names = [word + end for words in SPLIT_WORDS.values() for word in words for end in endings]
    return names.index(key.lower()) if key.lower() in names else -1


def members(listed: NDArray[Any], nodes: int, what: str) -> NDArray[Any]:
    """Return a set of nodes as a flat mask, or else as flat ids."""
    if sum(size > 1 for size in listed.shape) > 1:
        raise InputError(f"{what} has shape {listed.shape}. Save one flat list of ids.")
    ids = listed.ravel()
    return ids.astype(bool) if len(ids) == nodes > 2 and np.isin(ids, (0, 1)).all() else ids


def read_split(path: str, nodes: int, names: NDArray[Any] | None) -> Split:
    """Return the sets of a --split file, whose ids are `names` if the source has its own."""
    split = read_id_lists(Path(path))
    for key, listed in split.items():
        split[key] = ids = members(listed, nodes, what := f"{path}: `{key}`")
        if ids.dtype != bool and names is not None:
            split[key] = _indices_of(ids, names, what)
    return split


def _indices_of(ids: NDArray[Any], names: NDArray[Any], what: str) -> NDArray[Any]:
    if names.dtype.kind == "i" and np.can_cast(ids.dtype, names.dtype):  # such names rise
        indices = np.searchsorted(names, ids).clip(max=len(names) - 1)
        indices[names[indices] != ids] = -1
    else:
        indices = find_names(ids, names)
    if (wrong := indices < 0).any():
        raise InputError(f"{what} names {ids[wrong][0]}, which is no node's id. Correct it.")
    return indices
