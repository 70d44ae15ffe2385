"""Times DGL's neighbour sampling to a validation accuracy. It runs in DGL's own environment.

python peer_sampler.py GRAPH.npz gcn|sage HIDDEN TARGET LIMIT_SECONDS BATCH RATE FAN,FAN,FAN

The last word of its output is the seconds of training, or inf. Validation is exact and not timed.
"""

import ctypes
import math
import sys
import time
from itertools import pairwise

import dgl
import numpy as np
import torch

FIRST_VALIDATION, GROWTH = 0.5, 1.2  # in seconds of training


def main(path, model, hidden, target, limit, batch, rate, fanouts):
    for trim_then_mmap_threshold in (-1, -3):  # glibc keeps freed blocks, as in peer.py
        ctypes.CDLL(None).mallopt(trim_then_mmap_threshold, 2**31 - 1)
    with np.load(path) as data:
        arrays = {name: torch.from_numpy(data[name]) for name in data}
    x, y, valid = arrays["x"], arrays["y"], arrays["val_mask"]
    graph = dgl.graph(tuple(arrays.pop("edge_index")), num_nodes=len(y))
    graph = dgl.to_bidirected(dgl.remove_self_loop(graph)).formats("csc")
    torch.manual_seed(0)
    widths = pairwise([x.shape[1], int(hidden), int(hidden), int(y.max()) + 1])
    aggregator = "gcn" if model == "gcn" else "mean"
    layers = torch.nn.ModuleList(dgl.nn.SAGEConv(*each, aggregator) for each in widths)
    adam = torch.optim.Adam(layers.parameters(), float(rate))
    sampler = dgl.dataloading.NeighborSampler(list(map(int, fanouts.split(","))))

    def forward(blocks, rows, training):
        rows = layers[0](blocks[0], rows)
        for layer, block in zip(layers[1:], blocks[1:], strict=True):
            rows = layer(block, torch.nn.functional.dropout(rows.relu(), 0.5, training))
        return rows

    def batches(nodes):
        while True:
            yield from nodes[torch.randperm(len(nodes))].split(int(batch))

    spent, due = 0.0, FIRST_VALIDATION
    for seeds in batches(arrays["train_mask"].nonzero().flatten()):
        began = time.perf_counter()
        sources, targets, blocks = sampler.sample(graph, seeds)
        adam.zero_grad()
        torch.nn.functional.cross_entropy(forward(blocks, x[sources], True), y[targets]).backward()
        adam.step()
        spent += time.perf_counter() - began
        if spent >= min(due, float(limit)):
            with torch.no_grad():
                right = forward([graph] * len(layers), x, False).argmax(1) == y
            score, due = right[valid].float().mean().item(), GROWTH * spent
            if score >= float(target) or spent >= float(limit):
                print(f"score {score:.4f} seconds {spent if score >= float(target) else math.inf}")
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
