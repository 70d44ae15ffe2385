"""Estimates of a step's work, from the graph's counts alone, so that every rank finds the same."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from snimpi.graph.part import Manifest
from snimpi.models.config import ModelConfig
from snimpi.models.features import SPARSE_COST, stay_sparse
from snimpi.models.model import Model

STEP_OVERHEAD = 2e8  # the calls and the optimiser, which do not shrink with the batch


class BlockSize(NamedTuple):
    sources: float
    targets: float
    edges: float  # none where the sums were computed ahead
    products: float  # the rows that are multiplied by a weight


def block_sizes(
    kind: type[Model],
    config: ModelConfig,
    graph: Manifest,
    batch: int | None = None,
    fanouts: Sequence[int | None] | None = None,
) -> list[BlockSize]:
    """Return the expected size of each layer's block. With no batch, it is the whole graph's."""
    degree, sizes = graph.edges / graph.nodes, []
    targets = float(min(batch, graph.train_nodes) if batch else graph.nodes)
    by_layer = dict(zip(config.graph_layers, fanouts or [None] * config.layers, strict=False))
    if kind.first_sum_is_constant(config):
        del by_layer[0]
    for layer, (inputs, outputs) in reversed(list(enumerate(pairwise(config.widths)))):
        edges = targets * min(degree, by_layer[layer] or degree) if layer in by_layer else 0
        # Some neighbours are drawn twice, or are targets already.
        sources = targets - (graph.nodes - targets) * math.expm1(-edges / graph.nodes)
        products = targets if kind.linear and inputs <= outputs else sources
        sizes.append(BlockSize(sources, targets, edges, products + kind.has_root * targets))
        targets = sources
    return sizes[::-1]


def step_work(config: ModelConfig, graph: Manifest, sizes: Sequence[BlockSize]) -> float:
    """Return a step's work, counted in the multiplications of its forward dense products."""
    widths = [float(width) for width in config.widths]
    if stay_sparse(graph, "none") and not config.learns_inputs:
        widths[0] = SPARSE_COST * graph.feature_entries / graph.nodes
    return STEP_OVERHEAD + sum(
        (size.products * inputs + SPARSE_COST * size.edges) * outputs
        for size, (inputs, outputs) in zip(sizes, pairwise(widths), strict=True)
    )
