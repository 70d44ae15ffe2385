"""The built-in models in PyG, from a run's settings and weights. It shares no code with snimpi."""

import torch
from torch_geometric.nn import APPNP, GATConv, GCNConv, SAGEConv

PYG_NAMES = {
    "gcn": {"weight": "lin.weight", "bias": "bias"},
    "sage": {"weight": "lin_l.weight", "root_weight": "lin_r.weight", "bias": "lin_l.bias"},
    "gat": {"weight": "lin.weight", "bias": "bias",
            "source_attention": "att_src", "target_attention": "att_dst"},
    "linear": {"weight": "weight", "bias": "bias"},
}  # fmt: skip


def pyg_layer(model, weights):
    shape = weights["weight"].shape
    if model == "gat":
        heads, head_width = weights["source_attention"].shape
        layer = GATConv(shape[0], head_width, heads)
    else:
        layer = {"gcn": GCNConv, "sage": SAGEConv, "linear": torch.nn.Linear}[model](*shape)
    for ours, theirs in PYG_NAMES[model].items():
        value = weights[ours].T if ours.endswith("weight") else weights[ours]  # ours are in × out
        layer.get_parameter(theirs).data.copy_(torch.tensor(value))
    return layer


class Model(torch.nn.Module):
    def __init__(self, config, weights):
        super().__init__()
        self.model, self.residual = config["model"], config["residual"]
        self.layers, self.norms = torch.nn.ModuleList(), torch.nn.ModuleList()
        first, last = (
            ["linear"] * bool(config.get(f"linear_{end}")) for end in ("input", "output")
        )
        middle = ["linear" if self.model == "decoupled" else self.model] * config["layers"]
        for i, kind in enumerate(first + middle + last):
            own = {name: weights[f"layers.{i}.{name}"] for name in PYG_NAMES[kind]}
            self.layers.append(pyg_layer(kind, own))
            norm = torch.nn.Identity()
            if f"norms.{i}.weight" in weights:
                norm = torch.nn.LayerNorm(len(own["bias"]))
                norm.weight.data.copy_(torch.tensor(weights[f"norms.{i}.weight"]))
                norm.bias.data.copy_(torch.tensor(weights[f"norms.{i}.bias"]))
            self.norms.append(norm)
        self.propagate = APPNP(config.get("hops") or config["layers"], config.get("alpha") or 0)

    def forward(self, x, edge_index):
        for i, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            out = layer(x) if isinstance(layer, torch.nn.Linear) else layer(x, edge_index)
            if i < len(self.layers) - 1:
                x = norm(out + x if self.residual and i > 0 else out).relu()
        return self.propagate(out, edge_index) if self.model == "decoupled" else out
