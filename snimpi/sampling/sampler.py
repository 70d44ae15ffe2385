"""Cuts the routes of one step out of a route for the whole graph."""

import numpy as np
from scipy.sparse import csr_array

from snimpi._core import sampling
from snimpi.backends.base import HostArray
from snimpi.backends.factored import Factored
from snimpi.graph.limits import index_type
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from snimpi.transport.communicator import Communicator

Fanout = int | None  # the neighbours that are drawn for each node; None for all


class Sampler:
    """Owners draw their own nodes' edges, so a node is drawn and computed once, wherever needed."""

    def __init__(self, whole: Route, ids: HostArray, comm: Communicator) -> None:
        self.whole = whole
        self._ids = ids, whole.spread(ids, comm)
        self._sides = _arrays(whole.local), _arrays(Factored(whole.remote))
        self._places = np.full(len(ids), -1, np.int32)  # among a block's sources, while it is built

    def edges(
        self, targets: HostArray, threads: int, fanout: Fanout = None, key: int = 0
    ) -> tuple[csr_array, csr_array]:
        """Return the targets' edges from the own rows, and from the whole graph's halo.

        A drawn edge is scaled by degree over draws, so that a target's sum is unbiased.
        """
        local, remote = self._sides
        near = far = boosts = None
        if fanout is not None:
            near, far, boosts = sampling.choose(
                *local[:2], *remote[:2], *self._ids, targets, fanout, key, threads
            )
        return (
            _matrix(sampling.take(*local, targets, near, boosts, threads), len(self._ids[0])),
            _matrix(sampling.take(*remote, targets, far, boosts, threads), len(self._ids[1])),
        )

    def request(
        self, halo_rows: HostArray, comm: Communicator, kind: str
    ) -> tuple[HostArray, Segments, Segments]:
        """Ask for some of the halo's rows, in rising order.

        Return the own rows that the peers ask for in turn, how they divide among the peers, and
        how the halo's rows do.
        """
        whole = self.whole
        if comm.size == 1:
            return halo_rows, whole.outgoing, whole.incoming
        firsts = np.cumsum([0, *whole.incoming.counts])
        incoming = Segments.of(np.diff(np.searchsorted(halo_rows, firsts)))
        within = (halo_rows - np.repeat(firsts[:-1], incoming.counts)).astype(np.int32)
        asked = comm.alltoall(incoming.split(within), kind)
        outgoing = Segments.of(map(len, asked))
        firsts = np.repeat(np.cumsum([0, *whole.outgoing.counts[:-1]]), outgoing.counts)
        return whole.pack.indices[np.concatenate(asked) + firsts], outgoing, incoming

    def route(
        self, targets: HostArray, fanout: Fanout, key: int, comm: Communicator, kind: str
    ) -> tuple[Route, HostArray]:
        """Return a block's route, and the own rows that are its sources: the targets come first."""
        return self._route(targets, *self.edges(targets, comm.threads, fanout, key), comm, kind)

    def _route(
        self, targets: HostArray, local: csr_array, remote: csr_array, comm: Communicator, kind: str
    ) -> tuple[Route, HostArray]:
        halo_rows, places = distinct(remote.indices), self._places
        sent, outgoing, incoming = self.request(halo_rows, comm, kind)
        places[targets] = np.arange(len(targets))
        needed = np.concatenate([local.indices, sent])
        others = distinct(needed[places[needed] < 0])
        sources = np.concatenate([targets, others], dtype=np.int32)
        places[others] = np.arange(len(targets), len(sources))
        route = Route(
            gathering(places[sent], len(sources)),
            outgoing,
            incoming,
            Factored(renumbered(local, places[local.indices], len(sources))),
            renumbered(remote, np.searchsorted(halo_rows, remote.indices), len(halo_rows)),
        )
        places[sources] = -1
        return route, sources


def distinct(values: HostArray) -> HostArray:
    """Return the sorted values without repeats. NumPy's `unique` hashes them, which is slower."""
    values = np.sort(values)
    return values[np.diff(values, prepend=-1) > 0]


def renumbered(matrix: csr_array, columns: HostArray, width: int) -> csr_array:
    return _matrix((matrix.data, columns, matrix.indptr), width)


def _matrix(arrays: tuple[HostArray, HostArray, HostArray], width: int) -> csr_array:
    values, *indices = arrays
    columns, starts = (each.astype(index_type(len(values)), copy=False) for each in indices)
    return csr_array((values, columns, starts), shape=(len(starts) - 1, width))


def _arrays(
    matrix: Factored,
) -> tuple[HostArray, HostArray, HostArray | None, bool, HostArray | None, HostArray | None]:
    edges = matrix.edges
    return (
        np.asarray(edges.indptr, np.int64),
        np.asarray(edges.indices, np.int32),
        np.ascontiguousarray(edges.data, np.float32) if matrix.weighted else None,
        *(matrix.loops, matrix.row_scale, matrix.column_scale),
    )
