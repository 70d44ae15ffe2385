"""Estimates of a step's work, from the graph's counts alone, so that every rank finds the same.

The unit is one multiplication of a dense product in the forward pass.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from snimpi.graph.part import Manifest
from snimpi.models.config import ModelConfig
from snimpi.models.features import SPARSE_COST, stay_sparse
from snimpi.models.model import Model

STEP_OVERHEAD = 2e8  # the calls and the optimiser, which do not shrink with the batch


def rows_by_layer(
    kind: type[Model],
    config: ModelConfig,
    graph: Manifest,
    batch: int,
    fanouts: Sequence[int | None],
) -> list[tuple[float, float]]:
    """Return the sources and the edges that each layer of a sampled step is expected to have."""
    degree, rows, layers = graph.edges / graph.nodes, float(min(batch, graph.train_nodes)), []
    by_layer = dict(zip(config.graph_layers, fanouts, strict=True))
    for layer in reversed(range(config.layers)):
        drawn = min(degree, by_layer.get(layer, 0) or math.inf) if layer in by_layer else 0
        edges = 0 if layer == 0 and kind.first_sum_is_constant(config) else rows * drawn
        rows += (graph.nodes - rows) * -math.expm1(-edges / graph.nodes)  # some are drawn twice
        layers.append((rows, edges))
    return layers[::-1]


def step_work(
    kind: type[Model],
    config: ModelConfig,
    graph: Manifest,
    layers: Sequence[tuple[float, float]] | None = None,
) -> float:
    """Return the work of a step with these `rows_by_layer`, or else of one on the whole graph."""
    if layers is None:
        layers = [
            (graph.nodes, graph.edges * (i in config.graph_layers)) for i in range(config.layers)
        ]
        layers[0] = graph.nodes, layers[0][1] * (not kind.first_sum_is_constant(config))
    widths = [float(width) for width in config.widths]
    if stay_sparse(graph, "none"):
        widths[0] = SPARSE_COST * graph.feature_entries / graph.nodes
    return STEP_OVERHEAD + sum(
        rows * (1 + kind.has_root) * inputs * outputs + SPARSE_COST * edges * outputs
        for (rows, edges), (inputs, outputs) in zip(layers, pairwise(widths), strict=True)
    )
