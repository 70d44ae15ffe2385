"""Settles the placement that the user left to `auto`, from counts, memory and the measured link."""

import math
from dataclasses import dataclass, replace

import numpy as np

from snimpi.halo.channel import Role
from snimpi.halo.placement.laying_out import best_layout
from snimpi.halo.placement.layout import groups_of
from snimpi.halo.placement.options import Placement, PlacementOptions
from snimpi.halo.route import Route
from snimpi.halo.streams import EXACT, Streams
from snimpi.transport.link import flops_per_byte

EDGE_FLOPS = 16  # an edge's time for one value, as so many operations of a dense product
CODING_FLOPS = 450  # likewise the time to code a value and its gradient
EXACT_PREFERENCE = 1.5  # how much more time an exact saving may take than a lossy one
EVALUATION_SHARE = 0.035  # of an exact row, which coded validations and probes send in a mean epoch
EDGE_BYTES = 16  # in the cached layer's own copies of the edges
MEMORY_SHARE = 0.6  # of the free memory, which the rows and the cache together may take


@dataclass(frozen=True)
class CachedRow:
    """What it costs to cache one halo row, and what that saves."""

    width: int  # of the stream that it leaves
    flops: float  # in each epoch
    memory_bytes: float
    setup_bytes: float


def by_hand(options: PlacementOptions) -> Placement:
    """Return what the user asked for, with plain routes for the rest."""
    layout = "grid" if options.grid else options.layout.replace("auto", "rows")
    cache = 0.0 if isinstance(options.cache, str) else options.cache
    return Placement(cache, True, layout, options.grid, bool(options.relay))


def may_choose(streams: Streams) -> bool:
    """Whether rows are dear: they cross a network, or the user has asked for few bytes."""
    policies = streams.forward.policy, streams.backward.policy
    frugal = any(policy.saves_every_byte for policy in policies)
    dear = streams.comm.size > 1 and (frugal or len(set(streams.comm.node_of)) > 1)
    return dear and all(policy.takes_any_route for policy in policies)


def choose(
    options: PlacementOptions, streams: Streams, route: Route, row: CachedRow | None, epochs: int
) -> Placement:
    """Choose for the whole graph's `route`. `row` is None if the model can cache nothing.

    On one node there is no link to measure, so the fewest bytes win.
    """
    comm, backend, placement = streams.comm, streams.backend, by_hand(options)
    groups, size = groups_of(comm.node_of), np.dtype(backend.row_type).itemsize
    far = np.count_nonzero(groups[route.incoming.ranks] != groups[comm.rank])
    far_rows, hiding_edges = comm.allreduce(np.array([far, route.local.nnz]))
    measured = len(set(comm.node_of)) > 1
    price = flops_per_byte(comm, backend, streams.transport) if measured else math.inf
    if not far_rows or price * size * far_rows < EDGE_FLOPS * hiding_edges:
        return placement  # the local edges hide the exchange
    layout = "grid" if options.grid else options.layout
    placement = replace(placement, layout=layout, relay=options.relay)
    if options.cache != "auto" or row is None:
        return placement
    crossing = best_layout(route, placement, comm, on_grid=False)[1] / far_rows
    if not _caching_pays(row, streams, crossing, price, epochs):
        return placement
    share = min(comm.allgather(_affordable_rows(row, route, streams) / max(1, int(far))))
    return replace(placement, cache=min(1.0, math.floor(100 * share) / 100), cache_near=False)


def _caching_pays(
    row: CachedRow, streams: Streams, crossing: float, price: float, epochs: int
) -> bool:
    """Compare a cached row with one that travels, of which the share `crossing` uses the link."""
    choices = streams.forward, streams.backward
    exact = crossing * 2 * row.width * np.dtype(streams.backend.row_type).itemsize
    coded = crossing * sum(
        4 * row.width * each.policy.cost(each.settings, row.width, Role(1, bool(back))).size
        for back, each in enumerate(choices)
    )
    coded += crossing * EVALUATION_SHARE * 4 * row.width
    setup = row.setup_bytes / epochs
    if price == math.inf:
        return bool(setup < coded)
    travelling = price * exact
    if choices != (EXACT, EXACT):
        coding = EXACT_PREFERENCE * crossing * CODING_FLOPS * row.width
        travelling = min(travelling, price * coded + coding)
    return bool(row.flops + price * setup < travelling)


def _affordable_rows(row: CachedRow, route: Route, streams: Streams) -> float:
    edges = EDGE_BYTES * (route.local.nnz + route.remote.nnz)
    room = MEMORY_SHARE * streams.backend.free_bytes() - edges
    return max(0, room / row.memory_bytes - route.local.shape[0])
