"""PyG's layer for each of ours. Those that take no edge weights have a subclass that does."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Identity, LayerNorm, Linear, Module, functional
from torch_geometric.nn import GATConv, GCNConv, GraphConv, LGConv, RGCNConv, SAGEConv
from torch_geometric.utils import scatter, softmax

from snimpi.runs.trained import Trained

# For each layer, PyG's name of each of our weights.
PYG_NAMES: dict[type[Module], dict[str, str]] = {
    Linear: {"weight": "weight", "bias": "bias"},
    GCNConv: {"weight": "lin.weight", "bias": "bias"},
    SAGEConv: {"weight": "lin_l.weight", "bias": "lin_l.bias", "root_weight": "lin_r.weight"},
    GraphConv: {
        "weight": "lin_rel.weight",
        "bias": "lin_rel.bias",
        "root_weight": "lin_root.weight",
    },
    GATConv: {
        "weight": "lin.weight",
        "bias": "bias",
        "source_attention": "att_src",
        "target_attention": "att_dst",
    },
    RGCNConv: {
        "weight": "root",
        "bias": "bias",
        "relation_weight": "weight",
        "bases": "weight",
        "coefficients": "comp",
    },
    LGConv: {},
}


class WeightedSAGEConv(GraphConv):  # type: ignore[misc]
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Any:
        return super().forward(x, edge_index, _shares(edge_weight, edge_index[1]))


class WeightedGATConv(GATConv):  # type: ignore[misc]
    """An edge's weight multiplies its term of the softmax."""

    def edge_update(
        self, alpha_j: Tensor, alpha_i: Tensor, edge_attr: Tensor, index: Tensor, dim_size: int
    ) -> Any:
        scores = functional.leaky_relu(alpha_j + alpha_i, self.negative_slope)
        return softmax(scores + edge_attr.log()[:, None], index, num_nodes=dim_size)


class WeightedRGCNConv(RGCNConv):  # type: ignore[misc]
    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor, edge_weight: Tensor) -> Any:
        out = x @ self.root + self.bias
        matrices = self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)
        for relation, matrix in enumerate(matrices):
            sources, targets = edge_index[:, chosen := edge_type == relation]
            messages = x[sources] * _shares(edge_weight[chosen], targets)[:, None]
            out = out + scatter(messages, targets, dim_size=len(x)) @ matrix
        return out


def _shares(weights: Tensor, targets: Tensor) -> Any:
    """Scale the weights of the edges into each node to a sum of 1."""
    sums = scatter(weights, targets)[targets]
    return weights / sums.where(sums > 0, 1)


def trained_layer(trained: Trained, index: int) -> Module:
    layer: Module = _layer(trained, index)
    [names] = [names for kind, names in PYG_NAMES.items() if isinstance(layer, kind)]
    for ours, theirs in names.items():
        if (value := trained.weights.get(f"layers.{index}.{ours}")) is not None:
            transposed = theirs.endswith("weight") and not isinstance(layer, RGCNConv)
            layer.get_parameter(theirs).data.copy_(torch.tensor(value.T if transposed else value))
    return layer


def _layer(trained: Trained, index: int) -> Any:
    model, config = trained.options.model, trained.model_config
    inputs, outputs = config.widths[index : index + 2]
    weighted = trained.graph["weighted"] is not False
    match "linear" if index not in config.graph_layers else model:
        case "gcn":
            return GCNConv(inputs, outputs)
        case "sage":
            return (WeightedSAGEConv if weighted else SAGEConv)(inputs, outputs)
        case "gat":
            heads, width = trained.weights[f"layers.{index}.source_attention"].shape
            return (WeightedGATConv if weighted else GATConv)(inputs, width, heads, fill_value=1.0)
        case "rgcn":
            shape = inputs, outputs, config.types.relation_count, config.settings["bases"] or None
            return (WeightedRGCNConv if weighted else RGCNConv)(*shape)
        case "lightgcn":
            return LGConv()
    return Linear(inputs, outputs)


def trained_norm(trained: Trained, index: int) -> Module:
    if not trained.model_config.layer_norm:
        return Identity()
    norm = LayerNorm(trained.model_config.widths[index + 1])
    for name, parameter in norm.named_parameters():
        parameter.data.copy_(torch.tensor(trained.weights[f"norms.{index}.{name}"]))
    return norm
