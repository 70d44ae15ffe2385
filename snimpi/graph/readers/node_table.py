"""The user's table of nodes: an id, and perhaps features, a label and a split."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.arrays import even_bounds, open_npy, row_blocks
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.columns import Table, listing, plain
from snimpi.graph.readers.delimited import Batch, flags, is_number
from snimpi.graph.readers.named import MASKS
from snimpi.graph.readers.node_ids import NodeIndex, joined, read_ids
from snimpi.graph.readers.numbers import Numbers
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spool import Reordered, Spool
from snimpi.graph.targets import SPLIT_WORDS

log = logging.getLogger("snimpi")
MISSING = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "?",
    "-",
    "-1",
    "unlabeled",
    "unlabelled",
}


@dataclass(frozen=True)
class SortedRows:
    """Feature rows, which came in the table's order, in the nodes' order."""

    shape: tuple[int, ...]
    rows: Iterator[Any]
    nodes: NDArray[Any]  # of the rows
    scratch: Path

    def blocks(self) -> Iterator[Any]:
        bounds = even_bounds(self.shape[0], self.shape[-1] if len(self.shape) > 1 else 1)
        return Reordered(self.rows, self.nodes, bounds, self.scratch).take(0, self.shape[0])


class NodeTable:
    def __init__(self, path: Path, options: PartitionOptions, scratch: Path) -> None:
        self.table = table = Table(path)
        wanted = [options.id_column, options.label_column, options.split_column]
        table.settle_header(options.has_header("nodes"), wanted, self._guess_header)
        self._choose_columns(options)
        rows, width = Spool(scratch), 0
        features = Numbers(table, self.feature_columns, options.decimal)
        ids, places, labels, roles = [], [], [], []
        for batch in table.batches():
            ids.append(read_ids(table, batch, self.id_column))
            places.append(batch.places)
            labels.append(self._read_labels(batch, options))
            roles.append(self._read_split(batch, options))
            if self.feature_columns:
                rows.put(block := features.read(batch))
                width = block.shape[1]
        check_node_count(path, sum(map(len, ids)))
        order = self._sort(joined(ids), np.concatenate(places))
        self.labels = _classes(np.concatenate(labels)[order], path) if self.label_columns else None
        self.split = {key: np.concatenate([each[key] for each in roles])[order] for key in roles[0]}
        self.feature_names = features.names() if table.names else None
        self.features: SortedRows | None = None
        if options.features:
            self.features = self._stored_features(Path(options.features), order, scratch)
        elif width:
            self.features = SortedRows((len(order), width), rows.drain(), order.argsort(), scratch)

    def _guess_header(self) -> bool | None:
        first, *rest = self.table.sample
        columns = [c for c in range(self.table.width) if any(is_number(row[c]) for row in rest)]
        words = [c for c in columns if not is_number(first[c]) and first[c].lower() not in MISSING]
        if set(words) - {0} or first[0] == "":
            return True
        if columns and not words:
            return False
        recurs = any(first[c] == row[c] for row in rest for c in range(1, self.table.width))
        return False if recurs or len(columns) > 1 else None

    def _choose_columns(self, options: PartitionOptions) -> None:
        table = self.table
        self.id_column = table.one(options.id_column, "id") or 0
        self.split_column = table.one(options.split_column, "split")
        names = [plain(name) for name in table.names]
        self.mask_columns = {
            role: names.index(plain(key))
            for role, keys in MASKS.items()
            for key in keys
            if plain(key) in names and self.split_column is None
        }
        taken = {self.id_column, self.split_column, *self.mask_columns.values()}
        taken.add(table.by_role("row number"))
        rest = [c for c in range(table.width) if c not in taken and not table.is_empty(c)]
        if options.label_column:
            self.label_columns = table.select(options.label_column)
        elif table.names:
            self.label_columns = [c for c in rest if c == table.by_role("label")]
        else:  # as in the LINQS tables
            self.label_columns = [c for c in rest[-1:] if table.is_text(c)]
        rest = [c for c in rest if c not in self.label_columns]
        self.feature_columns = [c for c in rest if not options.features and not table.is_text(c)]
        if options.feature_columns:
            self.feature_columns = table.select(options.feature_columns)
        if leaked := sorted(set(self.feature_columns) & set(self.label_columns)):
            raise InputError(
                f"{table.path}: {listing(table, leaked)} would be both a feature and the label.\n"
                "Narrow --feature-columns."
            )
        splits = [c for c in (self.split_column, *self.mask_columns.values()) if c is not None]
        roles = {
            "id": [self.id_column],
            "label": self.label_columns,
            "split": splits,
            "features": self.feature_columns,
            "unused": sorted(set(rest) - set(self.feature_columns)),
        }
        said = (f"{role}: {listing(table, columns)}" for role, columns in roles.items())
        log.info("%s: %s.", table.path, "; ".join(said))

    def _read_labels(self, batch: Batch, options: PartitionOptions) -> Any:
        if len(self.label_columns) > 1:
            return Numbers(self.table, self.label_columns, options.decimal).read(batch)
        for column in self.label_columns:
            words = self.table.words(batch, column)
            if (wrong := flags(pc.match_substring(words, "\n"))).any():
                raise self.table.refuse(batch, wrong.argmax(), column, "which spans lines.")
            return words.to_numpy(zero_copy_only=False)
        return None

    def _read_split(self, batch: Batch, options: PartitionOptions) -> dict[str, NDArray[Any]]:
        if self.split_column is None:
            return {
                role: Numbers(self.table, [column], options.decimal).read(batch)[:, 0] != 0
                for role, column in self.mask_columns.items()
            }
        words = pc.utf8_lower(self.table.words(batch, self.split_column))
        masks = {key: flags(pc.is_in(words, pa.array(each))) for key, each in SPLIT_WORDS.items()}
        known = np.any([flags(pc.is_in(words, pa.array(MISSING))), *masks.values()], axis=0)
        if not known.all():
            fault = "but a split is train, valid, test or empty. Correct it."
            raise self.table.refuse(batch, known.argmin(), self.split_column, fault)
        return masks

    def _sort(self, ids: Any, places: NDArray[np.int64]) -> NDArray[Any]:
        order: NDArray[Any] = pc.sort_indices(ids).to_numpy().astype(np.int64)
        self.index = NodeIndex(ids.take(order))
        names = self.index.names
        if (twice := names[1:] == names[:-1]).any():
            at = int(twice.argmax())
            raise InputError(
                f"{self.table.where(Batch([], places), order[at + 1])}: the id {names[at]} is "
                f"there already, at {places[order[at]]}.\nRemove one, or give --id-column."
            )
        if plain(last := str(ids[-1].as_py())) in ("total", "totals", "sum"):
            log.warning("%s: its last row, `%s`, is read as a node.", self.table.path, last)
        return order

    def _stored_features(self, path: Path, order: NDArray[Any], scratch: Path) -> SortedRows:
        stored, names = open_npy(path), self.index.names
        if (names[0], names[-1]) == (0, len(names) - 1) and (np.diff(order) < 0).any():
            log.warning("%s: its rows are taken in the node table's order, not by id.", path)
        return SortedRows(stored.shape or (0,), row_blocks(stored), order.argsort(), scratch)


def _classes(labels: NDArray[Any], path: Path) -> NDArray[Any]:
    """Numbers if every label is one. Among words, NA may be North America, so it is a class."""
    if labels.ndim > 1:
        return labels
    words = set(labels)
    missing = {word for word in words if word.lower() in MISSING}
    numbers = {word for word in words - missing if is_number(word)}
    if words == missing | numbers and not any(re.match("0[0-9]", word) for word in numbers):
        if odd := [word for word in numbers if not re.fullmatch(r"[0-9]{1,18}([.,]0+)?", word)]:
            raise InputError(
                f"{path} has the label {min(odd)}.\n"
                "Labels are classes: whole numbers from 0, or text, with an empty cell for none."
            )
        values = {word: int(re.split("[.,]", word)[0]) for word in numbers}
        return np.array([values.get(word, -1) for word in labels], np.int64)
    if doubtful := missing - {""}:
        log.warning("%s: the label %s is a class; only an empty cell is none.", path, min(doubtful))
    spellings: dict[str, str] = {}
    for word in sorted(words):
        first = spellings.setdefault(plain(unicodedata.normalize("NFKC", word)), word)
        if first != word:
            log.warning("%s: the labels %a and %a are different classes.", path, first, word)
    return labels
