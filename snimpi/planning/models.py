"""What each model computes, exchanges and keeps on one rank's share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from snimpi.backends.base import PRECISIONS
from snimpi.graph.store.manifest import Contents
from snimpi.halo.channel import Role
from snimpi.halo.policy import Policy
from snimpi.models.config import ModelConfig
from snimpi.models.features import SPARSE_COST, stay_sparse
from snimpi.models.graph import COLUMNS_AT_ONCE
from snimpi.models.options import ModelOptions
from snimpi.planning.workload import FLOAT, PlannedExchange, Share

SKIPPING_COST = 0.5  # of a product that skips the zeros of ReLU and dropout, against a full one
ROW_KERNEL_COST = 50  # multiply-adds per value, forward and backward together
GPU_EDGE_BYTES = 20  # there the matrices are multiplied out
CUT_EDGE_BYTES = 64  # in the routes of training, validation and test


@dataclass(frozen=True)
class Gcn:
    """The model's cost on any share of one graph. The others differ from it."""

    contents: Contents
    options: ModelOptions
    ranks: int
    precision: str = "float32"
    on_cpu: bool = True

    products: ClassVar[int] = 1  # dense ones in a graph layer
    edge_bytes: ClassVar[int] = 0  # of a model's own copies of the edges

    @cached_property
    def design(self) -> ModelConfig:
        return self.options.model_config(self.contents.features, self.contents.classes)

    @property
    def value_bytes(self) -> int:
        """In the rows of features, activations and gradients."""
        return np.dtype(PRECISIONS[self.precision]).itemsize

    @property
    def trained(self) -> float:
        return self.contents.train_nodes / self.contents.nodes

    @property
    def aggregates_once(self) -> bool:
        """Whether the features are aggregated before training, and never again."""
        design, graph = self.design, self.contents
        sparse = stay_sparse(graph, self.options.normalize, graph.edges + graph.nodes)
        every_epoch = design.input_dropout or (sparse and design.widths[0] >= design.widths[1])
        return 0 in design.graph_layers and not every_epoch

    def takes(self, policy: type[Policy]) -> bool:
        return True

    def exchanges(self, share: Share) -> list[PlannedExchange]:
        widths = self.design.widths
        return [
            self._exchange(share, index, min(widths[index : index + 2]), backward)
            for index in self.design.graph_layers[self.aggregates_once :]
            for backward in (False, True)
            if index or not backward or widths[0] >= widths[1]
        ]

    def hops(self) -> list[tuple[int, Share]]:
        """The widths and sizes of the SpMMs that belong to no exchange."""
        return []

    def dense_flops(self, share: Share) -> float:
        """Row kernels are counted as the multiply-adds that take as long."""
        widths, skipping = self.design.widths, SKIPPING_COST if self.on_cpu else 1
        first, *later = (self._count(i) * a * b for i, (a, b) in enumerate(pairwise(widths)))
        if not self.aggregates_once and stay_sparse(self.contents, self.options.normalize):
            entries = self.contents.feature_entries / self.contents.nodes
            first = round(self._count(0) * SPARSE_COST * entries * widths[1])
        products = (1 + skipping) * first + (1 + 2 * skipping) * sum(later)
        return 2 * share.rows * (products + ROW_KERNEL_COST * sum(widths[1:]))

    def weights(self) -> int:
        pairs = enumerate(pairwise(self.design.widths))
        return sum((self._count(index) * a + 1) * b for index, (a, b) in pairs)

    def exact_bytes(self, share: Share) -> float:
        """Of the rows and edges that a rank holds under `exact`, at their peak."""
        graph, hidden = self.contents, self.options.hidden
        shared = 4 * (1 + graph.weighted) * (1 + graph.directed) if self.on_cpu else GPU_EDGE_BYTES
        edges = max(shared, self.edge_bytes) * share.edges + CUT_EDGE_BYTES * share.cut_edges
        exchanged = self.value_bytes * hidden * (1.5 * share.halo_rows + share.sent_rows)
        in_pieces = graph.features > COLUMNS_AT_ONCE
        loading = (FLOAT + self.value_bytes) * (graph.features + in_pieces * COLUMNS_AT_ONCE)
        row = max(self._feature_bytes() + self._layer_bytes(), self.aggregates_once * loading)
        return share.rows * row + exchanged + edges

    def _feature_bytes(self) -> float:
        """In a row. Sparse features are kept with their transpose."""
        graph, copies = self.contents, 1 + bool(self.design.input_dropout)
        if not self.aggregates_once and stay_sparse(graph, self.options.normalize):
            return copies * 4 * FLOAT * graph.feature_entries / graph.nodes
        return (
            (self.products if self.aggregates_once else copies) * self.value_bytes * graph.features
        )

    def _layer_bytes(self) -> float:
        """In a row. Narrow logits fit into buffers that lie idle."""
        design, hidden = self.design, self.options.hidden
        buffers = design.layers + self.products + design.layer_norm * (design.layers - 1)
        return buffers * self.value_bytes * hidden + FLOAT * max(0, 2 * design.widths[-1] - hidden)

    def _count(self, layer: int) -> int:
        return self.products if layer in self.design.graph_layers else 1

    def _exchange(self, share: Share, layer: int, width: int, backward: bool) -> PlannedExchange:
        """The last graph layer works only on the edges into training nodes.

        Forward it moves the rows with such an edge, and backward those nodes' own.
        """
        edges = rows = self.trained if layer == self.design.graph_layers[-1] else 1
        if not backward and share.halo_rows:
            rows = 1 - (1 - edges) ** (share.cut_edges / share.halo_rows)
        moved = replace(share, halo_rows=rows * share.halo_rows, sent_rows=rows * share.sent_rows)
        return PlannedExchange(
            width, Role(layer, backward, last=layer == self.design.layers - 1), moved, edges
        )


class Sage(Gcn):
    products = 2


class Gat(Gcn):
    EDGE_COST = 4  # of attention against an SpMM, from CPU epochs on products-like

    aggregates_once = False
    edge_bytes = 30

    def exchanges(self, share: Share) -> list[PlannedExchange]:
        """The transformed rows travel, and their gradients return by the same route."""
        layers = self.design.graph_layers
        forward = (self._exchange(share, i, self.design.widths[i + 1], False) for i in layers)
        return [
            replace(
                each,
                role=replace(each.role, backward=backward, linear=False),
                edge_share=self.EDGE_COST * each.edge_share,
            )
            for each in forward
            for backward in (False, True)
        ]

    def exact_bytes(self, share: Share) -> float:
        saved = sum(self.design.widths[index + 1] for index in self.design.graph_layers)
        widened = replace(self, precision="float32")  # as attention is
        return Gcn.exact_bytes(widened, share) + FLOAT * saved * (share.rows + share.halo_rows)


class Decoupled(Gcn):
    """Of a rank with the widest slice. It holds every edge, so no cut matters."""

    aggregates_once = False
    edge_bytes = 12

    @property
    def width(self) -> int:
        return math.ceil(self.contents.classes / self.ranks)

    def takes(self, policy: type[Policy]) -> bool:
        return not policy.omits_rows

    def exchanges(self, share: Share) -> list[PlannedExchange]:
        """Stream 0 takes all rows to the slices, and 1 brings the training nodes' back."""
        own = share.rows * (self.contents.classes / self.width - 1)
        others = self.contents.nodes - share.rows
        streams = [
            (Role(0, False, last=True), 1, others, own),
            (Role(1, False, last=True), self.trained, own, others),
            (Role(1, True, last=True), self.trained, others, own),
            (Role(0, True, last=True), 1, own, others),
        ]
        return [
            PlannedExchange(self.width, role, Share(0, 0, 0, moved * received, moved * sent), 0)
            for role, moved, received, sent in streams
        ]

    def hops(self) -> list[tuple[int, Share]]:
        whole = Share(self.contents.nodes, self.contents.edges, 0, 0, 0)
        return [(self.width, whole)] * 2 * (self.design.settings["hops"] or self.design.layers)

    def exact_bytes(self, share: Share) -> float:
        graph = self.contents
        held = Share(share.rows, graph.edges + graph.nodes, 0, 0, 0)
        return super().exact_bytes(held) + 4 * FLOAT * self.width * graph.nodes


COSTS: dict[str, type[Gcn]] = {"gcn": Gcn, "sage": Sage, "gat": Gat, "decoupled": Decoupled}
