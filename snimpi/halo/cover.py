"""Pre-aggregation (SuperGCN): across a cut edge goes either its source or a sum for its target.

A minimum vertex cover of each rank pair's cut edges gives the fewest rows.
"""

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack
from scipy.sparse.csgraph import breadth_first_order, maximum_bipartite_matching

from snimpi.backends.base import HostArray
from snimpi.halo.route import Route, keep_entries
from snimpi.halo.segments import Segments
from snimpi.transport.team import Team


def preaggregated(route: Route, team: Team) -> Route:
    """The same product, with each peer's segment made of some of its rows and then of sums."""
    by_source = route.remote.T.tocsr()
    splits = [_split(by_source[:0])] * team.size
    for peer, run in route.incoming:
        splits[peer] = _split(by_source[run])
    spreads, recipes = zip(*splits, strict=True)
    kept, lengths, sources, weights = map(team.alltoall, zip(*recipes, strict=True))

    packs = [route.pack[:0]] * team.size
    for peer, run in route.outgoing:
        starts = np.concatenate([[0], np.cumsum(lengths[peer])])
        shape = len(lengths[peer]), run.stop - run.start
        sums = csr_array((weights[peer], sources[peer], starts), shape=shape)
        packs[peer] = vstack([route.pack[run][kept[peer]], sums @ route.pack[run]], format="csr")
    return Route(
        vstack(packs, format="csr"),
        Segments.of(pack.shape[0] for pack in packs),
        Segments.of(spread.shape[0] for spread in spreads),
        route.local,
        vstack(spreads, format="csr").T.tocsr(),
    )


def _split(edges: csr_array) -> tuple[csr_array, tuple[HostArray, ...]]:
    """Of one peer's edges, sources × targets: where each new row goes, and how to make them."""
    kept = covering_sources(edges)
    sums = keep_entries(edges, np.repeat(~kept, np.diff(edges.indptr))).T.tocsr()
    lengths = np.diff(sums.indptr).astype(np.int32)
    summed = lengths > 0
    targets = eye_array(len(summed), dtype=np.float32, format="csr")[summed]
    recipe = kept, lengths[summed], sums.indices.astype(np.int32), sums.data
    return vstack([edges[kept], targets], format="csr"), recipe


def covering_sources(edges: csr_array) -> HostArray:
    """The rows in a minimum vertex cover, by König's theorem; the others' columns complete it."""
    count = edges.shape[0]
    if not edges.nnz:
        return np.zeros(count, bool)
    mate = maximum_bipartite_matching(edges, perm_type="row")  # each column's row, or -1
    unmatched = np.setdiff1d(np.arange(count), mate)
    # An alternating path goes from a row by any edge to that column's mate. The extra row leads
    # to all unmatched rows, and is where an unmatched column leads.
    steps = np.concatenate([np.where(mate < 0, count, mate)[edges.indices], unmatched])
    starts = np.append(edges.indptr, len(steps))
    paths = csr_array((np.ones(len(steps)), steps, starts), shape=(count + 1, count + 1))
    covering = np.ones(count + 1, bool)
    covering[breadth_first_order(paths, count, return_predecessors=False)] = False
    return covering[:count]
