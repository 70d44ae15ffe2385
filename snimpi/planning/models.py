"""What a model computes, exchanges and keeps on one rank."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, pairwise

import numpy as np

from snimpi.backends.base import PRECISIONS
from snimpi.graph.store.manifest import Contents
from snimpi.halo.channel import Role
from snimpi.halo.options import Choice
from snimpi.halo.policy import Policy
from snimpi.models import MODELS
from snimpi.models.config import GraphTypes, ModelConfig
from snimpi.models.features import SPARSE_COST, stay_sparse
from snimpi.models.graph import COLUMNS_AT_ONCE
from snimpi.models.layer import Layer
from snimpi.models.model import Model
from snimpi.models.options import ModelOptions
from snimpi.planning.workload import FLOAT, PlannedExchange, Workload

SKIPPING_COST = 0.5  # of a product that skips the zeros of ReLU and dropout, against a full one
ROW_KERNEL_COST = 50  # multiply-adds per value, forward and backward together
GPU_EDGE_BYTES = 20  # there the matrices are multiplied out
CUT_EDGE_BYTES = 64  # in the routes of training, validation and test
ATTENTION_EDGE_BYTES, SLICED_EDGE_BYTES = 30, 12  # in those models' own copies of the edges
ATTENTION_COST = 4  # of an edge, against an SpMM's; from CPU epochs on products-like
LEARNED_COPIES = 5  # the rows, their gradient, two moments and the best rows
PROCESS_BYTES = 115 << 20  # Python, NumPy, SciPy, HDF5 and MPI


@dataclass(frozen=True)
class ModelCost:
    """The cost of a model whose layers aggregate, on any rank's workload of one graph."""

    contents: Contents
    options: ModelOptions
    ranks: int
    precision: str = "float32"
    on_cpu: bool = True

    @property
    def model(self) -> type[Model]:
        return MODELS[self.options.model]

    @property
    def attends(self) -> bool:
        return self.model.graph_layer.needs_entries

    @cached_property
    def config(self) -> ModelConfig:
        graph = self.contents
        return self.options.model_config(graph.features, graph.classes, GraphTypes.of(graph))

    @property
    def value_bytes(self) -> int:
        """The size of a value in the rows of features, activations and gradients."""
        return np.dtype(PRECISIONS[self.precision]).itemsize

    @property
    def trained(self) -> float:
        return self.contents.train_nodes / self.contents.nodes

    @property
    def aggregates_once(self) -> bool:
        """Whether the features are aggregated before training, and never again."""
        config, graph = self.config, self.contents
        sparse = stay_sparse(graph, self.options.normalize, graph.edges + graph.nodes)
        every_epoch = sparse and config.widths[0] >= config.widths[1]
        return self.model.first_sum_is_constant(config) and not every_epoch

    def takes(self, policy: type[Policy]) -> bool:
        return True

    def exchanges(self, load: Workload) -> list[PlannedExchange]:
        """Return an epoch's streams. A first layer that sums first needs no gradient."""
        widths, layers = self.config.widths, self.config.graph_layers[self.aggregates_once :]
        always = self.attends or self.config.learns_inputs
        return [
            self._exchange(load, index, backward)
            for index in layers
            for backward in (False, True)
            if index or not backward or always or widths[0] >= widths[1]
        ]

    def hops(self) -> list[tuple[int, Workload]]:
        """Return the widths and workloads of the SpMMs that belong to no exchange."""
        return []

    def dense_flops(self, load: Workload) -> float:
        """Return an epoch's dense work. Row kernels count as multiply-adds that take as long."""
        widths, skipping = self.config.widths, SKIPPING_COST if self.on_cpu else 1
        first, *later = (self._products(i) * a * b for i, (a, b) in enumerate(pairwise(widths)))
        takes_features = not (self.aggregates_once or self.config.learns_inputs)
        if takes_features and stay_sparse(self.contents, self.options.normalize):
            entries = self.contents.feature_entries / self.contents.nodes
            first = round(self._products(0) * SPARSE_COST * entries * widths[1])
        products = (1 + skipping) * first + (1 + 2 * skipping) * sum(later)
        return 2 * load.rows * (products + ROW_KERNEL_COST * sum(widths[1:]))

    def weights(self) -> int:
        config = self.config
        own = (self.model.layer_shapes(config, index).values() for index in config.graph_layers)
        plain = (self._products(i) > 0 for i in range(config.layers))
        shapes = [(a + 1, b) for a, b in compress(pairwise(config.widths), plain)]
        return sum(map(math.prod, chain(shapes, *own))) + config.input_features * config.widths[0]

    def memory_bytes(self, load: Workload, choices: tuple[Choice, Choice]) -> float:
        """Return a rank's peak memory under these forward and backward policies."""
        kept = 0.0
        for each in self.exchanges(load):
            choice = choices[each.role.backward]
            copies = choice.policy.cost(choice.settings, each.width, each.role).kept
            kept += copies * each.width * each.load.halo_rows
        if kept:  # and a layer's rows before their activation
            kept += self.options.hidden * load.rows
        if self.config.learned_types:
            kept += LEARNED_COPIES * self.config.widths[0] * load.rows
        return PROCESS_BYTES + self._exact_bytes(load) + FLOAT * kept

    def _exact_bytes(self, load: Workload) -> float:
        """Return the peak size of the rows and edges that a rank holds under `exact`."""
        if not self.attends:
            return self._held_bytes(load, 0)
        saved = sum(self.config.widths[index + 1] for index in self.config.graph_layers)
        held = replace(self, precision="float32")._held_bytes(load, ATTENTION_EDGE_BYTES)
        return held + FLOAT * saved * (load.rows + load.halo_rows)

    def _held_bytes(self, load: Workload, edge_bytes: int) -> float:
        graph, hidden = self.contents, self.options.hidden
        shared = 4 * (1 + graph.weighted) * (1 + graph.directed) if self.on_cpu else GPU_EDGE_BYTES
        edges = max(shared, edge_bytes) * load.edges + CUT_EDGE_BYTES * load.cut_edges
        exchanged = self.value_bytes * hidden * (1.5 * load.halo_rows + load.sent_rows)
        in_pieces = graph.features > COLUMNS_AT_ONCE
        loading = (FLOAT + self.value_bytes) * (graph.features + in_pieces * COLUMNS_AT_ONCE)
        row = max(self._feature_bytes() + self._layer_bytes(), self.aggregates_once * loading)
        return load.rows * row + exchanged + edges

    def _feature_bytes(self) -> float:
        """Return the size of a row's features. Sparse features are kept with their transpose."""
        graph, copies = self.contents, 1 + bool(self.config.input_dropout)
        if not self.aggregates_once and stay_sparse(graph, self.options.normalize):
            return copies * 4 * FLOAT * graph.feature_entries / graph.nodes
        copies = self._products(0) if self.aggregates_once else copies
        return copies * self.value_bytes * graph.features

    def _layer_bytes(self) -> float:
        """Return the size of a row's activations. Narrow logits fit into buffers that lie idle."""
        config, hidden = self.config, self.options.hidden
        buffers = config.layers + 1 + self.model.has_root + config.layer_norm * (config.layers - 1)
        return buffers * self.value_bytes * hidden + FLOAT * max(0, 2 * config.widths[-1] - hidden)

    def _products(self, layer: int) -> int:
        if layer not in self.config.graph_layers:
            return 1
        return 0 if self.model.only_learned_rows else 1 + self.model.has_root

    def _exchange(self, load: Workload, layer: int, backward: bool) -> PlannedExchange:
        """Return one stream. The last graph layer works only on the edges into training nodes.

        It moves the rows with such an edge, or on a linear layer's way back those nodes' own.
        """
        edges = rows = self.trained if layer == self.config.graph_layers[-1] else 1
        if (self.attends or not backward) and load.halo_rows:
            rows = 1 - (1 - edges) ** (load.cut_edges / load.halo_rows)
        moved = replace(load, halo_rows=rows * load.halo_rows, sent_rows=rows * load.sent_rows)
        role = Role(layer, backward, last=layer == self.config.layers - 1, linear=not self.attends)
        widths = self.config.widths[layer : layer + 2]
        if self.attends:  # which sends the transformed rows, and not the narrower side
            return PlannedExchange(widths[1], role, moved, ATTENTION_COST * edges)
        return PlannedExchange(
            widths[0] if self.model.reads_types else min(widths), role, moved, edges
        )


class SlicedCost(ModelCost):
    """The cost of propagating column slices, on a rank with the widest. It holds every edge."""

    @property
    def width(self) -> int:
        return math.ceil(self.contents.classes / self.ranks)

    def takes(self, policy: type[Policy]) -> bool:
        return not policy.omits_rows

    def exchanges(self, load: Workload) -> list[PlannedExchange]:
        """Return the streams: 0 takes all rows to the slices, 1 brings the training nodes' back."""
        own = load.rows * (self.contents.classes / self.width - 1)
        others = self.contents.nodes - load.rows
        streams = [
            (Role(0, False, last=True), 1, others, own),
            (Role(1, False, last=True), self.trained, own, others),
            (Role(1, True, last=True), self.trained, others, own),
            (Role(0, True, last=True), 1, own, others),
        ]
        return [
            PlannedExchange(self.width, role, Workload(0, 0, 0, moved * received, moved * sent), 0)
            for role, moved, received, sent in streams
        ]

    def hops(self) -> list[tuple[int, Workload]]:
        whole = Workload(self.contents.nodes, self.contents.edges, 0, 0, 0)
        return [(self.width, whole)] * 2 * (self.config.settings["hops"] or self.config.layers)

    def _exact_bytes(self, load: Workload) -> float:
        graph = self.contents
        held = Workload(load.rows, graph.edges + graph.nodes, 0, 0, 0)
        return self._held_bytes(held, SLICED_EDGE_BYTES) + 4 * FLOAT * self.width * graph.nodes


def cost_of(model: str) -> type[ModelCost]:
    """Return a model's class of costs. Without graph layers, it propagates column slices."""
    return SlicedCost if MODELS[model].graph_layer is Layer else ModelCost
