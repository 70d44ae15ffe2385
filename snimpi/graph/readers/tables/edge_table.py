"""The user's table of edges: two ids, and perhaps a weight."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables import plausible
from snimpi.graph.readers.tables.columns import Table, listing
from snimpi.graph.readers.tables.delimited import Batch, flags
from snimpi.graph.readers.tables.id_spaces import ends_in_id, name_two_kinds
from snimpi.graph.readers.tables.node_ids import read_ids
from snimpi.graph.readers.tables.numbers import FILLABLE, Numbers
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spelling import is_number

SURVEYED_CELLS = 20_000  # what the guesses about the ends are checked against
ARROWS = ("|", "->", "--", "=>", "→")  # that stand between an edge's ends


class EdgeRows(NamedTuple):
    ends: list[Any]  # Arrow arrays of ids
    values: list[NDArray[Any] | None]  # weights, types and attributes, as `Edges` has them
    places: NDArray[np.int64]
    file: object


class EdgeTable:
    def __init__(
        self, table: Table, options: PartitionOptions, any_is_node: Callable[[list[str]], bool]
    ) -> None:
        self.table, self.options, self.any_is_node = table, options, any_is_node
        if table.width < 2:
            raise InputError(
                f"{table.path} has one column, but an edge needs two ids.\n"
                "Separate them by a comma, a semicolon, a tab or blanks."
            )
        wanted = [options.source_column, options.target_column, options.weight_column]
        wanted += [options.edge_type_column]
        table.settle_header(options.has_header("edges"), wanted, self._guess_header)
        self.opening, guessed = table.opening(), not any(wanted[:2])
        if guessed and plausible.is_edge_index(table):
            rows = Batch([*map(pa.array, table.sample)], np.arange(table.width) + 1, table.path)
            self.table = table = Table(table.path, ["line 1", "line 2"], lambda: [rows])
        self.weight = self._weight_column()
        self.type = table.one(options.edge_type_column, "edge type")
        self.attributes = table.select(told) if (told := options.edge_attr_columns) else []
        columns = table.first_columns(SURVEYED_CELLS)
        unnamed = guessed and plausible.is_numbered(table.names)
        self.ends = self._end_columns()
        if (
            unnamed
            and table.width > 2
            and self.ends == [0, 1]
            and self.weight != 2
            and not table.is_empty(2)
            and plausible.holds_triples(table, columns)
        ):
            self.ends, self.type = [0, 2], 1 if self.type is None else self.type
        kinds = table.all_by_role("direction") if options.directed else ()
        self.kind = next((c for c in kinds if plausible.could_be_direction(table, c)), None)
        used = [*self.ends, self.weight, self.kind, self.type, *self.attributes]
        extras = [c for c in range(table.width) if c not in used and not table.is_empty(c)]
        self.first_ids = [cell for column in self.ends for cell in columns[column]]
        if unnamed and self.ends == [0, 1] and extras:
            plausible.check_whole_ids(table, self.first_ids)
            plausible.check_plain_ends(table, extras, columns)
        weights = [] if self.weight is None else [self.weight]
        offer = options.weighted is None and not weights and not table.names and extras == [2]
        offer = offer and not table.is_text(2)
        roles = {"from": self.ends[:1], "to": self.ends[1:], "weight": weights}
        roles |= {} if self.type is None else {"type": [self.type]}
        roles |= {"attributes": self.attributes} if self.attributes else {}
        table.report(roles, dict.fromkeys(extras, "--weighted reads it" * offer))

    def _guess_header(self, first: list[str], rest: list[list[str]]) -> bool | None:
        """Whether the first row is a header, if its cells or the ids elsewhere show it."""
        numeric = [c for c in range(len(first)) if rest and all(is_number(r[c]) for r in rest)]
        if (first[0] == "" and len(first) > 2) or plausible.header_counts_columns(first, rest):
            return True
        if any(map(is_number, first[:2])):
            return False if plausible.starts_with_edge(self.table) else None
        if self.any_is_node(first[:2]):
            return False
        if numeric and not any(is_number(first[c]) for c in numeric):
            return True
        return False if numeric or any(set(first[:2]) & set(row[:2]) for row in rest) else None

    def _weight_column(self) -> int | None:
        table, options = self.table, self.options
        if options.weighted is False:
            return None
        column = table.one(options.weight_column, "weight")
        if column is None and options.weighted:
            if table.width != 3 and not (table.width > 3 and self.opening.startswith("%")):
                raise InputError(f"{table.path}: name the weights' column with --weight-column.")
            return 2
        return column

    def _end_columns(self) -> list[int]:
        table, options = self.table, self.options
        source = table.one(options.source_column, "source")
        target = table.one(options.target_column, "target")
        named, inner = (source, target), range(1, table.width - 1)
        arrows = [c for c in inner if {*table.first_cells(c)} in [{each} for each in ARROWS]]
        if named == (None, None) and len(arrows) == 1:
            return [arrows[0] - 1, arrows[0] + 1]
        taken = (*named, self.weight, table.by_role("weight"), self.type, *self.attributes)
        free = [c for c in range(table.width) if c not in taken and not table.is_empty(c)]
        needed = named.count(None)
        if len(free) > needed:
            free = [c for c in free if not plausible.is_index(table, c)]
        # Without a header the ends come first; with one, any column may hold them.
        unclear = not plausible.is_numbered(table.names) and len(free) > needed > 0
        if unclear or len(free) < needed or (source == target and not needed):
            raise InputError(
                f"{table.path}: which two of {listing(table, list(range(table.width)))} hold an "
                "edge's ends?\nGive --source-column and --target-column, and --edge-type-column "
                "for a column of relations."
            )
        return [free.pop(0) if column is None else column for column in named]

    def check_one_id_space(self, shared: NDArray[Any]) -> None:
        """Refuse to merge user 1 with item 1. `shared` holds the ids that occur at both ends."""
        table = self.table
        if self.options.same_ids or not table.names or not len(shared):
            return
        names = [table.untyped_names[end] for end in self.ends]
        # A word that occurs at both ends, such as a person's name, is most likely one node.
        coded = is_number(str(shared[0])) or all(map(ends_in_id, names))
        if coded and name_two_kinds(*names):
            first, second = map(table.title, self.ends)
            raise InputError(
                f"{table.path}: {first} and {second} name two kinds of node, but both hold the id "
                f"{shared[0]}, which would become one node.\nGive each kind its own ids, such as "
                f"u{shared[0]} and i{shared[0]}. If equal ids are one node, give --same-ids."
            )

    def runs(self) -> Iterator[EdgeRows]:
        table, found = self.table, 0
        weights = [] if self.weight is None else [self.weight]
        numbers = Numbers(table, weights, self.options, table.absent_weight)
        attributes = Numbers(table, self.attributes, self.options, FILLABLE)
        for batch in table.batches():
            ends = [read_ids(table, batch, column) for column in self.ends]
            if re.match(r"% *bip\b", self.opening):  # KONECT numbers each side from 1
                sides = zip(("left", "right"), ends, strict=True)
                ends = [pc.binary_join_element_wise(s, e.cast("string"), "-") for s, e in sides]
            values = [
                self._weights(numbers, batch) if weights else None,
                None if self.type is None else table.words(batch, self.type).to_numpy(False),
                attributes.read(batch) if self.attributes else None,
            ]
            found += len(batch.places)
            yield EdgeRows(ends, values, batch.places, batch.file)
            if self.kind is not None:  # Gephi says of each edge whether it has a direction
                both = flags(pc.equal(pc.utf8_lower(table.words(batch, self.kind)), "undirected"))
                back = [end.filter(both) for end in reversed(ends)]
                values = [None if each is None else each[both] for each in values]
                yield EdgeRows(back, values, batch.places[both], batch.file)
        self._check_declared(found)

    def _weights(self, numbers: Numbers, batch: Batch) -> NDArray[Any]:
        weights = numbers.read(batch)
        if (weights < 0).any() or weights.shape[1] > 1:
            fault = "but a weight is one number, not below 0. Correct it, or use --no-weighted."
            raise self.table.refuse(batch, (weights[:, 0] < 0).argmax(), self.weight or 0, fault)
        return weights[:, 0]

    def _check_declared(self, found: int) -> None:
        """SNAP's comment gives the only sign that a plain edge list was cut short."""
        declared = re.search(r"(?m)^# *Nodes: *[0-9]+\s+Edges: *([0-9]{1,18})", self.opening)
        if declared and found < int(declared[1]):
            raise InputError(
                f"{self.table.path} holds {found:,} edges, but its comment declares "
                f"{int(declared[1]):,}.\nCopy it again or, if it is whole, remove that comment."
            )
