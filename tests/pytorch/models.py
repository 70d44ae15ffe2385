"""Models as PyG's users write them. None knows of snimpi."""

import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import add_self_loops, degree, scatter, softmax

FEATURES, WIDTH, CLASSES, EDGE_WIDTH, RELATIONS = 12, 8, 4, 3, 3


class TutorialGCN(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="add")
        self.lin = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        row, col = edge_index
        scale = degree(col, x.size(0), dtype=x.dtype).pow(-0.5)
        return self.propagate(edge_index, x=self.lin(x), norm=scale[row] * scale[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class Differences(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="max")
        self.lin = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return self.lin(torch.cat([x_i, x_j - x_i], dim=1)).tanh()

    def update(self, result, x):
        return result + x


class SquaringSAGE(pyg.SAGEConv):
    """A layer that inherits a `message_and_aggregate` that no longer holds."""

    def message(self, x_j):
        return x_j * x_j


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, edge_index):
        return self.function(x, edge_index)


class Gated(nn.Module):
    """A layer whose fault would not show while its gate is still zero."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return x + self.gate * x.cumsum(0)


class Centred(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x - x.sum(0)

    @staticmethod
    def backward(ctx, gradient):
        return gradient - gradient.sum(0)


class Net(nn.Module):
    """`call(layer, rows, data)` says how the layer is called."""

    def __init__(self, layer, call=lambda layer, h, data: layer(h, data["edge_index"])):
        super().__init__()
        self.first, self.layer, self.last = (
            nn.Linear(FEATURES, WIDTH),
            layer,
            pyg.Linear(-1, CLASSES),
        )
        self.call = call

    def forward(self, x, **data):
        return self.last(self.call(self.layer, self.first(x).tanh(), data).tanh())


class Plain(nn.Module):
    """A model whose first layer is given the features themselves."""

    def __init__(self, *layers, dropout=0.0):
        super().__init__()
        self.layers, self.dropout = nn.ModuleList(layers), dropout

    def forward(self, x, edge_index, **_):
        for layer in self.layers[:-1]:
            x = functional.dropout(layer(x, edge_index).relu(), self.dropout, self.training)
        return self.layers[-1](x, edge_index)


def given(*names):
    return lambda layer, h, data: layer(h, data["edge_index"], *(data[name] for name in names))


def on_rows(layer):
    return Net(layer, lambda layer, h, data: layer(h))


def twice(layer, h, data):
    return layer(layer(h, data["edge_index"]).tanh(), data["edge_index"])


def with_first(layer, h, data):
    return layer(h, h.sin(), data["edge_index"])


def mlp(inputs=WIDTH, outputs=WIDTH):
    return nn.Sequential(
        nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.Tanh(), nn.Linear(WIDTH, outputs)
    )


def pna():
    aggregators, scalers = ["mean", "min", "max", "std"], ["identity", "amplification"]
    return pyg.PNAConv(WIDTH, WIDTH, aggregators, scalers, torch.arange(9), EDGE_WIDTH, towers=2)


def by_hand(x, edge_index):
    source, target = edge_index[0], edge_index[1]
    weights = softmax((x[source] * x[target]).sum(1), target, num_nodes=len(x))
    out_degrees = degree(source, len(x))[source]
    return scatter(x[source] * (weights / out_degrees)[:, None], target, 0, len(x))


SAME = WIDTH, WIDTH
MATCHED = {
    "GCNConv": lambda: Plain(pyg.GCNConv(FEATURES, WIDTH), pyg.GCNConv(WIDTH, CLASSES)),
    "GCNConv, weighted": lambda: Net(pyg.GCNConv(*SAME, improved=True), given("edge_weight")),
    "GCNConv, cached and lazy": lambda: Net(pyg.GCNConv(-1, WIDTH, cached=True)),
    "GCNConv, learned weights": lambda: Net(
        nn.ModuleList([pyg.GCNConv(*SAME), nn.Linear(EDGE_WIDTH, 1)]),
        lambda both, h, d: both[0](h, d["edge_index"], both[1](d["edge_attr"]).sigmoid()[:, 0]),
    ),
    "GCNConv, some edges": lambda: Net(
        pyg.GCNConv(*SAME), lambda layer, h, d: layer(h, d["edge_index"][:, d["edge_type"] > 0])
    ),
    "GCNConv, against the edges": lambda: Net(pyg.GCNConv(*SAME, flow="target_to_source")),
    "SAGEConv": lambda: Plain(pyg.SAGEConv(FEATURES, WIDTH), pyg.SAGEConv(WIDTH, CLASSES)),
    "SAGEConv, max": lambda: Plain(
        pyg.SAGEConv(FEATURES, WIDTH, "max"), pyg.SAGEConv(WIDTH, CLASSES, "max")
    ),
    "GATConv": lambda: Net(pyg.GATConv(*SAME, 2, edge_dim=EDGE_WIDTH), given("edge_attr")),
    "GATv2Conv": lambda: Net(pyg.GATv2Conv(*SAME, 2)),
    "GINConv": lambda: Net(pyg.GINConv(mlp(), train_eps=True)),
    "GINEConv": lambda: Net(pyg.GINEConv(mlp(), edge_dim=EDGE_WIDTH), given("edge_attr")),
    "GCN2Conv": lambda: Net(pyg.GCN2Conv(WIDTH, 0.1, 0.5, 1), with_first),
    "APPNP": lambda: Net(pyg.APPNP(3, 0.1)),
    "SGConv": lambda: Plain(pyg.SGConv(FEATURES, CLASSES, 2, cached=True)),
    "TransformerConv": lambda: Net(
        pyg.TransformerConv(*SAME, 2, beta=True, edge_dim=EDGE_WIDTH), given("edge_attr")
    ),
    "PNAConv": lambda: Net(pna(), given("edge_attr")),
    "RGCNConv": lambda: Net(pyg.RGCNConv(*SAME, RELATIONS, 2), given("edge_type")),
    "FastRGCNConv": lambda: Net(pyg.FastRGCNConv(*SAME, RELATIONS), given("edge_type")),
    "ChebConv": lambda: Net(pyg.ChebConv(*SAME, 3)),
    "TAGConv": lambda: Net(pyg.TAGConv(*SAME)),
    "ARMAConv": lambda: Net(pyg.ARMAConv(*SAME, 2, 2)),
    "FAConv": lambda: Net(pyg.FAConv(WIDTH), with_first),
    "GraphConv": lambda: Net(pyg.GraphConv(*SAME, "mean"), given("edge_weight")),
    "GatedGraphConv": lambda: Net(pyg.GatedGraphConv(WIDTH, 2)),
    "EdgeConv": lambda: Net(pyg.EdgeConv(mlp(2 * WIDTH))),
    "GENConv": lambda: Net(pyg.GENConv(*SAME)),
    "DirGNNConv": lambda: Net(pyg.DirGNNConv(pyg.SAGEConv(*SAME))),
    "PyG's GIN model": lambda: Net(pyg.GIN(*SAME, 2, norm="batch_norm", jk="cat", act="tanh")),
    "own layer with degrees": lambda: Net(TutorialGCN()),
    "own layer with an update": lambda: Net(Differences()),
    "own message in a subclass": lambda: Net(SquaringSAGE(*SAME)),
    "own code without MessagePassing": lambda: Net(Function(by_hand)),
    "called twice": lambda: Net(pyg.GCNConv(*SAME), twice),
    "checkpointed": lambda: Net(
        pyg.SAGEConv(*SAME),
        lambda layer, h, d: checkpoint(layer, h, d["edge_index"], use_reentrant=False),
    ),
    "checkpointed by PyG": lambda: Net(pyg.DeepGCNLayer(pyg.GENConv(*SAME), ckpt_grad=True)),
    "BatchNorm": lambda: on_rows(pyg.BatchNorm(WIDTH)),
    "LayerNorm over the graph": lambda: on_rows(pyg.LayerNorm(WIDTH)),
    "GraphNorm": lambda: on_rows(pyg.GraphNorm(WIDTH)),
    "InstanceNorm": lambda: on_rows(pyg.InstanceNorm(WIDTH)),
    "GraphSizeNorm": lambda: on_rows(pyg.GraphSizeNorm()),
    "PairNorm": lambda: on_rows(pyg.PairNorm()),
    "own statistics": lambda: Net(
        Function(lambda x, _: (x - x.max(0)[0]) / x.std(0) + x @ (x.T @ x) / x.norm() ** 2)
    ),
}
REFUSED = {
    "softmax over nodes": (lambda: on_rows(nn.Softmax(0)), "layer (Softmax)"),
    "attention between all nodes": (
        lambda: on_rows(nn.TransformerEncoderLayer(WIDTH, 2, 8)),
        "layer.self_attn (MultiheadAttention)",
    ),
    "count of nodes": (lambda: Net(Function(lambda x, _: x / len(x))), "layer (Function)"),
    "own backward pass": (
        lambda: Net(Function(lambda x, _: Centred.apply(x))),
        "gradient of its first.",
    ),
    "hidden by a gate": (lambda: on_rows(Gated()), "layer (Gated)"),
    "pooling": (
        lambda: Net(pyg.TopKPooling(WIDTH, 0.99), lambda layer, h, d: layer(h, d["edge_index"])[0]),
        "layer (TopKPooling)",
    ),
    "sparse matrix": (lambda: Net(pyg.GraphUNet(*SAME, WIDTH, 1)), "layer (GraphUNet)"),
    "maximum against the edges": (
        lambda: Net(pyg.SAGEConv(*SAME, "max", flow="target_to_source")),
        "(MaxAggregation)",
    ),
}
