"""Edges as link prediction keeps them: with their source's owner, grouped by query.

A query is a source node and a relation. Its number is `own row × relations + relation`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.halo.directory import Request
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator


class Edges(NamedTuple):
    """Edges between positions, which any rank may hold."""

    sources: HostArray
    targets: HostArray
    relations: HostArray

    def where(self, kept: HostArray) -> "Edges":
        return Edges(*(each[kept] for each in self))

    def turned(self) -> "Edges":
        return Edges(self.targets, self.sources, self.relations)

    def joined(self, other: "Edges") -> "Edges":
        return Edges(*map(np.append, self, other))


@dataclass(frozen=True)
class Links:
    """The own nodes' edges to one type of node."""

    queries: HostArray  # rising
    targets: csr_array  # queries × positions

    @classmethod
    def of(cls, queries: HostArray, targets: HostArray, nodes: int) -> "Links":
        queries, rows = np.unique(queries, return_inverse=True)
        entries = np.ones(len(rows), bool), (rows, targets)
        return cls(queries, csr_array(entries, shape=(len(queries), nodes)))

    def where(self, kept: HostArray) -> "Links":
        return Links(self.queries[kept], self.targets[kept])

    def find(self, queries: HostArray) -> tuple[HostArray, HostArray]:
        """Return the places of the queries that have edges: in the given list, and here."""
        places = np.searchsorted(self.queries, queries)
        found = np.flatnonzero(np.searchsorted(self.queries, queries, "right") > places)
        return found, places[found]

    def targets_of(self, queries: HostArray) -> csr_array:
        """Return a row for each of these queries, which is empty if it has no edge."""
        (rows, own), shape = self.find(queries), (len(queries), len(self.queries))
        return csr_array((np.ones(len(rows), bool), (rows, own)), shape=shape) @ self.targets


class Owners:
    """Takes edges, and questions about nodes, to the nodes' owners. All ranks make every call."""

    def __init__(self, manifest: Manifest, part: Part, comm: Communicator) -> None:
        self.comm, self.offsets, self.ids = comm, part.offsets, part.node_ids
        self.first, self.nodes = int(part.offsets[comm.rank]), manifest.nodes
        self.relations = len(manifest.edge_type_names or [None])
        self.types = np.zeros_like(self.ids) if part.node_type is None else part.node_type
        self.type_count = len(manifest.node_type_names or [None])

    def in_edges(self, part: Part, *, typed: bool = True) -> Edges:
        """Return the part's edges, with the reverses that an undirected graph stores."""
        if typed and part.typed_edges is not None:
            (sources, rows), relations = part.typed_edges, part.edge_type
        else:
            rows = np.repeat(np.arange(len(self.ids)), np.diff(part.edges.indptr))
            sources, relations = part.edges.indices.astype(np.int64), None
        return Edges(sources, rows + self.first, 0 * rows if relations is None else relations)

    def count(self, edges: Edges) -> int:
        return int(total([len(edges.sources)], self.comm, "setup")[0])

    def look_up(self, values: HostArray, positions: HostArray) -> HostArray:
        """Given a value for each own row, return those at any positions."""
        wanted, places = np.unique(positions, return_inverse=True)
        request = Request.for_rows(wanted, self.offsets, self.comm, "setup")
        return request.answer(values[request.asked])[places]

    def deliver(self, edges: Edges) -> tuple[Request, HostArray, HostArray]:
        """Send edges to their sources' owners. Return the queries and targets that arrive."""
        request = Request.for_rows(edges.sources, self.offsets, self.comm, "setup")
        queries = request.asked * self.relations + request.tell(edges.relations)
        return request, queries, request.tell(edges.targets)

    def links(self, edges: Edges) -> list[Links]:
        """Return those of all ranks' edges that leave own nodes, for each type of target."""
        request, queries, targets = self.deliver(edges)
        types = request.tell(self.look_up(self.types, edges.targets))
        chosen = (types == each for each in range(self.type_count))
        return [Links.of(queries[mask], targets[mask], self.nodes) for mask in chosen]

    def among(self, edges: Edges, others: Edges) -> HostArray:
        """Mark the edges that some rank has among its `others`, in either direction."""
        request, queries, targets = self.deliver(edges.joined(edges.turned()))
        distinct, rows = np.unique(queries, return_inverse=True)
        known = Links.of(*self.deliver(others)[1:], self.nodes).targets_of(distinct)
        found = request.answer(entries_of(known, rows, targets))
        return np.asarray(found.reshape(2, -1).any(0))


def entries_of(matrix: csr_array, rows: HostArray, columns: HostArray) -> HostArray:
    """Return `matrix[rows, columns]`, for which SciPy gives a matrix if the lists are empty."""
    return matrix[rows, columns] if len(rows) else np.zeros(0, matrix.dtype)
