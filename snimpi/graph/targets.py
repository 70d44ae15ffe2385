"""What is learnt and scored: the user's labels as classes, and the split as masks."""

import json
import logging
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.arrays import check_indices, open_npz
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Source, reading

log = logging.getLogger("snimpi")
SPLIT_WORDS = {
    "train": ("train", "training", "tr"),
    "valid": ("valid", "val", "validation", "va", "dev"),
    "test": ("test", "testing", "te"),
}


@dataclass(frozen=True)
class Targets:
    labels: NDArray[Any] | None
    label_names: list[Any]
    unlabelled: int
    masks: dict[str, NDArray[np.bool_]]


def targets_of(source: Source, options: PartitionOptions) -> Targets:
    labels, names, known = _classes(source)
    if options.split:
        masks = _masks(_read_split(Path(options.split), source), source.nodes, options.split)
    elif source.split:
        masks = _masks(source.split, source.nodes, source.name)
    else:
        masks = _masks(_drawn_split(known, options.split_seed), source.nodes, source.name)
    masks = {name: mask & known for name, mask in masks.items()}
    return Targets(labels, names, source.nodes - int(known.sum()), masks)


def _classes(source: Source) -> tuple[NDArray[Any] | None, list[Any], NDArray[np.bool_]]:
    """Each node's class, each class's label, and which nodes have one."""
    if (labels := source.labels) is None:
        return None, [], np.zeros(source.nodes, bool)
    if labels.ndim not in (1, 2) or len(labels) != source.nodes or not labels.size:
        raise InputError(
            f"{source.name}: the labels have shape {labels.shape}, but there are "
            f"{source.nodes:,} nodes.\nGive each node one label, or one row of 0s and 1s."
        )
    if labels.size > len(labels):
        return _label_rows(labels, source.name)
    labels = labels.ravel()
    if labels.dtype.kind in "OSU":
        with reading(source.name):
            labels = np.char.decode(labels) if labels.dtype.kind == "S" else labels
        labels = np.array([_label_text(label) for label in labels], object)
        known = labels != ""
    else:
        known = _known_numbers(labels, source.name)
        labels = np.where(known, labels, 0).astype(np.int64)
    names = np.array(sorted(set(labels[known].tolist())), labels.dtype)
    if len(names) == 1:
        log.warning("%s: every label is %s; -1 stands for none.", source.name, names[0])
    classes = np.full(source.nodes, -1, np.int32)
    classes[known] = np.searchsorted(names, labels[known])
    return classes if len(names) else None, names.tolist(), known


def _label_text(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return "" if label is None or label != label else str(label)


def _known_numbers(labels: NDArray[Any], name: str) -> NDArray[np.bool_]:
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{name}: the labels are {labels.dtype}. Save whole numbers or text.")
    values = labels.astype(np.float64)
    known: NDArray[np.bool_] = ~np.isnan(values) & (values != -1)
    if (wrong := known & ((values < 0) | (values != np.floor(values)) | (values >= 2**63))).any():
        raise InputError(
            f"{name}: node {wrong.argmax()} has the label {labels[wrong.argmax()]}.\n"
            "Labels are classes: whole numbers from 0, or text, with -1 or NaN for none."
        )
    return known


def _label_rows(rows: NDArray[Any], name: str) -> tuple[NDArray[Any], list[Any], NDArray[np.bool_]]:
    known = np.asarray(((rows == 0) | (rows == 1)).all(axis=1))
    if (wrong := ~known & ~((rows != rows) | (rows == -1)).all(axis=1)).any():
        raise InputError(
            f"{name}: row {wrong.argmax()} of the labels holds values other than 0 and 1.\n"
            "Give each node one label, a row of 0s and 1s, or a whole row of -1 or NaN for none."
        )
    flags = (rows == 1).astype(np.uint8)
    if (flags.sum(axis=1)[known] == 1).all():
        log.warning("%s: the labels are one-hot rows, which train as a multi-label task.", name)
    return flags, list(range(rows.shape[1])), known


def _drawn_split(known: NDArray[np.bool_], seed: int) -> dict[str, NDArray[Any]]:
    nodes = np.random.default_rng(seed).permutation(np.flatnonzero(known))
    if len(nodes):
        log.info("No split was given: drew 60/20/20 of the labelled nodes with seed %d.", seed)
    train = len(nodes) * 3 // 5
    return dict(zip(SPLITS, np.split(nodes, [train, train + len(nodes) // 5]), strict=True))


def _masks(split: dict[str, NDArray[Any]], nodes: int, name: str) -> dict[str, NDArray[np.bool_]]:
    masks = {key: np.zeros(nodes, bool) for key in SPLITS}
    for key, members in split.items():
        if members.dtype != bool:
            check_indices(members, nodes, f"{name}: a node of the {key} set")
            masks[key][members.astype(np.int64)] = True
        elif members.shape == (nodes,):
            masks[key] = members
        else:
            raise InputError(
                f"{name}: the {key} mask has shape {members.shape}, but there are {nodes:,} "
                "nodes.\nGive it one value per node."
            )
    for first, second in combinations(SPLITS, 2):
        if shared := np.count_nonzero(masks[first] & masks[second]):
            log.warning("%s: %d nodes are in both the %s and %s sets.", name, shared, first, second)
    return masks


def read_id_lists(path: Path) -> dict[str, NDArray[Any]]:
    """The train, valid and test sets of an .npz or JSON file."""
    stored: Any
    with reading(path):
        is_json = path.suffix.lower() == ".json"
        stored = json.loads(path.read_bytes()) if is_json else open_npz(path)
        found = {key.lower(): stored[key] for key in stored} if isinstance(stored, dict) else {}
        lists = {
            name: np.asarray(found[key]) if is_json else found[key].load()
            for name, words in SPLIT_WORDS.items()
            for key in (word + end for word in words for end in ("", "_mask", "_idx"))
            if key in found
        }
    if "train" not in lists or len(lists) < min(len(found), len(SPLITS)):
        raise InputError(
            f"{path} holds {', '.join(found) or 'no named lists'}.\n"
            "A split holds node ids under `train`, `valid` and `test`."
        )
    return lists


def _read_split(path: Path, source: Source) -> dict[str, NDArray[Any]]:
    split = read_id_lists(path)
    for key, ids in split.items():
        if sum(size > 1 for size in ids.shape) > 1:
            raise InputError(f"{path}: `{key}` has shape {ids.shape}. Save one flat list of ids.")
        ids = ids.ravel()
        if ids.dtype == bool or (len(ids) == source.nodes > 2 and np.isin(ids, (0, 1)).all()):
            split[key] = ids.astype(bool)
        elif source.node_names is not None:
            split[key] = _indices_of(ids, source.node_names, f"{path}: `{key}`")
    return split


def _indices_of(ids: NDArray[Any], names: NDArray[Any], what: str) -> NDArray[np.intp]:
    if not {ids.dtype.kind, names.dtype.kind} <= set("iu"):
        ids, names = ids.astype(str).astype(object), names.astype(str, copy=False).astype(object)
    order = np.argsort(names)
    indices: NDArray[np.intp] = order[
        np.searchsorted(names, ids, sorter=order).clip(max=len(names) - 1)
    ]
    if (wrong := names[indices] != ids).any():
        raise InputError(f"{what} names {ids[wrong][0]}, which is no node's id. Correct it.")
    return indices
