"""The user's labels as classes."""

import logging
import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.source import Source, reading
from snimpi.graph.spelling import MISSING, as_integer, is_number, plain

log = logging.getLogger("snimpi")
NO_LABEL = MISSING | {"-1", "unlabeled", "unlabelled"}
# Read as none beside numbers, with a warning. PyTorch's losses skip -100.
LIKELY_NO_LABEL = ("unknown", "unk", "-100")
NUMBERS = "For numbers to predict, give --task regression."


def classes_of(
    source: Source, unlabelled: str | None
) -> tuple[NDArray[Any] | None, list[Any], NDArray[np.bool_]]:
    """Each node's class, each class's label, and which nodes have one."""
    if (labels := source.labels) is None:
        return None, [], np.zeros(source.nodes, bool)
    if labels.size == len(labels):
        labels = labels.ravel()
    if labels.dtype.kind in "OSU" and labels.ndim == 1:
        with reading(source.name):
            labels = np.char.decode(labels) if labels.dtype.kind == "S" else labels
        labels = np.array([label_text(label) for label in labels], object)
    labels = _cleared(labels, source, unlabelled)
    if labels.ndim == 2:
        return _label_rows(labels, source.name)
    if labels.dtype == object and source.labels_are_cells:
        labels = _numbers_if_all_are(labels, source.name)
    if labels.dtype == object:
        known = labels != ""
        _point_out_slips(set(labels), source.name, told=unlabelled is not None)
    else:
        known = _known_numbers(labels, source.name)
        labels = np.where(known, labels, 0).astype(np.int64)
    names = np.array(sorted(set(labels[known].tolist())), labels.dtype)
    if len(names) == 1:
        log.warning("%s: every label is %s; -1 stands for none.", source.name, names[0])
    elif len(names) == source.nodes > 5:
        log.warning("%s: every node has a class of its own. %s", source.name, NUMBERS)
    elif labels.dtype != object and _like_quantities(names, int(known.sum())):
        fact = f"{len(names):,} classes for {known.sum():,} labelled nodes"
        log.warning("%s: the labels make %s. %s", source.name, fact, NUMBERS)
    classes = np.full(source.nodes, -1, np.int32)
    classes[known] = np.searchsorted(names, labels[known])
    return classes if len(names) else None, names.tolist(), known


def _like_quantities(classes: NDArray[Any], labelled: int) -> bool:
    """Many classes, with few nodes each or with wide gaps between their numbers."""
    count = len(classes)
    return count > 20 and (labelled < 20 * count or classes[-1] - classes[0] > 2 * count)


def label_text(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return "" if label is None or label != label else str(label)


def _cleared(labels: NDArray[Any], source: Source, told: str | None) -> NDArray[Any]:
    """The labels without those that --unlabelled names or, by default, that can be no class."""
    values = set(labels.flat) if labels.dtype == object else np.unique(labels).tolist()
    spelt = {label: as_integer(str(label)).casefold() for label in values}
    if told is not None:
        wanted = {as_integer(word.strip()).casefold() for word in (told, *told.split(","))}
    elif labels.dtype != object or source.labels_are_cells:
        others = set(spelt.values()) - {*NO_LABEL, *LIKELY_NO_LABEL}
        wanted = set(LIKELY_NO_LABEL if others and all(map(is_number, others)) else ())
    else:
        return labels
    found = [label for label, word in spelt.items() if word in wanted]
    if told and not found:
        log.warning("%s: no label is %s, which --unlabelled names.", source.name, told)
    for label in found:
        if told is None:
            log.warning("%s: took the label %s for none, as by --unlabelled.", source.name, label)
        labels = np.where(labels == label, "" if labels.dtype == object else np.int8(-1), labels)
    return labels


def _numbers_if_all_are(labels: NDArray[Any], name: str) -> NDArray[Any]:
    """Among words, NA may be North America, so it stays a class."""
    numbers = {word: as_integer(word) for word in set(labels) if word.lower() not in NO_LABEL}
    if not all(is_number(word) and not re.match("0[0-9]", word) for word in numbers):
        return labels
    if odd := [w for w in numbers.values() if not re.fullmatch(r"-1|[0-9]{1,18}([.,]0+)?", w)]:
        raise InputError(
            f"{name} has the label {min(odd)}.\nLabels are classes: whole numbers from 0, or text. "
            f"Give another --label-column, or --unlabelled for a value that means none. {NUMBERS}"
        )
    values = {word: int(re.split("[.,]", number)[0]) for word, number in numbers.items()}
    return np.array([values.get(word, -1) for word in labels], np.int64)


def _point_out_slips(words: set[str], name: str, *, told: bool) -> None:
    spellings: dict[str, str] = {}
    for word in sorted(words - {""}):
        if word.lower() in {*NO_LABEL, *LIKELY_NO_LABEL} and not told:
            cure = f"If it means none, give --unlabelled={word!r}."
            log.warning("%s: the label %s is a class. %s", name, word, cure)
        first = spellings.setdefault(plain(unicodedata.normalize("NFKC", word)), word)
        if first != word:
            log.warning("%s: the labels %a and %a are different classes.", name, first, word)


def _known_numbers(labels: NDArray[Any], name: str) -> NDArray[np.bool_]:
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{name}: the labels are {labels.dtype}. Save whole numbers or text.")
    values = labels.astype(np.float64)
    known: NDArray[np.bool_] = ~np.isnan(values) & (values != -1)
    if (wrong := known & ((values < 0) | (values != np.floor(values)) | (values >= 2**63))).any():
        raise InputError(
            f"{name}: node {wrong.argmax()} has the label {labels[wrong.argmax()]}.\n"
            "Labels are classes: whole numbers from 0, or text, with -1 or NaN for none. "
            f"Name another value for none with `snimpi partition --unlabelled`. {NUMBERS}"
        )
    return known


def _label_rows(rows: NDArray[Any], name: str) -> tuple[NDArray[Any], list[Any], NDArray[np.bool_]]:
    known = np.asarray(((rows == 0) | (rows == 1)).all(axis=1))
    if (wrong := ~known & ~((rows != rows) | (rows == -1)).all(axis=1)).any():
        raise InputError(
            f"{name}: row {wrong.argmax()} of the labels holds values other than 0 and 1.\n"
            "Give each node one label, a row of 0s and 1s, or a whole row of -1 or NaN for none. "
            + NUMBERS
        )
    flags = (rows == 1).astype(np.uint8)
    if (flags.sum(axis=1)[known] == 1).all():
        log.warning("%s: the labels are one-hot rows, which train as a multi-label task.", name)
    return flags, list(range(rows.shape[1])), known
