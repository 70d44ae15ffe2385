"""GraphSAGE through `to_hetero`, on a saved HeteroData or on a table for each type.

mpirun -n 2 python examples/heterogeneous.py writes.csv appears_in.csv --nodes author.csv paper.csv

A type without features gets learned rows. They stay outside the distributed model, so each rank
holds and updates only its own nodes' rows, and they are never all-reduced.
"""

import argparse

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GraphSAGE, to_hetero

import snimpi.torch as st

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph", nargs="+")
parser.add_argument("--nodes", nargs="+")
parser.add_argument("--target", default="author", help="the type that has labels")
parser.add_argument("--halo", default="exact")
parser.add_argument("--epochs", type=int, default=50)
args = parser.parse_args()

graph = st.load(args.graph, nodes=args.nodes, halo=args.halo)
torch.manual_seed(graph.rank)
learned = {
    name: torch.nn.Parameter(0.01 * torch.randn(graph[name].num_nodes, 16, device=graph.device))
    for name in graph.node_types
    if graph[name].x is None
}
x_dict, target = graph.x_dict | learned, graph[args.target]
model = to_hetero(GraphSAGE((-1, -1), 64, 2, graph.num_classes, dropout=0.5), graph.metadata())
model = st.distribute(model, graph)
optimiser = torch.optim.Adam([*learned.values(), *model.parameters()], 0.01, weight_decay=1e-3)
for _ in range(args.epochs):
    optimiser.zero_grad()
    out, mask = model(x_dict, graph.edge_index_dict)[args.target], target.train_mask
    cross_entropy(out[mask], target.y[mask]).backward()
    optimiser.step()

with torch.no_grad():
    right = model.eval()(x_dict, graph.edge_index_dict)[args.target].argmax(1) == target.y
    accuracy = graph.mean(right[target.test_mask])
if graph.rank == 0:
    print(f"test accuracy (%) {100 * accuracy:.2f}")
