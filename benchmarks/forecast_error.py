"""Each forecaster's error on the rows of a real GCN, with and without dropout.

A 3 × 64 GCN trains exactly for 200 epochs. The forecasters see each layer's H·W in the 20 warm-up
epochs and then in every fifth. The figure is |forecast - true| / |true|, averaged over the other
epochs and over the two layers whose rows are exchanged. It does not depend on the machine's load.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from snimpi._core.forecaster import NAMES, Forecaster

WARMUP, INTERVAL, WIDTH = 20, 5, 64


def load(folder):
    """The adjacency, features, labels and training nodes, from PyG's or gnn-benchmark's names."""
    data = np.load(folder / "graph.npz")
    if "edge_index" in data:
        edges, shape = data["edge_index"], (len(data["x"]),) * 2
        adjacency = sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), shape)
        return adjacency, data["x"], data["y"], np.flatnonzero(data["train_mask"])
    adjacency, features = (
        sparse.csr_array(
            tuple(data[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
            tuple(data[f"{name}_shape"]),
        )
        for name in ("adj", "attr")
    )
    return adjacency, features.toarray(), data["labels"], np.load(folder / "split.npz")["train"]


def normalised(adjacency):
    linked = (adjacency + adjacency.T + sparse.eye_array(adjacency.shape[0]) > 0).astype(np.float32)
    scale = sparse.diags_array(linked.sum(axis=1) ** -0.5)
    return (scale @ linked @ scale).tocsr()


class Aggregate(torch.autograd.Function):
    """The product with a symmetric SciPy matrix."""

    @staticmethod
    def forward(context, matrix, rows):
        context.matrix = matrix
        return torch.from_numpy(matrix @ rows.detach().numpy())

    @staticmethod
    def backward(context, gradient):
        return None, torch.from_numpy(context.matrix @ gradient.numpy())


def trajectory(folder, dropout, epochs):
    """For each epoch, H·W of the second and third layers."""
    adjacency, features, labels, train = load(folder)
    matrix, labels = normalised(adjacency), torch.as_tensor(labels).long()
    inputs = torch.as_tensor(matrix @ features, dtype=torch.float32)
    torch.manual_seed(0)
    shapes = [(inputs.shape[1], WIDTH), (WIDTH, WIDTH), (WIDTH, int(labels.max()) + 1)]
    weights = [torch.nn.init.xavier_uniform_(torch.empty(s, requires_grad=True)) for s in shapes]
    biases = [torch.zeros(width, requires_grad=True) for _, width in shapes]
    adam = torch.optim.Adam([*weights, *biases], lr=0.01)
    for _ in range(epochs):
        rows, exchanged = inputs @ weights[0] + biases[0], []
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            exchanged.append(torch.nn.functional.dropout(rows.relu(), dropout) @ weight)
            rows = Aggregate.apply(matrix, exchanged[-1]) + bias
        yield [each.detach().numpy() for each in exchanged]
        adam.zero_grad()
        torch.nn.functional.cross_entropy(rows[train], labels[train]).backward()
        adam.step()


def errors_along(epochs):
    forecasters, errors = {}, {name: [] for name in NAMES}
    for epoch, layers in enumerate(epochs):
        exchanging = epoch < WARMUP or (epoch - WARMUP + 1) % INTERVAL == 0
        for layer, true in enumerate(layers):
            for name in NAMES:
                if epoch == 0:
                    forecasters[layer, name] = Forecaster(*true.shape, name)
                if exchanging:
                    forecasters[layer, name].push(true, epoch)
                else:
                    miss = forecasters[layer, name].forecast(epoch) - true
                    errors[name].append(np.linalg.norm(miss) / np.linalg.norm(true))
    return {name: float(np.mean(values)) for name, values in errors.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", type=Path, help="folders that hold a graph.npz")
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()
    print(f"| Graph | Dropout | {' | '.join(NAMES)} | auto / best fixed |")
    print("|---" * (len(NAMES) + 3) + "|")
    results = []
    for folder in arguments.graphs:
        for dropout in (0.5, 0):
            errors = errors_along(trajectory(folder, dropout, arguments.epochs))
            ratio = errors["auto"] / min(errors[name] for name in NAMES if name != "auto")
            cells = " | ".join(f"{errors[name]:.3f}" for name in NAMES)
            print(f"| {folder.name} | {dropout} | {cells} | {ratio:.2f} |", flush=True)
            results.append({"graph": folder.name, "dropout": dropout, "errors": errors})
    out = Path("build/benchmarks/forecast_error.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
