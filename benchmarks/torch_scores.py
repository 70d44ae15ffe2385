"""Scores and halo bytes of PyG models under `corrected`, against `exact` with the same seeds.

The test score is that of the best of the validations, one in ten epochs. All widths are 64.
"""

import argparse
import statistics
import subprocess
import sys
import time

from benchmarks.harness import (
    DATA,
    MPIRUN,
    ROOT,
    generated,
    partitioned,
    percent,
    public_graph,
    report,
)

WIDTH = 64
CASES = {  # graph, how it is cut, its features' scaling, learning rate, epochs
    # GIN's sums train too slowly on the public graphs' hubs for a point to show in a short run.
    "gin": ("demo", "metis", "none", 0.01, 150),
    "gatv2": ("cora", "random", "none", 0.005, 100),  # METIS would leave Cora next to no halo
    "platonov": ("tolokers", "metis", "standard", 0.005, 100),
}


def make_model(name, features, classes):
    import torch_geometric.nn as pyg
    from torch import nn

    from examples.residual_sage import ResidualSAGE

    if name == "platonov":
        return ResidualSAGE(features, classes, WIDTH, layers=2)

    def layer():
        if name == "gatv2":
            return pyg.GATv2Conv(WIDTH, WIDTH // 4, heads=4), "x, edge_index -> x"
        return pyg.GINConv(pyg.MLP([WIDTH] * 3, plain_last=False)), "x, edge_index -> x"

    steps = [(nn.Linear(features, WIDTH), "x -> x")]
    for each in (layer(), layer(), nn.Linear(WIDTH, classes)):
        steps += [nn.ReLU(), nn.Dropout(0.5), each]
    return pyg.Sequential("x, edge_index", steps)


def train(name, folder, policy, seed, epochs):
    """On rank 0: the test score, and all ranks' bytes."""
    import torch
    from mpi4py import MPI
    from torch.nn.functional import cross_entropy

    import snimpi.torch as st
    from examples.residual_sage import roc_aucs

    options = {"seed": seed, "normalize": CASES[name][2], "gradient_rank": "off"}
    graph = st.load(folder, halo=policy, **options)
    torch.manual_seed(seed)
    model = st.distribute(make_model(name, graph.num_features, graph.num_classes), graph)
    adam, scores = torch.optim.Adam(model.parameters(), CASES[name][3]), []
    for epoch in range(epochs):
        adam.zero_grad()
        out, mask = model.train()(graph.x, graph.edge_index), graph.train_mask
        graph.mean(cross_entropy(out[mask], graph.y[mask], reduction="none")).backward()
        adam.step()
        if (epochs - 1 - epoch) % 10:
            continue
        with torch.no_grad():
            out = model.eval()(graph.x, graph.edge_index)
        right, masks = out.argmax(1) == graph.y, (graph.val_mask, graph.test_mask)
        if CASES[name][0] == "tolokers":
            scores.append(roc_aucs(graph, out))
        else:
            scores.append(tuple(graph.mean(right[mask]).item() for mask in masks))
    sent = {kind: MPI.COMM_WORLD.allreduce(graph.bytes[kind]) for kind in ("halo", "weights")}
    graph.close()
    return {"test_score": max(scores, key=lambda both: both[0])[1], **sent}


def compare(name, args):
    from mpi4py import MPI

    folder, began = folder_of(name, args.ranks), time.perf_counter()
    epochs = args.epochs or CASES[name][4]
    exact, corrected = (
        [train(name, folder, policy, seed, epochs) for seed in range(args.seeds)]
        for policy in ("exact", "corrected")
    )
    if MPI.COMM_WORLD.rank == 0:
        print(f"{name}: {time.perf_counter() - began:.0f} s", flush=True)

    def mean(runs, *keys):
        return statistics.fmean(sum(run[key] for key in keys) for run in runs)

    return {
        "model": name,
        "graph": CASES[name][0],
        "exact": percent(exact),
        "corrected": percent(corrected),
        "points": f"{100 * (mean(corrected, 'test_score') - mean(exact, 'test_score')):+.2f}",
        "× fewer halo bytes": mean(exact, "halo") / mean(corrected, "halo"),
        "× fewer with the weights'": mean(exact, "halo", "weights")
        / mean(corrected, "halo", "weights"),
    }


def folder_of(name, ranks):
    graph, method = CASES[name][:2]
    if graph == "demo":
        return partitioned(generated(graph), graph, ranks, method)
    if graph == "tolokers":
        return partitioned(DATA / graph / "tolokers.npz", graph, ranks, method)
    return public_graph(graph, ranks, method)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--on-ranks", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_ranks:
        from mpi4py import MPI

        rows = [compare(name, args) for name in args.models]
        if MPI.COMM_WORLD.rank == 0:
            report("torch-scores", rows)
        return
    for name in args.models:
        folder_of(name, args.ranks)
    command = [sys.executable, "-m", __spec__.name, "--on-ranks", *sys.argv[1:]]
    launch = [MPIRUN, "-n", str(args.ranks), *command]
    subprocess.run(launch, check=True, cwd=ROOT, stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
