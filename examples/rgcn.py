"""R-GCN on a generated graph of users and items, whose classes only the edges' types reveal.

mpirun -n 2 python examples/rgcn.py
"""

import argparse

import torch
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import HeteroData
from torch_geometric.nn import RGCNConv
from torch_geometric.transforms import ToUndirected

import snimpi.torch as st

USERS, ITEMS, TASTES, RATINGS = 1200, 400, 4, 6


def shop():
    """A user likes items of their own taste, and dislikes as many of each other taste."""
    data, users = HeteroData(), torch.arange(USERS).repeat(RATINGS)
    data["user"].x, data["user"].y = torch.zeros(USERS, TASTES), torch.arange(USERS) % TASTES
    data["item"].x = one_hot(torch.arange(ITEMS) % TASTES) + 0.5 * torch.randn(ITEMS, TASTES)
    for verb, shifts in {"likes": [0], "dislikes": range(1, TASTES)}.items():
        tastes = torch.cat([(users + shift) % TASTES for shift in shifts])
        items = tastes + TASTES * torch.randint_like(tastes, ITEMS // TASTES)
        data["user", verb, "item"].edge_index = torch.stack([users.repeat(len(shifts)), items])
    return ToUndirected()(data)  # which adds each relation's reverse as another


class RGCN(torch.nn.Module):
    def __init__(self, features, relations, classes):
        super().__init__()
        self.first, self.second = (
            RGCNConv(features, 16, relations),
            RGCNConv(16, classes, relations),
        )

    def forward(self, x, edge_index, edge_type):
        return self.second(self.first(x, edge_index, edge_type).relu(), edge_index, edge_type)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--halo", default="exact")
parser.add_argument("--epochs", type=int, default=50)
args = parser.parse_args()

torch.manual_seed(0)
graph = st.load(shop(), halo=args.halo, directed=True)
model = RGCN(graph.num_features, len(graph.edge_type_names), graph.num_classes)
model = st.distribute(model, graph)
optimiser = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(args.epochs):
    optimiser.zero_grad()
    out, mask = model(graph.x, graph.edge_index, graph.edge_type), graph.train_mask
    cross_entropy(out[mask], graph.y[mask]).backward()
    optimiser.step()

with torch.no_grad():
    right = model.eval()(graph.x, graph.edge_index, graph.edge_type).argmax(1) == graph.y
    accuracy = graph.mean(right[graph.test_mask])
if graph.rank == 0:
    print(f"test accuracy (%) {100 * accuracy:.2f}")
