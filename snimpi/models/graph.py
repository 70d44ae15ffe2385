"""One rank's part as models use it. What they derive from it is made once and shared."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import Array, HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.halo.route import Route
from snimpi.halo.streams import Streams
from snimpi.models.features import Features, dense, stay_sparse
from snimpi.models.operands import DenseRows, Operand, SparseRows
from snimpi.models.remote_features import RemoteFeatures

T = TypeVar("T")
Weigh = Callable[[Operator], Operator]  # from the adjacency to the matrix that a model sums by

COLUMNS_AT_ONCE = 128  # of the features' halo, which can be several times the part


class LocalGraph:
    """Steps keep what they need of the graph, so that the rest is freed once they are built."""

    def __init__(
        self,
        manifest: Manifest,
        part: Part,
        streams: Streams,
        normalize: str,
        subgraph: HostArray | None = None,
    ) -> None:
        """The features are scaled already. `subgraph` keeps only the edges between its nodes."""
        assert part.features is not None
        self.manifest, self.part, self.subgraph = manifest, part, subgraph
        self.host_ids, self.node_ids = part.node_ids, streams.backend.upload(part.node_ids)
        self.streams, self._backend = streams, streams.backend
        self._features, self.normalize = part.features, normalize
        self._shared: dict[Any, Any] = {}
        self.cut_off = False  # whether the edges from other ranks are left out
        self.first_aggregate: Callable[[], Array] | None = None  # if a sampler has begun it

    def own_part(self) -> "LocalGraph":
        """Return the graph without the edges between ranks. Its first aggregate still has them."""
        other = copy.copy(self)
        other.cut_off = True
        return other

    def shared(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    def operator(self, weigh: Weigh, multiplied_out: bool = False) -> Operator:
        return self._operator(weigh, multiplied_out, self.cut_off)

    def _operator(self, weigh: Weigh, multiplied_out: bool, cut_off: bool) -> Operator:
        def make() -> Operator:
            part, comm = self.part, self.streams.comm
            edges = Operator.of_edges(part.edges, part.offsets, self.manifest.directed, comm)
            edges = edges if self.subgraph is None else edges.subgraph(self.subgraph)
            weighed = weigh(edges.local() if cut_off else edges)
            return weighed.multiplied_out() if multiplied_out else weighed

        return self.shared((weigh, multiplied_out, cut_off), make)

    @property
    def sparse(self) -> bool:
        """Whether the features are cheaper to use as a sparse matrix."""
        return stay_sparse(self.manifest, self.normalize)

    def aggregating_once_pays(self) -> bool:
        """Whether a dense product with aggregated features beats two sparse ones each epoch."""
        entries = self.manifest.edges + self.manifest.nodes
        return not stay_sparse(self.manifest, self.normalize, entries)

    def features(self, *, may_be_sparse: bool) -> Operand:
        backend, features = self._backend, self._features
        if may_be_sparse and self.sparse:
            return self.shared("sparse", lambda: SparseRows.of(backend, csr_array(features)))
        return self.shared("dense", lambda: DenseRows(backend, backend.store(dense(features))))

    def aggregated_features(self, weigh: Weigh) -> Array:
        make = self.first_aggregate or (
            lambda: self._aggregate(self._operator(weigh, False, False))
        )
        return self.shared(("aggregated", weigh), make)

    @cached_property
    def remote_features(self) -> RemoteFeatures:
        return RemoteFeatures(self._features, self.part.offsets, self.streams.comm)

    def summed_features(self, route: Route) -> Array:
        """Return the route's product with the features. Only those new to this rank travel."""
        backend = self._backend
        halo = self.remote_features.of(route.halo_positions(self.part.offsets, self.streams.comm))

        def product(own: Array, columns: slice) -> Array:
            out = backend.rows(route.local.shape[0], own.shape[1])
            backend.spmm(backend.resident(route.local), own, out)
            backend.spmm(
                backend.resident(route.remote), self._on_device(halo, columns), out, add=True
            )
            return out

        return self._by_columns(route.local.shape[0], product)

    def _aggregate(self, operator: Operator) -> Array:
        if self.streams.comm.size > 1 and (
            self.remote_features.sparse or self.remote_features.fetched
        ):
            return self.summed_features(operator.forward)
        setup = self.streams.exact("setup")
        return self._by_columns(
            len(self.host_ids),
            lambda own, _: Aggregate(setup, operator, own.shape[1], 0).forward(own),
        )

    def _on_device(self, features: Features, columns: slice) -> Array:
        some = features if features.shape[1] <= COLUMNS_AT_ONCE else features[:, columns]
        return self._backend.cast(self._backend.upload(dense(some)), self._backend.row_type)

    def _by_columns(self, rows: int, product: Callable[[Array, slice], Array]) -> Array:
        """Join the `product`'s results for a few of the own features' columns at a time."""
        backend, width = self._backend, self._features.shape[1]

        def piece(start: int) -> Array:
            columns = slice(start, start + COLUMNS_AT_ONCE)
            return product(self._on_device(self._features, columns), columns)

        if width <= COLUMNS_AT_ONCE:
            result = piece(0)
        else:
            whole = np.empty((rows, width), backend.row_type)
            for start in range(0, width, COLUMNS_AT_ONCE):
                whole[:, start : start + COLUMNS_AT_ONCE] = backend.download(piece(start))
            result = backend.store(whole)
        backend.trim()
        return result
