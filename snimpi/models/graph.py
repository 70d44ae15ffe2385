"""One rank's part as models use it. What they derive from it is made once and shared."""

from collections.abc import Callable
from functools import cached_property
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

COLUMNS_AT_ONCE = 128  # of the features' halo, which can be several times the part


class LocalGraph:
    """Networks keep what they need of it, so that the rest is freed once they are built."""

    def __init__(
        self,
        manifest: Manifest,
        part: Part,
        streams: Streams,
        features: Features,
        normalize: str,
        subgraph: HostArray | None = None,
    ) -> None:
        self.manifest, self.part, self.subgraph = manifest, part, subgraph
        self.rows = len(part.node_ids)
        self.node_ids = streams.backend.upload(part.node_ids)
        self._streams, self._backend = streams, streams.backend
        self._features, self._normalize = features, normalize
        self._shared: dict[Any, Any] = {}

    @classmethod
    def of(cls, manifest: Manifest, part: Part, streams: Streams, normalize: str) -> "LocalGraph":
        """The part's features are scaled already, as `normalize` says."""
        assert part.features is not None
        return cls(manifest, part, streams, part.features, normalize)

    def induced(self, nodes: HostArray) -> "LocalGraph":
        """The same rows, with only the edges between the nodes that each rank marks."""
        return LocalGraph(
            self.manifest, self.part, self._streams, self._features, self._normalize, nodes
        )

    def shared(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    def adjacency(self) -> Operator:
        """The edge weights, without loops."""
        part, comm = self.part, self._streams.comm
        whole = Operator.of_edges(part.edges, part.offsets, self.manifest.directed, comm)
        return whole if self.subgraph is None else whole.subgraph(self.subgraph)

    def aggregating_once_pays(self) -> bool:
        """Whether a dense product with aggregated features beats two sparse ones each epoch."""
        entries = self.manifest.edges + self.manifest.nodes
        return not stay_sparse(self.manifest, self._normalize, entries)

    def features(self, *, may_be_sparse: bool) -> Operand:
        if may_be_sparse and stay_sparse(self.manifest, self._normalize):
            return self._sparse_features
        return self._dense_features

    def aggregated_features(self, operator: Operator) -> DenseRows:
        return self.shared(("aggregated", operator), lambda: self._aggregate(operator))

    @cached_property
    def _sparse_features(self) -> SparseRows:
        return SparseRows.of(self._backend, csr_array(self._features))

    @cached_property
    def _dense_features(self) -> DenseRows:
        return DenseRows(self._backend, self._backend.store(dense(self._features)))

    def _aggregate(self, operator: Operator) -> DenseRows:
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
        return DenseRows(backend, result)
