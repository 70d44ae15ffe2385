"""Works out, with the other ranks, the routes that aggregate over a partitioned graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from snimpi.backends.base import HostArray
from snimpi.backends.factored import Factored, keep_entries
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from snimpi.transport.communicator import Communicator


@dataclass(frozen=True, eq=False)
class Operator:
    """A sparse matrix over the whole graph, as routes that pull rows for it and its transpose."""

    forward: Route
    backward: Route  # the same object if the matrix is symmetric
    comm: Communicator
    uncached: "Operator | None" = None  # by which the saving is measured, if it caches halo rows

    @classmethod
    def of_edges(
        cls, edges: csr_array, offsets: HostArray, directed: bool, comm: Communicator
    ) -> "Operator":
        """`edges` holds this rank's rows, with columns numbered as `offsets` divides them."""
        forward = expanding(edges, offsets, comm)
        backward = expanding(_reverse(edges, offsets, comm), offsets, comm) if directed else forward
        return cls(forward, backward, comm)

    def row_sums(self) -> HostArray:
        """The own rows' in-degrees, if this is the adjacency matrix."""
        return np.asarray(self.forward.local.row_sums() + self.forward.remote.sum(1), np.float32)

    def with_loops(self) -> "Operator":
        return self._each(lambda route: replace(route, local=route.local.with_loops()))

    def multiplied_out(self) -> "Operator":
        """Store the local entries one by one, for a layer that would otherwise hold both forms."""
        return self._each(lambda route: replace(route, local=Factored(route.local.whole)))

    def scaled(self, row_scale: HostArray, column_scale: HostArray) -> "Operator":
        forward = self.forward.scaled(row_scale, column_scale, self.comm)
        if self._symmetric and row_scale is column_scale:
            return Operator(forward, forward, self.comm)
        return Operator(
            forward, self.backward.scaled(column_scale, row_scale, self.comm), self.comm
        )

    def subgraph(self, nodes: HostArray) -> "Operator":
        """Keep only the edges with both ends among the own rows that each rank marks."""
        comm = self.comm
        kept = self._each(lambda r: r.only_rows(nodes).only_columns(nodes, comm).compact(comm))
        return kept.multiplied_out()  # so that a row's entries can be counted and drawn from

    def local(self) -> "Operator":
        """Keep only the edges between own rows."""
        return self._each(lambda route: route.with_peers(np.zeros(self.comm.size, bool)))

    def caching(self, cached: HostArray) -> "Operator":
        """Take the marked halo rows from the operand, where they follow the own rows.

        Their gradient stays here too, so their owners stop pulling it.
        """
        forward, backward, comm = self.forward, self.backward, self.comm
        own_edges = replace(forward.local).whole  # of a copy, which does not keep the result
        local = Factored(csr_array(hstack([own_edges, forward.remote[:, cached]], "csr")))
        if (scale := forward.local.column_scale) is not None:
            scale = np.concatenate([scale, forward.spread(scale, comm)[cached]])
            local = Factored.under_scales(local.edges, forward.local.row_scale, scale)
        taken = forward.tell_owners(cached, comm)
        sent = forward.keeping(~taken, ~cached)
        sent.pack.resize(sent.pack.shape[0], local.shape[1])
        by_peers = (forward.pack.indices.astype(np.int64) * comm.size + forward.outgoing.ranks)[
            taken
        ]
        edges = backward.remote.tocoo()
        pairs = edges.row.astype(np.int64) * comm.size + backward.incoming.ranks[edges.col]
        remote = keep_entries(backward.remote, ~np.isin(pairs, by_peers))
        remote.resize(local.shape[1], remote.shape[1])
        pulled = replace(backward, local=local.transposed(), remote=remote).compact(comm)
        return Operator(replace(sent, local=local), pulled, comm, self)

    def _each(self, change: Callable[[Route], Route]) -> "Operator":
        forward = change(self.forward)
        return Operator(forward, forward if self._symmetric else change(self.backward), self.comm)

    @property
    def _symmetric(self) -> bool:
        return self.backward is self.forward


def expanding(edges: csr_array, offsets: HostArray, comm: Communicator) -> Route:
    """Return the route that brings the sources of this rank's `edges` to it.

    The columns are positions, which `offsets` divides among the ranks. The rows may stand for any
    nodes: the transposed route folds such rows back into their owners'.
    """
    first, last = offsets[comm.rank : comm.rank + 2].tolist()
    alone = edges.shape[1] == last - first
    crossing = np.zeros(0, bool) if alone else (edges.indices < first) | (edges.indices >= last)
    cut = keep_entries(edges, crossing)
    positions, columns = np.unique(cut.indices, return_inverse=True)
    remote = csr_array(
        (cut.data, columns.astype(cut.indices.dtype), cut.indptr),
        shape=(edges.shape[0], len(positions)),
    )
    incoming = Segments.of(np.diff(np.searchsorted(positions, offsets)))
    wanted = (positions - np.repeat(offsets[:-1], incoming.counts)).astype(np.int32)
    asked = comm.alltoall(incoming.split(wanted))
    pack = gathering(np.concatenate(asked), last - first)
    local = edges if alone else edges[:, first:last]
    return Route(pack, Segments.of(map(len, asked)), incoming, Factored.of(local), remote)


def _reverse(edges: csr_array, offsets: HostArray, comm: Communicator) -> csr_array:
    """This rank's rows of the transposed matrix."""
    first, last = offsets[comm.rank : comm.rank + 2].tolist()
    entries = edges.tocoo()
    order = np.argsort(entries.col, kind="stable")
    owners = Segments.of(np.diff(np.searchsorted(entries.col[order], offsets)))
    sources, targets, weights = (
        np.concatenate(comm.alltoall(owners.split(values[order])))
        for values in (
            entries.col.astype(np.int64),
            entries.row.astype(np.int64) + first,
            entries.data,
        )
    )
    return csr_array((weights, (sources - first, targets)), shape=(last - first, edges.shape[1]))
