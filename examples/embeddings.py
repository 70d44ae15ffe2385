"""Node classification without features: each node's input is a learned embedding.

mpirun -n 2 python examples/embeddings.py GRAPH

The table stays outside the distributed model. So each rank holds and updates only its own nodes'
rows, and they are never all-reduced.
"""

import argparse

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCN

import snimpi.torch as st

WIDTH = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph", nargs="?")
parser.add_argument("--halo", default="exact")
parser.add_argument("--epochs", type=int, default=100)
args = parser.parse_args()

graph = st.load(args.graph, halo=args.halo)
torch.manual_seed(graph.rank)
table = torch.nn.Parameter(0.01 * torch.randn(graph.num_nodes, WIDTH, device=graph.device))
model = st.distribute(GCN(WIDTH, WIDTH, 2, graph.num_classes, dropout=0.5), graph)
optimiser = torch.optim.Adam([table, *model.parameters()], 0.01, weight_decay=5e-4)
for _ in range(args.epochs):
    optimiser.zero_grad()
    out, mask = model(table, graph.edge_index), graph.train_mask
    cross_entropy(out[mask], graph.y[mask]).backward()
    optimiser.step()

with torch.no_grad():
    right = model.eval()(table, graph.edge_index).argmax(1) == graph.y
    accuracy = graph.mean(right[graph.test_mask])
whole_table = graph.gather(table)  # on rank 0, in the source's order
if graph.rank == 0:
    print(f"{len(whole_table)} embeddings; test accuracy (%) {100 * accuracy:.2f}")
