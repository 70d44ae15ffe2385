"""The user's table of nodes: an id, and perhaps features, a label and a split."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.labels import NO_LABEL
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.tables import node_guesses
from snimpi.graph.readers.tables.feature_columns import FeatureColumns
from snimpi.graph.readers.tables.node_ids import (
    NodeIndex,
    concatenated,
    read_ids,
    sort_order,
    whole_floats,
)
from snimpi.graph.readers.tables.numbers import Numbers
from snimpi.graph.readers.tables.table import ENOUGH_ROWS, CellBatch, Table, flags, matches
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source
from snimpi.graph.spelling import TOTAL, as_integer, is_number
from snimpi.graph.targets import SPLIT_WORDS, split_named

log = logging.getLogger("snimpi")


class NodeTable:
    def __init__(self, table: Table, options: PartitionOptions) -> None:
        self.table, self.options = table, options
        told = table.one("id", options.id_column) if options.id_column else None
        self.possible_ids = node_guesses.possible_ids(table) if told is None else [told]

    def holds_any(self, ids: list[str]) -> bool:
        return any(node_guesses.shares_held(self.table, self.possible_ids, ids).values())

    def read(self, edge_ids: list[str], scratch: Path) -> Source:
        """Return the graph without its edges. `edge_ids` are the ids of the first edges."""
        table = self.table
        self.id_column = node_guesses.id_column(table, self.possible_ids, edge_ids)
        features = FeatureColumns(table, self._choose_columns(), self.options, scratch)
        self.targets = None
        if self.options.regression and self.label_columns:
            self.targets = Numbers(table, self.label_columns, self.options, np.nan)
        runs, places, labels, roles = [], [], [], []
        for batch in table.batches():
            runs.append(read_ids(table, batch, self.id_column))
            places.append(CellBatch([], batch.places, batch.file))
            labels.append(self._read_labels(batch))
            roles.append(self._read_split(batch))
            features.add(batch)
        check_node_count(table.path, sum(map(len, runs)))
        ids = concatenated(runs)
        if (integers := whole_floats(ids)) is not None and not {*edge_ids} & {*ids.to_pylist()}:
            ids = integers
        order = self._sort(ids, places)
        self.last, self.ends_with_sums = order.argmax(), features.end_with_sums()
        split = {key: np.concatenate([each[key] for each in roles])[order] for key in roles[0]}
        types = table.whole(self.type_columns)
        return Source(
            name=str(table.path),
            nodes=len(order),
            edges=(),
            features=features.matrix(order),
            feature_names=features.names(),
            labels=np.concatenate(labels)[order] if self.label_columns else None,
            labels_are_cells=True,
            target_names=[*self.targets.names()] if self.targets else None,
            splits=[split] if split else [],
            node_names=self.index.names,
            table_rows=order,
            node_types=types[self.type_columns[0]].to_numpy()[order] if types else None,
        )

    def _choose_columns(self) -> list[int]:
        """Give each column its role, log the roles, and return the columns of features."""
        table, options = self.table, self.options
        told = table.select(options.feature_columns) if options.feature_columns else []
        splits, unused = self._choose_split()
        kind = table.one("node type", options.node_type_column)
        # Numbers are features, unless the flag says otherwise.
        typed = kind is not None and (options.node_type_column or table.is_text(kind))
        self.type_columns = types = [kind] if kind is not None and typed else []
        rest = [c for c in range(table.width) if c not in (self.id_column, *splits, *types)]
        unused |= self._choose_labels([c for c in rest if not table.is_empty(c)], told)
        if leaked := sorted(set(told) & set(self.label_columns)):
            raise InputError(
                f"{table.path}: {table.listing(leaked)} would be both a feature and the label.\n"
                "Narrow --feature-columns."
            )
        taken = {*self.label_columns, *unused, *told}
        rest = [c for c in rest if c not in taken and not table.is_empty(c)]
        if options.feature_columns is not None or options.features:
            unused |= dict.fromkeys(rest, "")
        else:
            filled = options.fill_empty is not None
            unused |= node_guesses.feature_doubts(table, rest, self.id_column, filled=filled)
        features = told or [c for c in rest if c not in unused]
        roles = {"id": [self.id_column], "label": self.label_columns, "split": splits}
        roles |= {"type": types} if types else {}
        unused = {c: unused[c] for c in unused.keys() - told - {*self.label_columns}}
        table.report(roles | {"features": features}, unused)
        missed = options.label_column is None and options.task != "link" and not self.label_columns
        if missed and rest and node_guesses.looks_like_classes(table, rest[-1]):
            cure = f"If {table.title(rest[-1])} holds them, give --label-column {rest[-1] + 1}."
            log.warning("%s: found no labels. %s", table.path, cure)
        return features

    def _choose_split(self) -> tuple[list[int], dict[int, str]]:
        """Return the columns of the split, and those of any further splits."""
        table = self.table
        column = table.one("split", self.options.split_column)
        if column is not None and not self.options.split_column and table.keys[column] != "split":
            # A column named `role` or `set` may mean something else.
            sets = any(map(split_named, table.sample[column]))
            column = column if sets or not table.is_text(column) else None
        self.split_column, masks = column, {}
        for at, name in enumerate(table.untyped_names):
            if role := split_named(name):
                cells = {as_integer(cell).lower() for cell in table.sample[at]}
                if "mask" in table.keys[at] or cells <= {"0", "1", "false", "true", ""}:
                    masks[at] = role
        if "train" not in masks.values():  # or else `test` may well be a feature
            masks = {c: role for c, role in masks.items() if "mask" in table.keys[c]}
        ranked = sorted(masks, key=lambda c: ("mask" in table.keys[c], -c))
        self.mask_columns = {masks[c]: c for c in ranked if self.split_column is None}
        used = [c for c in (self.split_column, *self.mask_columns.values()) if c is not None]
        return sorted(used), {c: "another split" for c in masks if c not in used}

    def _choose_labels(self, free: list[int], features: list[int]) -> dict[int, str]:
        """Choose the label columns. Return those that were passed over, each with the reason."""
        table = self.table
        if (told := self.options.label_column) is not None:
            self.label_columns = table.select(told) if told else []
            return {}
        if self.options.regression:
            named = (c for c in table.all_by_role("label") if c in free and c not in features)
            self.label_columns = [c for c in named if not table.is_text(c)]
            if len(self.label_columns) > 1:
                raise InputError(
                    f"{table.path}: the target could be any of {table.listing(self.label_columns)}."
                    "\nName one or several with --label-column."
                )
            return {}
        if table.names:
            guesses = [c for c in table.all_by_role("label") if c in free]
        else:  # text as in the LINQS tables, or a file of nothing but ids and classes
            alone = (
                len(free) == 1 and not features and node_guesses.looks_like_classes(table, *free)
            )
            guesses = [c for c in free[-1:] if alone or table.is_text(c)]
        doubts = node_guesses.label_doubts(table, guesses)
        self.label_columns = [c for c in guesses if c not in doubts][:1]
        chosen = guesses.index(*self.label_columns) if self.label_columns else None
        return {c: doubts[c] for c in guesses[:chosen]}

    def _read_labels(self, batch: CellBatch) -> Any:
        if self.targets:
            return self.targets.read(self._without_unlabelled(batch))
        for column in self.label_columns:
            if len(self.label_columns) > 1 or pa.types.is_nested(batch.columns[column].type):
                return Numbers(self.table, self.label_columns, self.options).read(batch)
            words = self.table.words(batch, column)
            if (wrong := matches(words, "\n")).any():
                raise self.table.refuse(
                    batch, wrong.argmax(), column, "which spans lines. Correct it."
                )
            return words.to_numpy(zero_copy_only=False)
        return None

    def _without_unlabelled(self, batch: CellBatch) -> CellBatch:
        """Empty the targets' cells that hold a word of --unlabelled. Numbers go by their value."""
        told = (word.strip().lower() for word in (self.options.unlabelled or "").split(","))
        words, columns = [word for word in told if word and not is_number(word)], [*batch.columns]
        for column in self.label_columns if words else ():
            cells = self.table.words(batch, column)
            columns[column] = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(words)), "", cells)
        return CellBatch(columns, batch.places, batch.file)

    def _read_split(self, batch: CellBatch) -> dict[str, NDArray[Any]]:
        if self.split_column is None:
            return {
                role: Numbers(self.table, [column], self.options, 0).read(batch)[:, 0] != 0
                for role, column in self.mask_columns.items()
            }
        words = pc.utf8_lower(self.table.words(batch, self.split_column))
        masks = {key: flags(pc.is_in(words, pa.array(each))) for key, each in SPLIT_WORDS.items()}
        known = np.any([flags(pc.is_in(words, pa.array(NO_LABEL))), *masks.values()], axis=0)
        if not known.all():
            fault = "but a split is train, valid, test or empty. Correct it."
            raise self.table.refuse(batch, known.argmin(), self.split_column, fault)
        return masks

    def _sort(self, ids: Any, batches: list[CellBatch]) -> NDArray[Any]:
        order = sort_order(ids)
        self.index = NodeIndex(ids.take(order))
        names = self.index.names
        if (twice := names[1:] == names[:-1]).any():
            at = int(twice.argmax())
            rows = [(batch, row) for batch in batches for row in range(len(batch.places))]
            (batch, row), again = rows[order[at]], rows[order[at + 1]]
            other = f" of {batch.file}" * (batch.file != again[0].file)
            raise InputError(
                f"{self.table.where(*again)}: the id {names[at]} is there already, at "
                f"{batch.places[row]}{other}.\nRemove one, or give --id-column."
            )
        return order

    def check_no_total(self, linked: NDArray[np.bool_]) -> None:
        """Refuse a row that is named like a total, or a last row that sums the others.

        A row that an edge names is a node, whatever its id.
        """
        if not self.table.separator or self.options.comments is False:
            return
        names = self.index.names
        totals = matches(pa.array(names), TOTAL) if names.dtype == object else np.zeros_like(linked)
        totals[self.last] |= len(names) >= ENOUGH_ROWS and self.ends_with_sums
        for name in names[totals & ~linked]:
            raise InputError(
                f"{self.table.path}: the row `{name}` looks like a total, and no edge names it.\n"
                "Remove the row, or give --no-comments to read it as a node."
            )
