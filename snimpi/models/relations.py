"""The mean over each relation's edges, as one route, so that a row travels once for all of them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import HostArray
from snimpi.backends.factored import Factored
from snimpi.halo.operator import Operator, expanding
from snimpi.halo.route import Route, Sums
from snimpi.models.config import GraphTypes
from snimpi.models.features import inverse
from snimpi.models.graph import LocalGraph
from snimpi.transport.communicator import Communicator


@dataclass(frozen=True, eq=False, kw_only=True)
class RelationRoute(Route):
    """Has a result row for each relation and target that an edge joins, relation after relation."""

    relations: HostArray  # of each result row
    targets: HostArray

    @classmethod
    def of(cls, route: Route, relations: HostArray, targets: HostArray) -> "RelationRoute":
        parts = route.pack, route.outgoing, route.incoming, route.local, route.remote
        return cls(*parts, relations=relations, targets=targets)

    def both_ways(self, comm: Communicator) -> Operator:
        """Gradients go back as one sum for each halo row. Policies need the weight of that sum."""
        back = self.transpose()
        sums = np.diff(back.pack.indptr).astype(np.int32), back.masses()[0]
        back = replace(back, sums=Sums(*(self.tell_owners(each, comm) for each in sums)))
        return Operator(self, back, comm)


def relation_route(
    graph: LocalGraph, types: GraphTypes, used: HostArray | None = None
) -> RelationRoute:
    """Return the route of the means into the own rows that are `used`, or into all."""
    comm, offsets, rows = graph.streams.comm, graph.part.offsets, len(graph.host_ids)
    sources, targets, relations, weights = _edges(graph, types)
    kept = np.ones(len(targets), bool) if used is None else used[targets]
    if graph.cut_off:
        kept &= (offsets[comm.rank] <= sources) & (sources < offsets[comm.rank + 1])
    if graph.subgraph is not None:
        kept &= graph.subgraph[targets]
    pairs, places = np.unique((relations * rows + targets)[kept], return_inverse=True)
    edges = csr_array((weights[kept], (places, sources[kept])), shape=(len(pairs), offsets[-1]))
    route = expanding(edges, offsets, comm)
    if graph.subgraph is not None:
        route = route.only_columns(graph.subgraph, comm).compact(comm)
    degrees = Operator(route, route, comm).row_sums()
    route = route.scaled(inverse(degrees), np.ones(rows, np.float32), comm)
    route = replace(route, local=Factored(route.local.whole))
    return RelationRoute.of(route, *np.divmod(pairs, max(1, rows)))


def _edges(graph: LocalGraph, types: GraphTypes) -> tuple[HostArray, ...]:
    """Return each edge's source position, own target row, relation and weight."""
    part = graph.part
    if not types.edges:
        edges = part.edges.tocoo()
        return edges.col, edges.row, np.zeros(edges.nnz, np.int64), edges.data
    assert part.typed_edges is not None
    assert part.edge_reversed is not None
    relations = types.numbers(types.edges, graph.manifest.edge_type_names)[part.edge_type]
    weights = part.typed_weights
    return (
        *part.typed_edges,
        relations + len(types.edges) * (part.edge_reversed & types.reversed),
        np.ones(len(relations), np.float32) if weights is None else weights,
    )
