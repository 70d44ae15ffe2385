"""The graphs and settings on which every model is checked, on any backend."""

import numpy as np

from tests.support.graphs import random_graph

MODELS = {"sage": {}, "gat": {"heads": 2}, "decoupled": {}}


def weighted(graph):
    """Small whole weights, zero among them, that stand for repeated edges."""
    edges = np.unique(graph["edge_index"], axis=1)
    weights = np.random.default_rng(2).integers(4, size=edges.shape[1]).astype(np.float32)
    return graph | {"edge_index": edges, "edge_weight": weights}


def with_lone_nodes(graph):
    return graph | {"edge_index": graph["edge_index"][:, (graph["edge_index"] >= 10).all(0)]}


def tiny():
    return random_graph(5, classes=2) | {"edge_index": np.array([[0, 0, 1, 2], [1, 1, 2, 2]])}


# name: graph, options, rank counts
CASES = {
    "undirected": (with_lone_nodes(random_graph()), {}, (1, 3)),
    "directed": (random_graph(classes=7), {"directed": True, "method": "random"}, (1, 3)),
    "weighted": (weighted(random_graph()), {"directed": True}, (3,)),
    "deep": (random_graph(), {"layers": 5, "residual": True, "norm": "layer"}, (3,)),
    "wide sparse features": (random_graph(features=400, density=0.02), {"layers": 2}, (3,)),
    "inductive": (random_graph(), {"inductive": True, "directed": True, "residual": True}, (3,)),
    "more classes than columns": (random_graph(classes=25), {"weight_decay": 0.01}, (2,)),
    "empty parts and more ranks than classes": (tiny(), {}, (6,)),
}
RECIPE = {"residual": True, "norm": "layer", "linear_input": True, "linear_output": True}
# For the models that take these options.
SPECIAL = {
    "linear ends": (random_graph(), RECIPE | {"layers": 2, "directed": True}, (1, 3)),
    "linear input": (random_graph(features=400, density=0.02), {"linear_input": True}, (3,)),
    "linear output": (random_graph(), {"layers": 1, "linear_output": True}, (3,)),
    "appnp": (random_graph(), {"layers": 2, "alpha": 0.2, "hops": 5, "directed": True}, (1, 3)),
}


def job(model, case, **changes):
    graph, options, _ = (CASES | SPECIAL)[case]
    common = {"model": model, "graph": graph, "halo": "exact", "hidden": 16, "dropout": 0}
    return common | {"layers": 3, "residual": False} | MODELS.get(model, {}) | options | changes
