"""Which of a route's halo rows are traced, and what is known of each."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import HostArray
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from snimpi.runs.trace.options import DEFAULT_ROWS, Selection, TraceOptions
from snimpi.transport.communicator import Communicator

NO_NODE = -1


@dataclass(frozen=True)
class TracedRows:
    index: HostArray  # into the halo
    incoming: Segments
    pack: csr_array  # makes, from this rank's rows, those that its peers trace
    outgoing: Segments
    facts: dict[str, HostArray]  # one value per traced row


def own_rows_as_halo(route: Route) -> Route:
    """Return the route by which a lone rank would send itself every row."""
    count = route.local.shape[1]
    everything, whole = gathering(np.arange(count, dtype=np.int32), count), Segments((count,))
    return replace(route, pack=everything, outgoing=whole, incoming=whole, remote=route.local.whole)


def choose_rows(
    route: Route, node_ids: HostArray, options: TraceOptions, comm: Communicator
) -> TracedRows:
    """Choose halo rows to trace among those that have an edge, and tell their owners."""
    from_nodes, to_nodes = _between_nodes(route, len(node_ids), comm)
    sent_ids = _only_entry(route.pack, node_ids if from_nodes else None, unweighted=True)
    ids = np.concatenate(comm.alltoall(route.outgoing.split(sent_ids), "trace"))
    edges = np.bincount(route.remote.indices, minlength=route.incoming.rows)
    index = _draw(ids, edges, options, comm)

    chosen = np.zeros(route.incoming.rows, bool)
    chosen[index] = True
    sent = np.concatenate(comm.alltoall(route.incoming.split(chosen), "trace"))
    place = np.empty(len(edges))
    place[np.argsort(-edges, kind="stable")] = np.arange(len(edges))
    facts = {
        "node_id": ids[index],
        "target_id": _only_entry(route.remote[:, index].T.tocsr(), node_ids if to_nodes else None),
        "owner": np.repeat(np.arange(comm.size, dtype=np.int32), route.incoming.counts)[index],
        "edges": edges[index],
        "least_ratio": (place[index] + 0.5) / max(1, len(edges)),
    }
    incoming, outgoing = route.incoming.subset(chosen), route.outgoing.subset(sent)
    return TracedRows(index, incoming, route.pack[sent], outgoing, facts)


def _draw(ids: HostArray, edges: HostArray, options: TraceOptions, comm: Communicator) -> HostArray:
    eligible, most = edges > 0, options.trace_rows
    if options.trace_nodes:
        eligible &= Selection(options.trace_nodes, "trace_nodes").marks(ids)
    else:
        most = most or DEFAULT_ROWS
    order = np.random.default_rng(0).permutation(len(ids))  # so that the layers trace alike
    share = most and most // comm.size + (comm.rank < most % comm.size)
    return np.sort(order[eligible[order]][:share]).astype(np.int32)


def _between_nodes(route: Route, nodes: int, comm: Communicator) -> tuple[bool, bool]:
    """Whether the route's operand rows, and its result rows, are every rank's own nodes.

    Equal counts can be chance: a route that returns gradients is told by having no local edges.
    """
    own = (*(size == nodes for size in route.local.shape), route.local.nnz > 0)
    results, operands, has_local_edges = zip(*comm.allgather(own, "trace"), strict=True)
    return all(results) and all(operands) and any(has_local_edges), all(results)


def _only_entry(matrix: csr_array, ids: HostArray | None, unweighted: bool = False) -> HostArray:
    """Return the id of each row's only column, or NO_NODE if the row has several or none."""
    found = np.full(matrix.shape[0], NO_NODE, np.int64)
    if ids is not None:
        rows = np.flatnonzero(np.diff(matrix.indptr) == 1)
        if unweighted:
            rows = rows[matrix.data[matrix.indptr[rows]] == 1]
        found[rows] = ids[matrix.indices[matrix.indptr[rows]]]
    return found
