"""Link prediction with a model of your own. For a built-in one, use `snimpi train --task link`.

mpirun -n 2 python examples/link_prediction.py GRAPH
"""

import argparse

import torch
from torch.nn.functional import softplus
from torch_geometric.nn import GCN

import snimpi.torch as st

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph", nargs="?")
parser.add_argument("--halo", default="exact")
parser.add_argument("--epochs", type=int, default=100)
args = parser.parse_args()

graph = st.load(args.graph, halo=args.halo)
torch.manual_seed(graph.rank)  # each rank draws pairs of its own
model = st.distribute(GCN(graph.num_features, 64, num_layers=2), graph)

# A tenth of the edges is held out, by a hash of their ends, so that the two ranks which have an
# edge's two directions agree without talking.
ends = graph.node_ids[graph.edge_index]
held_out = (ends.amin(0) * 7919 + ends.amax(0) * 104729) % 10007 % 10 == 0
message_edges, training_pairs = graph.edge_index[:, ~held_out], ends[:, ~held_out]


def scores(pairs):
    """Score the pairs, and as many with a random node in place of the source."""
    nodes = torch.cat([pairs, torch.randint_like(pairs[:1], graph.total_nodes)])
    source, target, stranger = graph.rows(model(graph.x, message_edges), nodes)
    return (source * target).sum(1), (stranger * target).sum(1)


optimiser = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(args.epochs):
    optimiser.zero_grad()
    batch = torch.rand(training_pairs.shape[1], device=graph.device) < 0.2
    positive, negative = scores(training_pairs[:, batch])
    (softplus(-positive) + softplus(negative)).mean().backward()
    optimiser.step()

model.eval()
with torch.no_grad():
    positive, negative = scores(ends[:, held_out])
    ahead = graph.mean(positive > negative)
if graph.rank == 0:
    print(f"held-out edges that outscore a random pair (%) {100 * ahead:.2f}")
