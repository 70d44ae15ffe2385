"""The user's table of edges: two ids, and perhaps a weight."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables import edge_checks
from snimpi.graph.readers.tables.node_ids import read_ids
from snimpi.graph.readers.tables.node_types import name_two_kinds, noun_of
from snimpi.graph.readers.tables.numbers import FILLABLE, Numbers
from snimpi.graph.readers.tables.table import SAMPLE_ROWS, CellBatch, Table, is_numbered, matches
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spelling import words_of

SURVEYED_CELLS = 20_000  # what the guesses about the ends are checked against
# The last words in the names of columns that describe an edge, and so are not its ends.
MEASURES = frozenset(
    "rating ratings stars score count plays quantity amount price time timestamp ts date".split()  # noqa: SIM905
)
ARROWS = ("|", "->", "--", "=>", "→")  # that stand between an edge's ends


class EdgeRows(NamedTuple):
    ends: list[Any]  # Arrow arrays of ids
    values: list[NDArray[Any] | None]  # weights, types and attributes, as `Edges` has them
    places: NDArray[np.int64]
    file: object


class EdgeTable:
    def __init__(self, table: Table, options: PartitionOptions) -> None:
        self.table, self.options = table, options
        if table.width < 2:
            raise InputError(
                f"{table.path} has one column, but an edge needs two ids.\n"
                "Separate them by a comma, a semicolon, a tab or blanks."
            )
        guessed = not (options.source_column or options.target_column)
        if guessed and edge_checks.is_edge_index(table):
            rows = CellBatch(
                [*map(pa.array, zip(*table.sample, strict=True))],
                np.arange(table.width) + 1,
                table.path,
            )
            self.table = table = Table(table.path, ["line 1", "line 2"], lambda: [rows])
        columns = table.head(max(SURVEYED_CELLS // table.width, SAMPLE_ROWS))
        unnamed = guessed and is_numbered(table.names)
        self.weight = self._weight_column()
        self.type = table.one("edge type", options.edge_type_column)
        self.attributes = table.select(told) if (told := options.edge_attr_columns) else []
        self.direction, self.ends = self._direction_column(), self._end_columns()
        if unnamed and self.ends == [0, 1] and self._extras():
            if edge_checks.are_surely_triples(table, columns):
                self.type, self.ends = 1, [0, 2]
            else:
                edge_checks.check_plain_ends(table, self._extras(), columns)
                edge_checks.warn_of_ratings(table, options)
        self.first_ids = [columns[end] for end in self.ends]
        shared = {*self.first_ids[0]} & {*self.first_ids[1]}
        self.shared_id = max(shared, default=None)
        self._report()

    def _direction_column(self) -> int | None:
        """Find Gephi's `Type`, which says of each edge whether it has a direction."""
        for column in self.table.all_by_role("direction") if self.options.directed else ():
            if {*map(str.lower, self.table.sample[column])} <= {"directed", "undirected"}:
                return column
        return None

    def _extras(self) -> list[int]:
        used = [*self.ends, self.weight, self.direction, self.type, *self.attributes]
        return [c for c in range(self.table.width) if c not in used and not self.table.is_empty(c)]

    def _report(self) -> None:
        table, extras = self.table, self._extras()
        weights = [] if self.weight is None else [self.weight]
        offer = self.options.weighted is None and not weights and not table.names and extras == [2]
        offer = offer and not table.is_text(2)
        roles = {"from": self.ends[:1], "to": self.ends[1:], "weight": weights}
        roles |= {} if self.type is None else {"type": [self.type]}
        roles |= {"attributes": self.attributes} if self.attributes else {}
        unused = dict.fromkeys(extras, "--weighted reads it" * offer)
        rated = (c for c in extras if table.names and not weights and "rating" in table.keys[c])
        table.report(roles, unused | dict.fromkeys(rated, "--weight-column reads it"))

    def _weight_column(self) -> int | None:
        table, options = self.table, self.options
        if options.weighted is False:
            return None
        column = table.one("weight", options.weight_column)
        if column is None and options.weighted:
            if table.width != 3 and not (table.width > 3 and self.table.opening.startswith("%")):
                raise InputError(f"{table.path}: name the weights' column with --weight-column.")
            return 2
        return column

    def _end_columns(self) -> list[int]:
        table, options = self.table, self.options
        source = table.one("source", options.source_column)
        target = table.one("target", options.target_column)
        named, inner = (source, target), range(1, table.width - 1)
        arrows = [c for c in inner if {*table.sample[c]} in [{each} for each in ARROWS]]
        if named == (None, None) and len(arrows) == 1:
            return [arrows[0] - 1, arrows[0] + 1]
        taken = (*named, self.weight, table.one("weight"), self.type, *self.attributes)
        free = [c for c in range(table.width) if c not in taken and not table.is_empty(c)]
        needed = named.count(None)
        if len(free) > needed:
            free = [c for c in free if not table.is_index(c)]
        if len(free) > needed == 2 and not is_numbered(table.names):
            free = self._likely_ends(free)
        # Without a header the ends come first; with one, any column may hold them.
        unclear = not is_numbered(table.names) and len(free) > needed > 0
        if unclear or len(free) < needed or (source == target and not needed):
            raise InputError(
                f"{table.path}: which two of {table.listing(range(table.width))} hold an "
                "edge's ends?\nGive --source-column and --target-column, and --edge-type-column "
                "for a column of relations."
            )
        return [free.pop(0) if column is None else column for column in named]

    def _likely_ends(self, free: list[int]) -> list[int]:
        """Narrow the columns of a table such as `user_id,item_id,rating,device` by their names."""
        names = self.table.untyped_names
        free = [c for c in free if MEASURES.isdisjoint(words_of(names[c].partition(":")[0])[-1:])]
        ids = [c for c in free if noun_of(names[c]) and re.search(r"(?i)id(:|$)", names[c])]
        return ids if ids == free[:2] else free

    def check_one_id_space(self, shared: NDArray[Any]) -> None:
        """Refuse to merge user 1 with item 1. `shared` holds the ids that occur at both ends."""
        table, ends = self.table, self.ends
        if len(shared) and not self.options.same_ids and name_two_kinds(table, ends, shared[0]):
            raise InputError(
                f"{table.path}: {' and '.join(map(table.title, ends))} name two kinds of node, but "
                f"both hold the id {shared[0]}, which would become one node.\nGive --nodes a table "
                "for each kind, named after it. If equal ids are one node, give --same-ids."
            )

    def check_ids(self, ids: NDArray[Any], sends: NDArray[Any], receives: NDArray[Any]) -> None:
        """Check ids that nothing else lists, after `runs`. The masks flag senders and receivers."""
        table, options = self.table, self.options
        if not table.separator:
            return
        if ids.dtype == object and options.comments is None:
            edge_checks.check_no_stray_rows(table, ids, sends, receives, self.last_sender)
        elif ids.dtype != object and not table.names and options.header is None:
            edge_checks.check_first_row_is_no_count(table, len(ids), self.count)

    def attribute_width(self) -> int:
        return sum(Numbers(self.table, self.attributes, self.options, FILLABLE).lengths.values())

    def runs(self) -> Iterator[EdgeRows]:
        table, self.count = self.table, 0
        weights = [] if self.weight is None else [self.weight]
        numbers = Numbers(table, weights, self.options, 1 if table.fixed else None)  # as NetworkX
        attributes = Numbers(table, self.attributes, self.options, FILLABLE)
        for batch in table.batches():
            ends = [read_ids(table, batch, column) for column in self.ends]
            if re.match(r"% *bip\b", self.table.opening):  # KONECT numbers each side from 1
                sides = zip(("left", "right"), ends, strict=True)
                ends = [pc.binary_join_element_wise(s, e.cast("string"), "-") for s, e in sides]
            values = [
                self._weights(numbers, batch) if weights else None,
                None if self.type is None else table.words(batch, self.type).to_numpy(False),
                attributes.read(batch) if self.attributes else None,
            ]
            self.count, self.last_sender = self.count + len(batch.places), str(ends[0][-1])
            yield EdgeRows(ends, values, batch.places, batch.file)
            if self.direction is not None:
                both = matches(table.words(batch, self.direction), "(?i)^undirected$")
                back = [end.filter(both) for end in reversed(ends)]
                values = [None if each is None else each[both] for each in values]
                yield EdgeRows(back, values, batch.places[both], batch.file)
        self._check_declared(self.count)

    def _weights(self, numbers: Numbers, batch: CellBatch) -> NDArray[Any]:
        weights = numbers.read(batch)
        if (weights < 0).any() or weights.shape[1] > 1:
            fault = "but a weight is one number, not below 0. Correct it, or use --no-weighted."
            raise self.table.refuse(batch, (weights[:, 0] < 0).argmax(), self.weight or 0, fault)
        return weights[:, 0]

    def _check_declared(self, found: int) -> None:
        """Compare with SNAP's comment, the only sign that a plain edge list was cut short."""
        declared = re.search(r"(?m)^# *Nodes: *[0-9]+\s+Edges: *([0-9]{1,18})", self.table.opening)
        if declared and found < int(declared[1]):
            raise InputError(
                f"{self.table.path} holds {found:,} edges, but its comment declares "
                f"{int(declared[1]):,}.\nCopy it again or, if it is whole, remove that comment."
            )
