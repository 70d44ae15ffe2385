"""Tensor parallelism's layout: each rank holds a slice of the columns, for all nodes."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import HostArray
from snimpi.backends.factored import Factored
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from snimpi.transport.communicator import Communicator


@dataclass(frozen=True)
class Group:
    """Consecutive ranks whose slices have one width, as a stream needs."""

    label: str
    ranks: range
    first_column: int
    width: int


def groups(columns: int, ranks: int) -> list[Group]:
    """Share the columns out without padding. Ranks past the last column are in no group."""
    width, wider = divmod(columns, ranks)
    both = [
        Group("-wide", range(wider), 0, width + 1),
        Group("-narrow", range(wider, ranks), wider * (width + 1), width),
    ]
    return [group for group in both if group.ranks and group.width]


def to_slices(group: Group, offsets: HostArray, rank: int, moved: list[HostArray]) -> Route:
    """Return the route from the own rows, cut into a piece per member, to all nodes' slices.

    `moved` holds the own rows that each rank sends; the others arrive as zeros. What a rank keeps
    is the route's local part, so no policy touches it.
    """
    rows, member = int(offsets[rank + 1] - offsets[rank]), rank in group.ranks
    operand_rows, nodes = len(group.ranks) * rows, int(offsets[-1]) if member else 0
    nothing = np.empty(0, np.int64)
    blocks = [
        (peer - group.ranks.start) * rows + moved[rank] if peer in group.ranks else nothing
        for peer in range(len(moved))
    ]
    places = [offsets[peer] + each if member else nothing for peer, each in enumerate(moved)]
    kept = gathering(places[rank], nodes).T @ gathering(blocks[rank], operand_rows)
    blocks[rank] = places[rank] = nothing
    return Route(
        gathering(np.concatenate(blocks), operand_rows),
        Segments.of(map(len, blocks)),
        Segments.of(map(len, places)),
        Factored(kept.tocsr()),
        gathering(np.concatenate(places), nodes).T.tocsr(),
    )


def replicated(route: Route, offsets: HostArray, holders: int, comm: Communicator) -> csr_array:
    """Return the route's whole matrix on the first `holders` ranks, and no rows on the others."""
    rows = route.entries(offsets, comm)
    lengths, columns, values = (
        np.concatenate(comm.alltoall([each] * holders + [each[:0]] * (comm.size - holders)))
        for each in (
            np.diff(rows.indptr).astype(np.int32),
            rows.indices.astype(np.int32),
            rows.data,
        )
    )
    starts = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
    return csr_array((values, columns, starts), (len(lengths), len(lengths)))
