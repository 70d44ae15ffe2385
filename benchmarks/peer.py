"""Times a training epoch of DGL or PyG. It runs in the peer's own environment, without snimpi.

python peer.py dgl|pyg gcn|sage|gat GRAPH.npz HIDDEN plain|best|bf16

`best` is how an expert would run the peer: GCN's first aggregation is computed once, and glibc
keeps freed blocks, which spares it a page fault for every temporary. `bf16` is `best` with rows and
weights in bfloat16.
"""

import ctypes
import json
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

SETTLING, TIMED = 2, 3
HEADS = 4


def dgl_layers(model, adjacency, widths):
    import dgl

    if model == "gat":
        # DGL's fast SpMM fails on edge values if the edges are wholly in order, so move one.
        entries = adjacency.tocoo()
        graph = dgl.graph((np.roll(entries.col, 1), np.roll(entries.row, 1)), idtype=torch.int32)
    else:
        graph = dgl.from_scipy(adjacency, idtype=torch.int32)
    graph.create_formats_()

    def make(inputs, outputs):
        if model == "gat":
            heads = 1 if outputs == widths[-1] else HEADS
            return dgl.nn.GATConv(inputs, outputs // heads, heads)
        if model == "sage":
            return dgl.nn.SAGEConv(inputs, outputs, "mean")
        return dgl.nn.GraphConv(inputs, outputs)

    return [make(*each) for each in pairwise(widths)], lambda layer, h: layer(graph, h).flatten(1)


def pyg_layers(model, adjacency, widths):
    from torch_geometric.nn import GCNConv

    matrix = normalised(adjacency)
    indices = (torch.from_numpy(each).long() for each in (matrix.indptr, matrix.indices))
    graph = torch.sparse_csr_tensor(*indices, torch.from_numpy(matrix.data), matrix.shape)
    layers = [GCNConv(*each, normalize=False) for each in pairwise(widths)]
    return layers, lambda layer, h: layer(h, graph)


def normalised(adjacency):
    scale = sparse.diags(1 / np.sqrt(np.asarray(adjacency.sum(1)).ravel()))
    return (scale @ adjacency @ scale).tocsr().sorted_indices()


def main(peer, model, path, hidden, mode):
    if mode != "plain":
        for trim_then_mmap_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_then_mmap_threshold, 2**31 - 1)
    with np.load(path) as data:
        x, y, train = (torch.from_numpy(data[name]) for name in ("x", "y", "train_mask"))
        source, target = data["edge_index"]
    ones = np.ones(len(source), np.float32)
    adjacency = sparse.csr_matrix((ones, (target, source)), (len(y), len(y)))
    del source, target, ones
    if model != "sage":
        adjacency = adjacency + sparse.identity(len(y), np.float32)
    widths = [x.shape[1], int(hidden), int(hidden), int(y.max()) + 1]
    layers, convolve = {"dgl": dgl_layers, "pyg": pyg_layers}[peer](model, adjacency, widths)
    once = mode != "plain" and model == "gcn"
    if once:
        x = torch.from_numpy(normalised(adjacency) @ x.numpy())
        layers[0] = torch.nn.Linear(*widths[:2])
    del adjacency
    if mode == "bf16":
        x, layers = x.bfloat16(), [layer.bfloat16() for layer in layers]

    adam, seconds = torch.optim.Adam(torch.nn.ModuleList(layers).parameters(), 0.01), []
    for _ in range(SETTLING + TIMED):
        began = time.perf_counter()
        adam.zero_grad()
        h = layers[0](x) if once else convolve(layers[0], x)
        for layer in layers[1:]:
            h = convolve(layer, torch.nn.functional.dropout(h.relu(), 0.5))
        torch.nn.functional.cross_entropy(h[train].float(), y[train]).backward()
        adam.step()
        seconds.append(time.perf_counter() - began)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({"seconds": statistics.median(seconds[SETTLING:]), "peak": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
