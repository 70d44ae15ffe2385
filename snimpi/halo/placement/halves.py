"""A product with cut edges on any rank: an expand brings their sources, and a fold the sums."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import Array
from snimpi.backends.factored import Factored
from snimpi.halo.operator import expanding
from snimpi.halo.placement.layout import Layout
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from snimpi.halo.stream import PreActivation, Stream
from snimpi.transport.communicator import Communicator
from snimpi.transport.sparse_rows import swap_sparse_rows


@dataclass(frozen=True, eq=False)
class Halves:
    """`out = local @ rows + fold(expand(rows))`."""

    local: Factored
    expand: Route
    fold: Route

    @classmethod
    def of(cls, route: Route, layout: Layout, comm: Communicator) -> "Halves":
        """Send the route's cut edges to the ranks that the layout names."""
        offsets = np.cumsum([0, *comm.allgather(route.pack.shape[1])])
        edges, targets = route.remote.tocoo(), route.remote.shape[0]
        holders = layout.holders(np.array(comm.rank), route.incoming.ranks)[edges.col]
        sums, sum_of = np.unique(holders * targets + edges.row, return_inverse=True)
        # A partial sum travels as a mean, so that policies see rows like any others.
        masses = np.bincount(sum_of, abs(edges.data), len(sums)).astype(np.float32)
        masses[masses == 0] = 1
        sources = route.halo_positions(offsets, comm)[edges.col]
        means = csr_array(
            (edges.data / masses[sum_of], (sum_of, sources)), (len(sums), offsets[-1])
        )
        incoming = Segments.of(np.bincount(sums // max(1, targets), minlength=comm.size))
        held, outgoing = swap_sparse_rows(means, incoming.counts, comm)

        adding = csr_array(
            (masses, (sums % max(1, targets), np.arange(len(sums)))), (targets, len(sums))
        )
        pack, sending = gathering(np.arange(held.shape[0]), held.shape[0]), Segments.of(outgoing)
        kept = adding[:, incoming.ranks == comm.rank] @ pack[sending.ranks == comm.rank]
        fold = Route(pack, sending, incoming, Factored(csr_array(kept)), adding)
        others = np.arange(comm.size) != comm.rank
        return cls(route.local, expanding(held, offsets, comm), fold.with_peers(others))

    def transpose(self, local: Factored) -> "Halves":
        return replace(
            self, local=local, expand=self.fold.transpose(), fold=self.expand.transpose()
        )


class TwoStreams:
    """The streams of both halves, which serve a layer as one stream would."""

    def __init__(self, local: Factored, expand: Stream, fold: Stream) -> None:
        self._local, self._expand, self._fold = local, expand, fold
        self._backend = expand.policy.backend
        self._backend.resident(local)

    @property
    def takes_origin(self) -> bool:
        return self._expand.takes_origin

    def aggregate(
        self, rows: Array, epoch: int, pre_activation: PreActivation | None = None
    ) -> Array:
        backend, expand, fold = self._backend, self._expand, self._fold
        expand.start(rows, epoch, pre_activation)
        out, sums = (expand.multiply(each, rows) for each in (self._local, expand.route.local))
        expand.finish_into(sums)
        fold.start(sums, epoch)
        with backend.stopwatch("local_spmm"):
            backend.spmm(backend.resident(fold.route.local), sums, out, add=True)
        fold.finish_into(out)
        return out
