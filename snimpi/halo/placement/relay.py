"""A relay of whole rows, for layers that cannot take partial sums in their place."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from snimpi.halo.directory import Request
from snimpi.halo.operator import expanding
from snimpi.halo.placement.layout import Layout
from snimpi.halo.route import Route, gathering
from snimpi.transport.communicator import Communicator


def relayed(route: Route, layout: Layout, comm: Communicator) -> tuple[Route, Route]:
    """Return a route that brings each row to a node once, and one that passes that halo on.

    The second route has the first's halo as its operand, and the edges of `route`.
    """
    offsets = np.cumsum([0, *comm.allgather(route.pack.shape[1])])
    relays = layout.holders(np.array(comm.rank), route.incoming.ranks)
    request = Request.of(relays, route.halo_positions(offsets, comm), comm)
    positions, places = np.unique(request.asked, return_inverse=True)
    # Policies weigh a row by its edges, so one edge stands in for those of the whole node.
    squares = np.bincount(route.remote.indices, np.square(route.remote.data), len(relays))
    weights = np.sqrt(np.bincount(places, request.tell(squares), len(positions)), dtype=np.float32)
    edges = csr_array((weights, positions, [0, len(positions)]), shape=(1, offsets[-1]))
    crossing = replace(expanding(edges, offsets, comm), local=route.local)
    pack, remote = gathering(places, len(positions)), route.remote[:, request.order]
    return crossing, Route(pack, request.outgoing, request.incoming, route.local, remote)
