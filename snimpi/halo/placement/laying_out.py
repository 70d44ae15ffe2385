"""Gives a stream the layout that the user asked for, or else the one that sends the fewest rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from snimpi.halo.placement.cover import cover_size, preaggregated
from snimpi.halo.placement.halves import Halves
from snimpi.halo.placement.layout import Layout, grids, groups_of, has_relays, reached
from snimpi.halo.placement.options import Placement
from snimpi.halo.route import Route
from snimpi.transport.communicator import Communicator

WORTHWHILE = 0.92  # of the rows; a smaller saving does not repay a less direct route


class LaidOut(NamedTuple):
    routes: Route | Halves
    name: str


def laid_out(route: Route, placement: Placement, summing: bool, comm: Communicator) -> LaidOut:
    """Return routes for the same product. If `summing`, owners pre-aggregate what they send."""
    if comm.size == 1 or (placement.layout == "rows" and placement.relay is False and not summing):
        return LaidOut(route, "rows")
    summing |= placement.layout == "vertex-cut"
    key = placement.layout, placement.grid, placement.relay, summing
    return route.derived(key, lambda: _lay_out(route, placement, summing, comm))


def _lay_out(route: Route, placement: Placement, summing: bool, comm: Communicator) -> LaidOut:
    def routes_of(layout: Layout) -> Route | Halves:
        if not layout.moves_edges:
            return route
        return route.derived(layout, lambda: Halves.of(route, layout, comm))

    layout, rows = best_layout(route, placement, comm, on_grid=placement.layout == "grid")
    if placement.layout == "auto":
        grid, on_grid = best_layout(route, placement, comm, on_grid=True)
        covered = rows - _saved_by_cover(routes_of(layout), comm)
        if on_grid < min(covered, WORTHWHILE * rows):
            layout = grid
        else:
            summing |= covered < WORTHWHILE * rows
    routes = routes_of(layout)
    if not summing:
        return LaidOut(routes, layout.name)
    name = layout.name.replace("rows", "vertex-cut") + ", pre-aggregated" * (layout.columns > 1)
    if isinstance(routes, Halves):
        return LaidOut(replace(routes, expand=preaggregated(routes.expand, comm)), name)
    return LaidOut(preaggregated(routes, comm), name)


def best_layout(
    route: Route, placement: Placement, comm: Communicator, *, on_grid: bool
) -> tuple[Layout, int]:
    """Return the grid, or the layout by rows, that sends the fewest rows, and their number."""
    shapes = [comm.size // placement.grid] if placement.grid else grids(comm.size)
    relays = [False, True] if placement.relay is None else [placement.relay]
    layouts = [
        Layout(tuple(comm.node_of), columns, relay)
        for relay in (relays if has_relays(comm.node_of) else [False])
        for columns in (shapes if on_grid else [1])
    ]
    expanded = np.stack(np.broadcast_arrays(route.pack.indices, route.outgoing.ranks, comm.rank))
    targets, owners = reached(route.remote, route.incoming.ranks)
    folded, groups = (
        np.stack(np.broadcast_arrays(targets, comm.rank, owners)),
        groups_of(comm.node_of),
    )
    counts = comm.allreduce(
        np.array([each.rows_sent(expanded, folded, groups) for each in layouts])
    )
    best = np.argmin(counts / np.where([each.relay for each in layouts], WORTHWHILE, 1))
    return layouts[best], int(counts[best])


def _saved_by_cover(routes: Route | Halves, comm: Communicator) -> int:
    route = routes.expand if isinstance(routes, Halves) else routes
    by_source, groups = route.remote.T.tocsr(), groups_of(comm.node_of)
    far = [by_source[run] for peer, run in route.incoming if groups[peer] != groups[comm.rank]]
    saved = sum(edges.shape[0] - cover_size(edges) for edges in far)
    return int(comm.allreduce(np.array([saved]))[0])
