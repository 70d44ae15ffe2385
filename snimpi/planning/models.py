"""What a model computes and exchanges on one rank."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, pairwise

import numpy as np

from snimpi.backends.base import PRECISIONS
from snimpi.graph.store.manifest import Contents
from snimpi.halo.channel import Role
from snimpi.halo.options import Choice
from snimpi.halo.placement.options import Placement
from snimpi.halo.policy import Policy
from snimpi.models import MODELS
from snimpi.models.config import GraphTypes, ModelConfig
from snimpi.models.features import SPARSE_COST, stay_sparse
from snimpi.models.layer import Layer
from snimpi.models.model import Model
from snimpi.planning.options import GIGA, PAYLOAD_SHARE, PlanOptions
from snimpi.planning.routes import Routes
from snimpi.planning.workload import FLOAT, PlannedExchange, Workload
from snimpi.sampling.options import BATCH_SIZE
from snimpi.sampling.work import BlockSize, block_sizes
from snimpi.tasks.base import NEGATIVES
from snimpi.tasks.links.loss import LARGEST_POOL

SKIPPING_COST = 0.5  # of a product that skips the zeros of ReLU and dropout, against a full one
ROW_KERNEL_COST = 50  # multiply-adds per value, forward and backward together
ATTENTION_COST = 4  # of an edge, against an SpMM's; from CPU epochs on products-like
PAIR_PASSES = 3  # over a step's edges and negatives: their scores, and the gradients of both ends


@dataclass(frozen=True)
class ModelCost:
    """The cost of a model whose layers aggregate, on any rank's workload of one graph."""

    contents: Contents
    options: PlanOptions
    ranks: int
    placement: Placement = field(default_factory=Placement)

    @property
    def model(self) -> type[Model]:
        return MODELS[self.options.model]

    @property
    def attends(self) -> bool:
        return self.model.graph_layer.needs_entries

    @cached_property
    def config(self) -> ModelConfig:
        graph, options = self.contents, self.options
        classes = 0 if options.links else graph.classes
        return options.model_config(graph.features, classes, GraphTypes.of(graph))

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.ranks, self.options.ranks_per_node, self.placement)

    @property
    def value_bytes(self) -> int:
        """The size of a value in the rows of features, activations and gradients."""
        return np.dtype(PRECISIONS[self.options.precision]).itemsize

    @property
    def trained(self) -> float:
        return 1 if self.options.links else self.contents.train_nodes / self.contents.nodes

    @property
    def aggregates_once(self) -> bool:
        """Whether the features are aggregated before training, and never again."""
        config, graph = self.config, self.contents
        sparse = stay_sparse(graph, self.options.normalize, graph.edges + graph.nodes)
        every_epoch = sparse and config.widths[0] >= config.widths[1]
        return self.model.first_sum_is_constant(config) and not every_epoch

    @property
    def exchanging(self) -> range:
        """The layers that exchange rows in every epoch. The first one's halo can be cached."""
        return self.config.graph_layers[self.aggregates_once :]

    @cached_property
    def blocks(self) -> list[BlockSize]:
        """The blocks of a sampled step, over all ranks. One on links also computes the targets."""
        options, graph = self.options, self.contents
        batch = float(options.batch_size or BATCH_SIZE)
        if options.links:
            drawn = batch * (1 + graph.edges / graph.nodes)
            batch -= (graph.nodes - batch) * math.expm1(-drawn / graph.nodes)
        graph = replace(graph, train_nodes=math.ceil(self.trained * graph.nodes))
        fanouts = options.fanouts(options.layers)
        return block_sizes(self.model, self.config, graph, max(1, round(batch)), fanouts)

    def takes(self, policy: type[Policy]) -> bool:
        return True

    def cached_rows(self, load: Workload) -> float:
        return self.routes.cached_share * load.halo_rows if self.exchanging else 0

    def lossy_share(self, exchange: PlannedExchange, choice: Choice) -> float:
        """Return the share of a stream's rows that its policy applies to. The others are exact."""
        return exchange.far_share if self.routes.nodes > 1 or choice.policy.spares_own_node else 1

    def exchanges(self, load: Workload) -> list[PlannedExchange]:
        """Return an epoch's streams. A first layer that sums first needs no gradient."""
        widths, always = self.config.widths, self.attends or self.config.learns_inputs
        return [
            self._exchange(load, index, backward)
            for index in self.exchanging
            for backward in (False, True)
            if index or not backward or always or widths[0] >= widths[1]
        ]

    def scored(self, load: Workload) -> Workload:
        """Return the edges that a whole-graph step on links scores, and the rows it fetches."""
        pool = min(LARGEST_POOL, self.contents.nodes) * (1 - 1 / self.ranks)
        fetched = min(load.halo_rows + pool, self.contents.nodes - load.rows)
        return Workload(load.rows, load.edges, 0, fetched, fetched)

    def hops(self, load: Workload) -> list[tuple[int, Workload]]:
        """Return the widths and workloads of the SpMMs that belong to no exchange."""
        return [(self.config.widths[-1], self.scored(load))] * PAIR_PASSES * self.options.links

    def dense_flops(self, load: Workload) -> float:
        """Return an epoch's dense work. Row kernels count as multiply-adds that take as long."""
        widths, skipping = self.config.widths, 1 if self.options.gpu else SKIPPING_COST
        first, *later = (self.products(i) * a * b for i, (a, b) in enumerate(pairwise(widths)))
        takes_features = not (self.aggregates_once or self.config.learns_inputs)
        if takes_features and stay_sparse(self.contents, self.options.normalize):
            entries = self.contents.feature_entries / self.contents.nodes
            first = round(self.products(0) * SPARSE_COST * entries * widths[1])
        products = [(1 + skipping) * first, *((1 + 2 * skipping) * each for each in later)]
        work = [each + ROW_KERNEL_COST * w for each, w in zip(products, widths[1:], strict=True)]
        cached = self.cached_rows(load) * sum(work[: self.exchanging.start + 1])
        drawn = self.options.links * (self.options.negatives or NEGATIVES["softmax"]) * widths[-1]
        return 2 * (load.rows * (sum(work) + PAIR_PASSES * drawn) + cached)

    def weights(self) -> int:
        config = self.config
        own = (self.model.layer_shapes(config, index).values() for index in config.graph_layers)
        plain = (self.products(i) > 0 for i in range(config.layers))
        shapes = [(a + 1, b) for a, b in compress(pairwise(config.widths), plain)]
        return sum(map(math.prod, chain(shapes, *own))) + config.input_features * config.widths[0]

    def sending_seconds(self, far_bytes: float, near_bytes: float) -> float:
        """Return the time of a rank's messages, while its node's other ranks send as much."""
        port = self.options.link_gbps / min(self.ranks, self.options.ranks_per_node)
        gigabits = 8 / PAYLOAD_SHARE / GIGA
        return gigabits * max(far_bytes / port, near_bytes / self.options.node_gbps)

    def summing_seconds(self) -> float:
        """Return the time of the weights' all-reduce. A ring leaves each node once."""
        size, routes = 2 * (1 - 1 / self.ranks) * FLOAT * self.weights(), self.routes
        sending = self.sending_seconds((routes.nodes > 1) * size / routes.node_ranks, size)
        return sending + 2 * math.log2(self.ranks) * self.options.latency_us / 1e6

    def products(self, layer: int) -> int:
        """Return the number of a layer's dense products."""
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
        moved, far = self.routes.of(moved, cached=layer == self.exchanging.start)
        role = Role(layer, backward, last=layer == self.config.layers - 1, linear=not self.attends)
        widths = self.config.widths[layer : layer + 2]
        if self.attends:  # which sends the transformed rows, and not the narrower side
            return PlannedExchange(widths[1], role, moved, ATTENTION_COST * edges, far)
        width = widths[0] if self.model.reads_types else min(widths)
        return PlannedExchange(width, role, moved, edges, far)


class SlicedCost(ModelCost):
    """The cost of propagating column slices, on a rank with the widest. It holds every edge."""

    @property
    def width(self) -> int:
        return math.ceil(self.config.widths[-1] / self.ranks)

    def takes(self, policy: type[Policy]) -> bool:
        return not policy.omits_rows

    def exchanges(self, load: Workload) -> list[PlannedExchange]:
        """Return the streams: 0 takes all rows to the slices, 1 brings the training nodes' back."""
        own = load.rows * (self.config.widths[-1] / self.width - 1)
        others, far = self.contents.nodes - load.rows, self.routes.far_share
        streams = [
            (Role(0, False, last=True), 1, others, own),
            (Role(1, False, last=True), self.trained, own, others),
            (Role(1, True, last=True), self.trained, others, own),
            (Role(0, True, last=True), 1, own, others),
        ]
        return [
            PlannedExchange(self.width, role, Workload(0, 0, 0, share * got, share * sent), 0, far)
            for role, share, got, sent in streams
        ]

    def hops(self, load: Workload) -> list[tuple[int, Workload]]:
        whole = Workload(self.contents.nodes, self.contents.edges, 0, 0, 0)
        hops = 2 * (self.config.settings["hops"] or self.config.layers)
        return [(self.width, whole)] * hops + super().hops(load)


def cost_of(contents: Contents, options: PlanOptions, ranks: int) -> ModelCost:
    """Return a model's costs. Without graph layers, it propagates column slices."""
    sliced = MODELS[options.model].graph_layer is Layer
    return (SlicedCost if sliced else ModelCost)(contents, options, ranks)
