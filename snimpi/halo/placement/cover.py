"""Pre-aggregation (SuperGCN): across a cut edge goes either its source or a sum for its target.

A minimum vertex cover of each rank pair's cut edges gives the fewest rows.
"""

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import breadth_first_order, maximum_bipartite_matching

from snimpi.backends.base import HostArray
from snimpi.backends.factored import keep_entries
from snimpi.halo.route import Route, Sums, gathering
from snimpi.halo.segments import Segments
from snimpi.transport.communicator import Communicator


def preaggregated(route: Route, comm: Communicator) -> Route:
    """Return an equivalent route, on which each peer sends some of its rows and then sums."""
    by_source = route.remote.T.tocsr()
    splits = [_split(by_source[:0])] * comm.size
    for peer, run in route.incoming:
        splits[peer] = _split(by_source[run])
    spreads, recipes, sums = zip(*splits, strict=True)
    kept, lengths, sources, weights = map(comm.alltoall, zip(*recipes, strict=True))

    packs = [route.pack[:0]] * comm.size
    for peer, run in route.outgoing:
        starts = np.concatenate([[0], np.cumsum(lengths[peer])])
        rows = route.pack[run]
        summing = rows.indices[sources[peer]], starts  # the route gathers
        adding = csr_array((weights[peer], *summing), shape=(len(starts) - 1, rows.shape[1]))
        packs[peer] = vstack([rows[kept[peer]], adding], format="csr")
    return Route(
        vstack(packs, format="csr"),
        Segments.of(pack.shape[0] for pack in packs),
        Segments.of(spread.shape[0] for spread in spreads),
        route.local,
        vstack(spreads, format="csr").T.tocsr(),
        Sums(*map(np.concatenate, zip(*sums, strict=True))),
    )


def _split(edges: csr_array) -> tuple[csr_array, tuple[HostArray, ...], Sums]:
    """Split one peer's edges (sources × targets) into rows sent as they are, and sums.

    Return the targets of each row sent, the recipe by which the peer makes them, and their sums.
    """
    targets, reached = _reached(edges)
    kept = covering_sources(reached)
    sums = keep_entries(reached, np.repeat(~kept, np.diff(edges.indptr))).T.tocsr()
    lengths = np.diff(sums.indptr).astype(np.int32)
    summed, ones = lengths > 0, np.ones(kept.sum(), np.float32)
    recipe = kept, lengths[summed], sums.indices.astype(np.int32), sums.data
    facts = Sums(np.append(ones, lengths[summed]).astype(int), np.append(ones, sums.sum(1)[summed]))
    spread = vstack([edges[kept], gathering(targets[summed], edges.shape[1])], format="csr")
    return spread, recipe, facts


def cover_size(edges: csr_array) -> int:
    """Count the rows that one peer's edges (sources × targets) take when pre-aggregated."""
    reached = _reached(edges)[1]
    graph = _pattern(reached.indices, reached.indptr, reached.shape)
    return int(np.count_nonzero(maximum_bipartite_matching(graph) >= 0))


def _reached(edges: csr_array) -> tuple[HostArray, csr_array]:
    """Keep only the targets that have edges, or the work would grow as peers × own rows."""
    targets, columns = np.unique(edges.indices, return_inverse=True)
    return targets, csr_array((edges.data, columns, edges.indptr), (edges.shape[0], len(targets)))


def covering_sources(edges: csr_array) -> HostArray:
    """Mark the rows of a minimum vertex cover (König's theorem). Columns complete the cover."""
    count = edges.shape[0]
    if not edges.nnz:
        return np.zeros(count, bool)
    graph = _pattern(edges.indices, edges.indptr, edges.shape)
    mate = maximum_bipartite_matching(graph, perm_type="row")  # each column's row, or -1
    unmatched = np.setdiff1d(np.arange(count), mate)
    # An alternating path goes from a row by any edge to that column's mate. The extra row leads
    # to all unmatched rows, and is where an unmatched column leads.
    steps = np.concatenate([np.where(mate < 0, count, mate)[edges.indices], unmatched])
    starts = np.append(edges.indptr, len(steps))
    paths = _pattern(steps, starts, (count + 1, count + 1))
    covering = np.ones(count + 1, bool)
    covering[breadth_first_order(paths, count, return_predecessors=False)] = False
    return covering[:count]


def _pattern(indices: HostArray, starts: HostArray, shape: tuple[int, int]) -> csr_array:
    """Return a graph with int32 indices, the only kind that SciPy 1.13 and 1.14 search."""
    ones = np.ones(len(indices), bool)
    return csr_array((ones, indices.astype(np.int32), starts.astype(np.int32)), shape=shape)
