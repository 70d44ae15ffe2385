"""A route: one rank's share of a sparse product whose operand is spread over the ranks.

A route *expands* when it brings source rows to the rank that holds their edges. Its transpose
*folds*: it sends partial sums back, to be added at their owners.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import HostArray
from snimpi.backends.factored import Factored, entry_scales, keep_entries, with_values
from snimpi.halo.segments import Segments
from snimpi.transport.communicator import Communicator

T = TypeVar("T")


class Sums(NamedTuple):
    """How many of its owner's rows each pre-aggregated halo row adds up, and their weight."""

    terms: HostArray
    weights: HostArray  # summed


@dataclass(frozen=True, eq=False)
class Route:
    """`out = local @ rows + remote @ halo`, where the halo comes from peers' `pack @ rows`."""

    pack: csr_array  # boundary rows × own rows: what to gather or sum for the peers
    outgoing: Segments
    incoming: Segments
    local: Factored
    remote: csr_array  # result rows × halo rows
    sums: Sums | None = None

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` derives from this route, made once for all the streams that share it."""
        known: dict[Hashable, Any] = vars(self).setdefault("_derived", {})
        if key not in known:
            known[key] = make()
        return known[key]  # type: ignore[no-any-return]

    @property
    def peers(self) -> frozenset[int]:
        return self.outgoing.peers | self.incoming.peers

    def transpose(self, local: Factored | None = None) -> "Route":
        """The transposed product's route: what came in goes back, and is added at its owner.

        `local` is the transpose of this route's, if the caller has it already.
        """
        return Route(
            self.remote.T.tocsr(),
            self.incoming,
            self.outgoing,
            self.local.transposed() if local is None else local,
            self.pack.T.tocsr(),
        )

    def returning(self) -> "Route":
        """The route that takes one row per halo row back to its owner, and sums them there."""
        halo_rows, own_rows = self.incoming.rows, self.pack.shape[1]
        nothing = Factored(csr_array((own_rows, halo_rows), dtype=np.float32))
        everything = gathering(np.arange(halo_rows, dtype=np.int32), halo_rows)
        return Route(everything, self.incoming, self.outgoing, nothing, self.pack.T.tocsr())

    @cached_property
    def gathers(self) -> bool:
        """Whether each boundary row is simply the own row `pack.indices` names."""
        return bool((np.diff(self.pack.indptr) == 1).all() and (self.pack.data == 1).all())

    def masses(self) -> tuple[HostArray, HostArray]:
        """How far each boundary row and each halo row moves if all own rows move by 1."""
        halo = np.ones(self.incoming.rows) if self.sums is None else self.sums.weights
        return np.asarray(self.pack.sum(1), np.float32), halo.astype(np.float32)

    def spread(self, values: HostArray, comm: Communicator) -> HostArray:
        """Given a value per own row, the value of each halo row. The route must gather."""
        pieces = self.outgoing.split(values[self.pack.indices])
        return np.concatenate(comm.alltoall(pieces, coming=self.incoming.counts))

    def halo_positions(self, offsets: HostArray, comm: Communicator) -> HostArray:
        """Return each halo row's place among all ranks' rows, which `offsets` divides."""
        numbers = self.spread(np.arange(self.pack.shape[1], dtype=np.int32), comm)
        return np.asarray(offsets[self.incoming.ranks] + numbers)

    def entries(self, offsets: HostArray, comm: Communicator) -> csr_array:
        """Return the result rows' edges, with those places as their columns."""
        own, halo = (
            np.arange(*offsets[comm.rank : comm.rank + 2]),
            self.halo_positions(offsets, comm),
        )
        edges = self.local.whole @ gathering(own, offsets[-1])
        return csr_array(edges + self.remote @ gathering(halo, offsets[-1])).sorted_indices()

    def tell_owners(self, values: HostArray, comm: Communicator) -> HostArray:
        """Given a value per halo row, the value that its receiver gave each boundary row."""
        pieces = self.incoming.split(values)
        return np.concatenate(comm.alltoall(pieces, coming=self.outgoing.counts))

    def scaled(self, row_scale: HostArray, column_scale: HostArray, comm: Communicator) -> "Route":
        values = entry_scales(self.remote, row_scale, self.spread(column_scale, comm))
        values *= self.remote.data
        local = self.local.scaled(row_scale, column_scale)
        return replace(self, local=local, remote=with_values(self.remote, values))

    def only_rows(self, kept: HostArray) -> "Route":
        """Return the route with only the `kept` result rows. The same halo rows travel."""
        remote = keep_entries(self.remote, np.repeat(kept, np.diff(self.remote.indptr)))
        return replace(self, local=self.local.scaled(rows=kept), remote=remote)

    def only_columns(self, used: HostArray, comm: Communicator) -> "Route":
        """Return the route with only the `used` operand rows. The same halo rows travel."""
        remote = keep_entries(self.remote, self.spread(used, comm)[self.remote.indices])
        return replace(self, local=self.local.scaled(columns=used), remote=remote)

    def compact(self, comm: Communicator) -> "Route":
        """Stop sending the halo rows that no edge uses."""
        used = np.zeros(self.incoming.rows, bool)
        used[self.remote.indices] = True
        return self.keeping(self.tell_owners(used, comm), used)

    def with_peers(self, kept: HostArray) -> "Route":
        """Exchange only with the ranks that the mask marks, which must mark this one in turn."""
        if kept[list(self.peers)].all():
            return self
        return self.keeping(kept[self.outgoing.ranks], kept[self.incoming.ranks])

    def keeping(self, sent: HostArray, used: HostArray) -> "Route":
        """Return the route with only the marked boundary rows and halo rows."""
        return Route(
            self.pack[sent],
            self.outgoing.subset(sent),
            self.incoming.subset(used),
            self.local,
            self.remote[:, used],
            self.sums and Sums(*(each[used] for each in self.sums)),
        )


def gathering(index: HostArray, own_rows: int) -> csr_array:
    """The matrix that picks the rows `index`."""
    entries = (np.ones(len(index), np.float32), index, np.arange(len(index) + 1))
    return csr_array(entries, shape=(len(index), own_rows))
