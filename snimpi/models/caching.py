"""Cached dependencies (NeutronStar): a rank computes the first layer for some of its halo itself.

The next layer then needs no message for those rows, and their gradient goes straight into this
rank's share of the weights' gradient.
"""

import math
import weakref
from itertools import pairwise

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.operator import Operator, expanding
from snimpi.halo.placement.choice import CachedRow
from snimpi.halo.placement.layout import groups_of
from snimpi.halo.placement.options import Placement
from snimpi.halo.route import Route
from snimpi.models.config import ModelConfig
from snimpi.models.features import SPARSE_COST
from snimpi.models.graph import LocalGraph, Weigh
from snimpi.models.remote_features import ENTRY_BYTES, stacked
from snimpi.transport.sparse_rows import swap_sparse_rows

ROW_FLOPS = 100  # the row kernels' time for one value, as so many operations of a dense product
ROW_BUFFERS = 3  # of each width: a layer's result, its gradient, and one in the pool


class CachingGraph(LocalGraph):
    """The graph as the layers up to the first exchange see it: the cached rows follow the own."""

    def __init__(
        self, graph: LocalGraph, weigh: Weigh, placement: Placement, *, with_features: bool
    ) -> None:
        """A first layer that only takes the features' sum does without the features."""
        super().__init__(graph.manifest, graph.part, graph.streams, graph.normalize, graph.subgraph)
        self._graph = weakref.proxy(graph)  # which keeps this one, and must be free to go
        self._whole = graph.operator(weigh)
        route, comm = self._whole.forward, self._whole.comm
        groups = groups_of(comm.node_of)
        near = groups[route.incoming.ranks] == groups[comm.rank]
        edges = np.bincount(route.remote.indices, minlength=len(near))
        count = math.ceil(placement.cache * (len(near) if placement.cache_near else (~near).sum()))
        self._cached = np.zeros(len(near), bool)
        self._cached[np.lexsort((-edges, near))[:count]] = True  # far rows and hubs first
        self._route = route.keeping(route.tell_owners(self._cached, comm), self._cached)
        self.host_ids = self._with_cached(graph.host_ids)
        self.node_ids = self._backend.upload(self.host_ids)
        if with_features:
            positions = self._route.halo_positions(self.part.offsets, comm)
            self._features = stacked(self._features, graph.remote_features.of(positions))

    def operator(self, weigh: Weigh, multiplied_out: bool = False) -> Operator:
        return self.shared("operator", lambda: self._whole.caching(self._cached))

    def aggregated_features(self, weigh: Weigh) -> Array:
        return self.shared("aggregated", lambda: self._sums(weigh))

    def _sums(self, weigh: Weigh) -> Array:
        graph, backend, comm = self._graph, self._backend, self._whole.comm
        route, offsets = self._route, self.part.offsets
        own = backend.download(graph.aggregated_features(weigh))
        degrees = route.spread(np.diff(self.part.edges.indptr).astype(np.int32), comm)
        sent, made_here = _sum_bytes(
            graph, *comm.allreduce(np.array([len(degrees), degrees.sum()]))
        )
        if sent <= made_here:
            return backend.store(self._with_cached(own))
        edges = self._whole.forward.entries(offsets, comm)[route.pack.indices]
        edges = swap_sparse_rows(edges, route.outgoing.counts, comm)[0]
        cached = backend.download(graph.summed_features(expanding(edges, offsets, comm)))
        return backend.store(np.concatenate([own, cached]))

    def _with_cached(self, values: HostArray) -> HostArray:
        return np.concatenate([values, self._route.spread(values, self._whole.comm)])


def cached_row(
    config: ModelConfig, graph: LocalGraph, route: Route, layer: int, *, has_root: bool
) -> CachedRow:
    """Return what a halo row of `route` costs, if `layer` is the first to exchange rows."""
    manifest, comm = graph.manifest, graph.streams.comm
    widths, once = config.widths[: layer + 2], layer > config.graph_layers[0]
    inputs = float(manifest.features)
    if graph.sparse and not once:
        inputs = SPARSE_COST * manifest.feature_entries / manifest.nodes
    # A cached row takes the layers before this one, and this one's product unless that comes last.
    products = [
        (1 + has_root * (index < layer)) * a * b
        for index, (a, b) in enumerate(pairwise([inputs, *widths[1:]]))
    ]
    products = products[: layer + (widths[-2] > widths[-1])]
    setup = graph.remote_features.row_bytes
    if once:  # the features travel in any case
        rows = comm.allreduce(np.array([max(1, route.incoming.rows)]))[0]
        setup = min(_sum_bytes(graph, rows, rows * manifest.edges / manifest.nodes)) / rows
    return CachedRow(
        width=min(widths[-2:]),
        flops=3 * sum(products) + ROW_FLOPS * sum(widths[1:-1]),
        memory_bytes=4 * ((1 + has_root) * inputs + ROW_BUFFERS * sum(widths[1:])),
        setup_bytes=setup,
    )


def _sum_bytes(graph: LocalGraph, rows: float, edges: float) -> tuple[float, float]:
    """Estimate the bytes by which all ranks come by the aggregated features of so many halo rows.

    The owners either send those sums, or else the rows' `edges` and their sources' sparse features.
    """
    manifest, features = graph.manifest, graph.remote_features
    sources = min(edges, manifest.nodes * (manifest.parts - 1) - rows)
    made_here = ENTRY_BYTES * edges + features.row_bytes * sources if features.sparse else math.inf
    return 4 * manifest.features * rows, made_here
