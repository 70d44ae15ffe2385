"""`snimpi.torch.to_pyg`: a trained built-in model as PyG layers, which need no ranks."""

import os
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, Parameter, functional
from torch_geometric.nn import APPNP
from torch_geometric.utils import coalesce

from snimpi.errors import InputError
from snimpi.runs.learned_rows import LEARNED_NODES
from snimpi.runs.trained import Trained
from snimpi.tasks.links.scorer import RELATIONS
from snimpi.torch.export.inputs import Inputs
from snimpi.torch.export.layers import trained_layer, trained_norm


def to_pyg(run: str | os.PathLike[str], *, clean_edges: bool = True) -> Module:
    """Return a run's best model as a module of PyG layers, on the CPU and in `eval` mode.

    `model(x, edge_index, edge_weight, edge_type, node_type)` takes the graph as its source has it.
    It returns the logits, a regression's predictions, or a link run's embeddings. Without
    `clean_edges`, the edges are used as they come.
    """
    with torch.random.fork_rng(devices=[]):  # the layers' first weights must not use up the seed
        return ExportedModel(Trained.read(Path(run)), clean_edges).eval()


class ExportedModel(Module):
    """A built-in model, between the scaling of its features and that of its targets."""

    targets: Tensor | None  # a regression's means and deviations

    def __init__(self, trained: Trained, clean_edges: bool) -> None:
        super().__init__()
        self.config = config = trained.model_config
        self.kind, self.clean_edges = trained.options.model, clean_edges
        self.directed = trained.graph["directed"]
        self.weighted = trained.graph["weighted"]  # None if an old run did not record it
        self.feature_names, self.label_names = trained.names, trained.graph["label_names"]
        self.node_type_names, self.edge_type_names = config.types.nodes, config.types.edges
        self.learned_nodes, self.inputs = trained.learned.get(LEARNED_NODES), Inputs(trained)
        self.layers = ModuleList(trained_layer(trained, index) for index in range(config.layers))
        self.norms = ModuleList(trained_norm(trained, index) for index in range(config.layers - 1))
        if self.kind == "decoupled":
            self.hops = APPNP(config.settings["hops"] or config.layers, config.settings["alpha"])
        if RELATIONS in trained.weights:
            self.relations = Parameter(torch.tensor(trained.weights[RELATIONS]))
        self.register_buffer("targets", _target_scaling(trained))

    def forward(
        self,
        x: Tensor | None,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_type: Tensor | None = None,
        node_type: Tensor | None = None,
    ) -> Any:
        x = self.inputs(x, node_type, next(self.parameters()).dtype)
        edges = self._edges(x, edge_index, edge_weight, edge_type)
        x = functional.dropout(x, self.config.input_dropout, self.training)
        out = self._mean_of_hops(x, edges) if self.kind == "lightgcn" else self._layered(x, edges)
        return out if self.targets is None else out * self.targets[1] + self.targets[0]

    def _layered(self, x: Tensor, edges: list[Tensor]) -> Any:
        for index, layer in enumerate(self.layers):
            out = layer(x) if isinstance(layer, Linear) else layer(x, *edges)
            if index < len(self.norms):
                x = self.norms[index](out + x if self.config.residual and index else out).relu()
                x = functional.dropout(x, self.config.dropout, self.training)
        return self.hops(out, *edges) if self.kind == "decoupled" else out

    def _mean_of_hops(self, x: Tensor, edges: list[Tensor]) -> Any:
        hops = self.layers[: len(self.config.graph_layers)]
        rows = accumulate(hops, lambda before, hop: hop(before, *edges), initial=x)
        mean = sum(rows) / (len(hops) + 1)
        return self.layers[-1](mean) if len(hops) < len(self.layers) else mean

    def _edges(
        self, x: Tensor, edges: Tensor, weights: Tensor | None, types: Tensor | None
    ) -> list[Tensor]:
        """Return what the layers take of the edges: those, and any relations and weights."""
        typed = self.kind == "rgcn" and len(self.edge_type_names) > 1
        if self.weighted and weights is None:
            raise InputError("This model was trained on weighted edges. Give `edge_weight` too.")
        if typed and types is None:
            raise InputError("This model tells edge types apart. Give `edge_type` too.")
        weights = x.new_ones(edges.shape[1]) if weights is None else weights.to(x.dtype).view(-1)
        if types is None or not (typed or (self.kind == "rgcn" and not self.clean_edges)):
            types = torch.zeros_like(edges[0])
        if self.clean_edges:
            edges, weights, types = self._cleaned(len(x), edges.long(), weights, types)
        return [edges, *[types] * (self.kind == "rgcn"), *[weights] * (self.weighted is not False)]

    def _cleaned(
        self, nodes: int, edges: Tensor, weights: Tensor, types: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Drop loops, add reverses and merge repeats as the import does. Types become relations."""
        kept = edges[0] != edges[1]
        edges, weights = edges[:, kept] + nodes * types[kept], weights[kept]  # types stay apart
        given = torch.ones_like(edges[0])
        if not self.directed:
            edges, weights = torch.cat([edges, edges.flip(0)], 1), weights.repeat(2)
            given = torch.cat([given, torch.zeros_like(given)])
        edges, (weights, given) = coalesce(edges, [weights, given], reduce="max")
        reverses = len(self.edge_type_names) * self.config.types.reversed
        return edges % nodes, weights, edges[0] // nodes + reverses * (1 - given)


def _target_scaling(trained: Trained) -> Tensor | None:
    """Return a regression's means and deviations, in float64 if `predict` would need that."""
    if "targets" not in trained.record or not trained.task:
        return None
    example = trained.task.output(np.zeros(1), np.zeros(0), trained.record)["predicted"]
    both = [trained.record["targets"][name] for name in ("mean", "deviation")]
    return torch.from_numpy(np.array(both, example.dtype))
