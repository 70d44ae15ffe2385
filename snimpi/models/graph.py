"""One rank's part as models use it. What they derive from it is made once and shared."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import Array, HostArray
from snimpi.graph.part import Manifest, Part
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.halo.streams import Streams
from snimpi.models.features import Features, dense, stay_sparse
from snimpi.models.operands import DenseRows, Operand, SparseRows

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
        self._streams, self._backend = streams, streams.backend
        self._features, self._normalize = part.features, normalize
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
            part, comm = self.part, self._streams.comm
            edges = Operator.of_edges(part.edges, part.offsets, self.manifest.directed, comm)
            edges = edges if self.subgraph is None else edges.subgraph(self.subgraph)
            weighed = weigh(edges.local() if cut_off else edges)
            return weighed.multiplied_out() if multiplied_out else weighed

        return self.shared((weigh, multiplied_out, cut_off), make)

    @property
    def sparse(self) -> bool:
        """Whether the features are cheaper to use as a sparse matrix."""
        return stay_sparse(self.manifest, self._normalize)

    def aggregating_once_pays(self) -> bool:
        """Whether a dense product with aggregated features beats two sparse ones each epoch."""
        entries = self.manifest.edges + self.manifest.nodes
        return not stay_sparse(self.manifest, self._normalize, entries)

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

    def _aggregate(self, operator: Operator) -> Array:
        backend, setup, width = self._backend, self._streams.exact("setup"), self._features.shape[1]

        def aggregated(features: Features) -> Array:
            aggregate = Aggregate(setup, operator, features.shape[1], 0)
            return aggregate.forward(
                backend.cast(backend.upload(dense(features)), backend.row_type)
            )

        if width <= COLUMNS_AT_ONCE:
            result = aggregated(self._features)
        else:
            whole = np.empty(self._features.shape, backend.row_type)
            for start in range(0, width, COLUMNS_AT_ONCE):
                columns = slice(start, start + COLUMNS_AT_ONCE)
                whole[:, columns] = backend.download(aggregated(self._features[:, columns]))
            result = backend.store(whole)
        backend.trim()
        return result
