"""The residual GraphSAGE of Platonov et al. 2023, for Tolokers or another graph of two classes.

mpirun -n 2 python examples/residual_sage.py tolokers.npz

They report a ROC-AUC of 82.43 there, as the mean of ten splits, at a width of 512.
"""

import argparse

import torch
from scipy.stats import mannwhitneyu
from torch import nn
from torch.nn.functional import cross_entropy
from torch_geometric.nn import SAGEConv

import snimpi.torch as st


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm, self.conv = nn.LayerNorm(width), SAGEConv(width, width)
        self.rest = nn.Sequential(
            nn.Dropout(dropout), nn.GELU(), nn.Linear(width, width), nn.Dropout(dropout)
        )

    def forward(self, x, edge_index):
        return x + self.rest(self.conv(self.norm(x), edge_index))


class ResidualSAGE(nn.Module):
    def __init__(self, features, classes, width=64, layers=3, dropout=0.2):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(features, width), nn.Dropout(dropout), nn.GELU())
        self.blocks = nn.ModuleList(Block(width, dropout) for _ in range(layers))
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, x, edge_index):
        x = self.first(x)
        for block in self.blocks:
            x = block(x, edge_index)
        return self.last(x)


def roc_aucs(graph, logits):
    """Return the ROC-AUC of the validation and of the test nodes, on rank 0."""
    rows = logits[:, 1] - logits[:, 0], graph.y == 1, graph.val_mask, graph.test_mask
    score, positive, *masks = map(graph.gather, rows)
    if graph.rank:
        return 0, 0
    sides = [(score[mask & positive], score[mask & ~positive]) for mask in masks]
    return tuple(mannwhitneyu(yes, no).statistic / len(yes) / len(no) for yes, no in sides)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("--halo", default="exact")
    parser.add_argument("--epochs", type=int, default=400)
    args = parser.parse_args()

    torch.manual_seed(0)
    graph = st.load(args.graph, halo=args.halo, normalize="standard")
    model = st.distribute(ResidualSAGE(graph.num_features, 2), graph)
    optimiser, scores = torch.optim.Adam(model.parameters(), 0.005), []
    for epoch in range(args.epochs):
        optimiser.zero_grad()
        out, mask = model.train()(graph.x, graph.edge_index), graph.train_mask
        cross_entropy(out[mask], graph.y[mask]).backward()
        optimiser.step()
        if (args.epochs - 1 - epoch) % 10 == 0:
            with torch.no_grad():
                scores.append(roc_aucs(graph, model.eval()(graph.x, graph.edge_index)))
    if graph.rank == 0:
        print(f"test ROC-AUC {100 * max(scores)[1]:.2f}")


if __name__ == "__main__":
    main()
