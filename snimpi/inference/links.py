"""What a link run predicts: each node's best new targets, or the scores of listed pairs."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph import Part, read_node_names
from snimpi.graph.store.manifest import Contents
from snimpi.inference.chosen import chosen_rows
from snimpi.inference.writers import Columns
from snimpi.tasks.links.edges import Links, entries_of
from snimpi.tasks.links.held_out import read_edges
from snimpi.tasks.links.ranking import best_targets
from snimpi.tasks.links.scorer import Scorer


class Answers(NamedTuple):
    """One rank's share of a table."""

    columns: Columns
    places: HostArray  # of its rows in the table
    length: int  # of all ranks' rows


class LinkPredictor:
    """Its answers name nodes by position, until `spelt_out` gives them the user's ids."""

    def __init__(self, folder: Path, manifest: Contents, part: Part, scorer: Scorer) -> None:
        self._folder, self._manifest, self._part = folder, manifest, part
        self._scorer, self._owners = scorer, scorer.owners
        self._relations = [str(name) for name in manifest.edge_type_names or []]

    def top(
        self, count: int, relation: str | None, only: str | Iterable[Any] | None, names: HostArray
    ) -> Answers:
        """Return the best targets of the relation's sources. `names` are the own rows' ids."""
        owners, manifest, number = self._owners, self._manifest, self._number_of(relation)
        ends = manifest.edge_type_ends[number] if manifest.edge_type_ends else None
        every = np.ones(len(names), bool)
        sources, candidates = (owners.types == end for end in ends) if ends else (every, every)
        rows = np.flatnonzero(sources)
        places, total = owners.ids[rows], manifest.nodes
        if only is not None:
            kinds = manifest.node_type_names
            kind = str(kinds[ends[0]]) if ends and kinds else None
            listed, places, total = chosen_rows(only, names[rows], owners.comm, kind)
            rows = rows[listed]
        known, queries = owners.links(owners.in_edges(self._part)), rows * owners.relations + number
        targets, scores = best_targets(self._scorer, queries, known, candidates, count)
        columns = {"node": owners.first + rows, "target": targets, "score": scores}
        return Answers(columns, places, total)

    def _number_of(self, relation: str | None) -> int:
        if relation is None and len(self._relations) < 2:
            return 0
        if relation not in self._relations:
            shown = ", ".join(self._relations[:20]) + ", ..." * (len(self._relations) > 20)
            cure = f"Give --relation one of: {shown}" if shown else "Leave --relation out"
            raise InputError(f"--top ranks the targets of one of the graph's edge types.\n{cure}.")
        return self._relations.index(relation)

    def pairs(self, file: str) -> Answers:
        owners = self._owners
        edges = read_edges(file, self._folder, self._manifest, owners, drop_unknown=False)
        request, queries, targets = owners.deliver(edges)
        links = Links.of(queries, targets, owners.nodes)
        scores = entries_of(self._scorer.scores(links), links.find(queries)[1], targets)
        columns = {"node": edges.sources, "relation": edges.relations, "target": edges.targets}
        if owners.relations == 1:
            del columns["relation"]
        count = len(edges.sources)
        columns["score"] = request.answer(scores)
        return Answers(columns, np.arange(count), owners.comm.broadcast(count))

    def spelt_out(self, block: Columns) -> Columns:
        """Give each pair of a block a row of its own, under the user's ids. Only rank 0 has any."""
        if block["score"].ndim == 2:
            rows, ranks = found = np.nonzero(np.isfinite(block["score"]))
            best = {name: block[name][found] for name in ("target", "score")}
            block = {"node": block["node"][rows], "rank": ranks + 1, **best}
        if "relation" in block:
            block["relation"] = np.array(self._relations, object)[block["relation"]]
        return block | {name: self._names[block[name]] for name in ("node", "target")}

    @cached_property
    def _names(self) -> HostArray:
        if self._owners.comm.rank:
            return np.zeros(0, np.int64)
        return read_node_names(self._folder, 0, 1, self._manifest)
