"""The user's labels as classes."""

import logging
import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source, reading, report_unused
from snimpi.graph.spelling import MISSING, as_integer, is_number, plain

log = logging.getLogger("snimpi")
NO_LABEL = MISSING | {"-1", "unlabeled", "unlabelled"}
# Read as none beside numbers, with a warning. PyTorch's losses skip -100.
LIKELY_NO_LABEL = ("unknown", "unk", "-100")
NUMBERS = "For numbers to predict, give --task regression."


def classes_of(
    source: Source, options: PartitionOptions
) -> tuple[NDArray[Any] | None, list[Any], NDArray[np.bool_]]:
    """Return each node's class, each class's label, and which nodes have a label."""
    if (labels := source.labels) is None:
        return None, [], np.zeros(source.nodes, bool)
    if labels.size == len(labels):
        labels = labels.ravel()
    if labels.dtype.kind in "OSU" and labels.ndim == 1:
        with reading(source.name):
            labels = np.char.decode(labels) if labels.dtype.kind == "S" else labels
        labels = np.array([label_text(label) for label in labels], object)
    known = ~_named_as_none(labels, source, options.unlabelled)
    if labels.ndim == 2:
        return _label_rows(np.where(known, labels, np.int8(-1)), source.name)
    if labels.dtype == object and source.labels_are_cells:
        labels, known = _numbers_if_all_are(labels, known, source.name)
    if labels.dtype == object:
        known &= labels != ""
        _point_out_slips(set(labels[known]), source.name, told=options.unlabelled is not None)
    else:
        known = _known_numbers(labels, known, source, options.negative_classes)
    found = labels[known] if labels.dtype == object else labels[known].astype(np.int64, copy=False)
    names = np.array(sorted(set(found)), object) if found.dtype == object else np.unique(found)
    if len(names) == 1:
        log.warning("%s: every label is %s.", source.name, names[0])
    elif len(names) == source.nodes > 5 or _like_quantities(names, int(known.sum())):
        fact = f"{len(names):,} classes for {known.sum():,} labelled nodes"
        log.warning("%s: the labels make %s. %s", source.name, fact, NUMBERS)
    found = np.searchsorted(names, found)
    classes = np.full(source.nodes, -1, np.int32)
    classes[known] = found
    return classes if len(names) else None, _named(names.tolist(), source), known


def _named(labels: list[Any], source: Source) -> list[Any]:
    """Return the source's names for numbered classes, if it has a different one for each."""
    names = dict(enumerate(source.class_names or ()))
    if len({names.get(label) for label in labels} - {None, ""}) == len(labels):
        return [names[label] for label in labels]
    report_unused(source.name, ["`class_names` (not a name for each label)"] * bool(names))
    return labels


def _like_quantities(classes: NDArray[Any], labelled: int) -> bool:
    """Whether there are many classes, with few nodes each or wide gaps between their numbers."""
    count = 0 if classes.dtype == object else len(classes)
    return count > 20 and (labelled < 20 * count or classes[-1] - classes[0] > 2 * count)


def label_text(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return "" if label is None or label != label else str(label)


def _named_as_none(labels: NDArray[Any], source: Source, told: str | None) -> NDArray[np.bool_]:
    """Flag the labels that --unlabelled names or, without it, that can be no class."""
    values = set(labels.flat) if labels.dtype == object else np.unique(labels).tolist()
    spelt = {label: as_integer(str(label)).casefold() for label in values}
    if told is not None:
        wanted = {as_integer(word.strip()).casefold() for word in (told, *told.split(","))}
    elif labels.dtype != object or source.labels_are_cells:
        others = set(spelt.values()) - {*NO_LABEL, *LIKELY_NO_LABEL}
        wanted = set(LIKELY_NO_LABEL if others and all(map(is_number, others)) else ())
    else:
        wanted = set()
    found = [label for label, word in spelt.items() if word in wanted]
    if told and not found:
        log.warning("%s: no label is %s, which --unlabelled names.", source.name, told)
    none = np.zeros(labels.shape, bool)
    for label in found:
        if told is None:
            log.warning("%s: took the label %s for none, as by --unlabelled.", source.name, label)
        none |= labels == label
    return none


def _numbers_if_all_are(
    labels: NDArray[Any], known: NDArray[np.bool_], name: str
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Convert a table's labels if all are numbers. Among words, NA may be North America."""
    words = {word for word in set(labels[known]) if word.lower() not in NO_LABEL - {"-1"}}
    numbers = {word: as_integer(word.replace("−", "-").removeprefix("+")) for word in words}
    if not all(is_number(word) and not re.match("0[0-9]", word) for word in numbers):
        return labels, known
    if odd := [w for w in numbers.values() if not re.fullmatch(r"-?[0-9]{1,18}([.,]0+)?", w)]:
        raise InputError(
            f"{name} has the label {min(odd)}.\nLabels are classes: whole numbers or text. "
            f"Give another --label-column, or --unlabelled for a value that means none. {NUMBERS}"
        )
    values = {word: int(re.split("[.,]", number)[0]) for word, number in numbers.items()}
    known = np.array([word in values for word in labels])
    return np.array([values.get(word, 0) for word in labels], np.int64), known


def _point_out_slips(words: set[str], name: str, *, told: bool) -> None:
    spellings: dict[str, str] = {}
    odd = sorted(w for w in words if w.lower() not in NO_LABEL and not is_number(w))
    if 0 < len(odd) < sum(map(is_number, words)) and not told:
        cure = "If it means none, give it to --unlabelled."
        log.warning("%s: among labels that are numbers, %r is a class. %s", name, odd[0], cure)
    for word in sorted(words - {""}):
        if word.lower() in {*NO_LABEL, *LIKELY_NO_LABEL} and not told:
            cure = f"If it means none, give --unlabelled={word!r}."
            log.warning("%s: the label %s is a class. %s", name, word, cure)
        first = spellings.setdefault(plain(unicodedata.normalize("NFKC", word)), word)
        if first != word:
            log.warning("%s: the labels %a and %a are different classes.", name, first, word)


def _known_numbers(
    labels: NDArray[Any], known: NDArray[np.bool_], source: Source, negative_classes: bool | None
) -> NDArray[np.bool_]:
    """Flag the nodes whose number is a class, and refuse a number that cannot be one."""
    if labels.dtype.kind not in "biuf":
        raise InputError(
            f"{source.name}: the labels are {labels.dtype}. Save whole numbers or text."
        )
    known = np.asarray(known & ~np.isnan(labels), np.bool_)
    distinct = np.unique(labels[known])
    values = distinct.astype(np.float64)
    if negative_classes is None:
        negative_classes = _negatives_are_classes(values.tolist(), source)
    wrong = (values != np.floor(values)) | (np.abs(values) >= 2**63)
    if not negative_classes:
        known &= labels != -1
        wrong |= (values < 0) & (values != -1)
    if wrong.any():
        wrong = np.isin(labels, distinct[wrong])
        node = wrong.argmax() if source.node_names is None else source.node_names[wrong.argmax()]
        raise InputError(
            f"{source.name}: node {node} has the label {labels[wrong.argmax()]}.\n"
            "Labels are classes: whole numbers from 0, or text, with -1 or NaN for none. Name "
            f"another value for none with --unlabelled, or give --negative-classes. {NUMBERS}"
        )
    return known


def _negatives_are_classes(values: list[float], source: Source) -> bool:
    """Whether the sorted labels are signs (-1, 1) or a scale around zero (-2 to 2)."""
    if -1 not in values:
        return False
    if values == [-value for value in reversed(values)] and values != [-1, 0, 1]:
        log.info("%s: -1 is a class. If it means none, give --no-negative-classes.", source.name)
        return True
    # In arrays of many classes, -1 for none is the field's convention and needs no warning.
    if values[0] == -1 and (source.labels_are_cells or values[-1] <= 1):
        cure = "If it is a class, give --negative-classes."
        log.warning("%s: took the label -1 for none. %s", source.name, cure)
    return False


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
