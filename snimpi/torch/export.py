"""`snimpi.torch.to_pyg`: a trained built-in model as PyG layers, which need no ranks."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Identity, LayerNorm, Linear, Module, ModuleList, functional
from torch_geometric import utils
from torch_geometric.nn import APPNP, GATConv, GCNConv, GraphConv, SAGEConv

from snimpi.errors import InputError
from snimpi.runs.trained import Trained


def to_pyg(run: str | os.PathLike[str], *, clean_edges: bool = True) -> Module:
    """Return a run's best model as a module of PyG layers, on the CPU and in `eval` mode.

    `model(x, edge_index, edge_weight)` takes the graph as its source has it, and returns the
    logits, or a regression's predictions. Without `clean_edges`, the edges are used as they come.
    """
    with torch.random.fork_rng(devices=[]):  # the layers' first weights must not use up the seed
        return ExportedModel(Trained.read(Path(run)), clean_edges).eval()


class WeightedSAGEConv(GraphConv):  # type: ignore[misc]
    """GraphSAGE with a weighted mean of the neighbours. PyG's `SAGEConv` takes no weights."""

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Any:
        sums = utils.scatter(edge_weight, edge_index[1], dim_size=len(x))
        return super().forward(x, edge_index, edge_weight / sums.where(sums > 0, 1)[edge_index[1]])


class WeightedGATConv(GATConv):  # type: ignore[misc]
    """GAT in which an edge's weight multiplies its term of the softmax."""

    def edge_update(
        self, alpha_j: Tensor, alpha_i: Tensor, edge_attr: Tensor, index: Tensor, dim_size: int
    ) -> Any:
        scores = functional.leaky_relu(alpha_j + alpha_i, self.negative_slope)
        return utils.softmax(scores + edge_attr.log()[:, None], index, num_nodes=dim_size)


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
}


class ExportedModel(Module):
    """A built-in model, between the scaling of its features and that of its targets."""

    def __init__(self, trained: Trained, clean_edges: bool) -> None:
        super().__init__()
        self.config, self.clean_edges = trained.model_config, clean_edges
        self.directed = trained.graph["directed"]
        self.weighted = trained.graph["weighted"]  # None if an old run did not record it
        self.feature_names, self.label_names = trained.names, trained.graph["label_names"]
        self.scale_features = FeatureScaling(trained)
        self.layers = ModuleList(_layer(trained, index) for index in range(self.config.layers))
        self.norms = ModuleList(_norm(trained, index) for index in range(self.config.layers - 1))
        self.propagation = None
        if trained.options.model == "decoupled":
            hops, alpha = self.config.settings["hops"], self.config.settings["alpha"]
            self.propagation = APPNP(hops or self.config.layers, alpha)
        self.scale_targets = TargetScaling(trained) if "targets" in trained.record else Identity()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Any:
        config, dtype = self.config, next(self.parameters()).dtype
        x = self.scale_features(x).to(dtype)
        edges = self._edges(x, edge_index, edge_weight)
        x = functional.dropout(x, config.input_dropout, self.training)
        for index, layer in enumerate(self.layers):
            out = layer(x) if isinstance(layer, Linear) else layer(x, *edges)
            if index < len(self.norms):
                x = self.norms[index](out + x if config.residual and index else out).relu()
                x = functional.dropout(x, config.dropout, self.training)
        return self.scale_targets(self.propagation(out, *edges) if self.propagation else out)

    def _edges(self, x: Tensor, edge_index: Tensor, weights: Tensor | None) -> tuple[Tensor, ...]:
        """Return the edges as the import would store them, and their weights if the run has any."""
        if self.weighted is False:
            weights = None
        elif weights is not None:
            weights = weights.to(x.dtype).view(-1)
        elif self.weighted:
            raise InputError("This model was trained on weighted edges. Give `edge_weight` too.")
        else:
            weights = x.new_ones(edge_index.shape[1])
        if self.clean_edges:
            merge = utils.coalesce if self.directed else utils.to_undirected
            edge_index, weights = utils.remove_self_loops(edge_index, weights)
            edge_index, weights = merge(edge_index, weights, num_nodes=len(x), reduce="max")
        return (edge_index,) if weights is None else (edge_index, weights)


class FeatureScaling(Module):
    """Scales in float64, since float32 would blur a column such as a time."""

    mean: Tensor
    scale: Tensor

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        if trained.scaling is None:
            raise InputError(
                f"{trained.run} is of a release that did not store how it scaled the features.\n"
                "Train it again, or use `snimpi predict`."
            )
        self.by_row = trained.options.normalize == "row"
        self.register_buffer("mean", torch.tensor(trained.scaling.mean))
        self.register_buffer("scale", torch.tensor(trained.scaling.scale))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 2 or x.shape[1] != len(self.mean):
            raise InputError(
                f"`x` has the shape {tuple(x.shape)}, but this model takes {len(self.mean)} "
                "features for each node.\nGive the columns that it was trained on, in that order."
            )
        x = (x.to_dense() - self.mean) * self.scale
        return functional.normalize(x, p=1) if self.by_row else x


class TargetScaling(Module):
    """Gives a regression's outputs the user's units, in float64 if `predict` would."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        assert trained.task
        example = trained.task.output(np.zeros(1), np.zeros(0), trained.record)["predicted"]
        for name in ("mean", "deviation"):
            values = np.array(trained.record["targets"][name], example.dtype)
            self.register_buffer(name, torch.from_numpy(values))

    def forward(self, out: Tensor) -> Tensor:
        return out * self.deviation + self.mean


def _layer(trained: Trained, index: int) -> Module:
    model, config = trained.options.model, trained.model_config
    inputs, outputs = config.widths[index : index + 2]
    weighted, layer = trained.graph["weighted"] is not False, Module()
    if model == "decoupled" or index not in config.graph_layers:
        layer = Linear(inputs, outputs)
    elif model == "gcn":
        layer = GCNConv(inputs, outputs)
    elif model == "sage":
        layer = (WeightedSAGEConv if weighted else SAGEConv)(inputs, outputs)
    else:
        heads, width = trained.weights[f"layers.{index}.source_attention"].shape
        layer = (WeightedGATConv if weighted else GATConv)(inputs, width, heads, fill_value=1.0)
    [names] = [names for kind, names in PYG_NAMES.items() if isinstance(layer, kind)]
    for ours, theirs in names.items():
        value = torch.from_numpy(trained.weights[f"layers.{index}.{ours}"])
        layer.get_parameter(theirs).data.copy_(value.T if ours.endswith("weight") else value)
    return layer


def _norm(trained: Trained, index: int) -> Module:
    if not trained.model_config.layer_norm:
        return Identity()
    norm = LayerNorm(trained.model_config.widths[index + 1])
    for name, parameter in norm.named_parameters():
        parameter.data.copy_(torch.from_numpy(trained.weights[f"norms.{index}.{name}"]))
    return norm
