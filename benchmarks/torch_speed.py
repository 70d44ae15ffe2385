"""An epoch of an unmodified PyG model under `snimpi.torch`, beside the built-in one and the peers'.

Three layers of width 128 with dropout 0.5 on products-like, as one process on all cores.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import OUT, ROOT, generated, partitioned, report, train_all
from benchmarks.peers import time_peer
from snimpi.graph import generate

HIDDEN, SETTLING, TIMED = 128, 2, 3


def through_snimpi(model, folder):
    """The parameters, and a function that gives the loss."""
    from torch.nn.functional import cross_entropy
    from torch_geometric.nn import GCN, GraphSAGE

    import snimpi.torch as st

    graph, kind = st.load(folder, halo="exact"), {"gcn": GCN, "sage": GraphSAGE}[model]
    net = st.distribute(kind(graph.num_features, HIDDEN, 3, graph.num_classes, 0.5), graph)

    def loss():
        out, mask = net(graph.x, graph.edge_index), graph.train_mask
        return graph.mean(cross_entropy(out[mask], graph.y[mask], reduction="none"))

    return net.parameters(), loss


def best_pyg_sage(_, source):
    """As peer.py runs PyG's GCN: a CSR matrix, the features aggregated once, and mallopt."""
    import numpy as np
    import torch
    from scipy import sparse
    from torch.nn.functional import cross_entropy, dropout
    from torch_geometric.nn import SAGEConv

    for trim_then_mmap_threshold in (-1, -3):
        ctypes.CDLL(None).mallopt(trim_then_mmap_threshold, 2**31 - 1)
    with np.load(source) as data:
        x, y, train = (torch.from_numpy(data[name]) for name in ("x", "y", "train_mask"))
        edges = data["edge_index"]
    matrix = sparse.csr_array((np.ones(edges.shape[1], np.float32), edges[::-1]), (len(y),) * 2)
    indices = (torch.from_numpy(each).long() for each in (matrix.indptr, matrix.indices))
    adjacency = torch.sparse_csr_tensor(*indices, torch.from_numpy(matrix.data), matrix.shape)
    x = torch.cat([x, torch.sparse.mm(adjacency, x, "mean")], dim=1)
    widths = HIDDEN, HIDDEN, int(y.max()) + 1
    first, rest = torch.nn.Linear(x.shape[1], HIDDEN), [SAGEConv(*w) for w in pairwise(widths)]

    def loss():
        rows = first(x)
        for layer in rest:
            rows = layer(dropout(rows.relu(), 0.5), adjacency)
        return cross_entropy(rows[train], y[train])

    return torch.nn.ModuleList([first, *rest]).parameters(), loss


def time_here(system, model, path):
    import torch

    parameters, loss = {"snimpi": through_snimpi, "pyg": best_pyg_sage}[system](model, path)
    adam, seconds = torch.optim.Adam(parameters, 0.01), []
    for _ in range(SETTLING + TIMED):
        began = time.perf_counter()
        adam.zero_grad()
        loss().backward()
        adam.step()
        seconds.append(time.perf_counter() - began)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({"seconds": statistics.median(seconds[SETTLING:]), "peak": peak}))


def time_apart(*arguments):
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, "--only", *arguments]
    done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def time_built_in(model, folder):
    epochs = SETTLING + TIMED
    job = {"graph": folder, "model": model, "hidden": HIDDEN, "layers": 3, "dropout": 0.5}
    (run,) = train_all([job | {"epochs": epochs, "eval_every": epochs}], 1, launcher=list)
    seconds = statistics.median(epoch["seconds"] for epoch in run["metrics"][SETTLING:])
    return {"seconds": seconds, "peak": run["peak_rss_bytes"]}


def race(model, source, peers):
    folder = partitioned(source, source.stem, 1)
    results = {"snimpi.torch": time_apart("snimpi", model, folder)}
    results["snimpi train"] = time_built_in(model, folder)
    for peer in peers:
        if (peer, model) == ("pyg", "sage"):
            results["pyg best"] = time_apart(peer, model, source)
        else:
            results[f"{peer} best"] = time_peer(peer, model, source, HIDDEN, "best")
    return [
        {
            "model": f"{model} 3 × {HIDDEN}",
            "system": system,
            "epoch (s)": result["seconds"],
            "× snimpi's": result["seconds"] / results["snimpi.torch"]["seconds"],
            "peak GiB": result["peak"] / 2**30,
        }
        for system, result in results.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["gcn", "sage"])
    parser.add_argument("--peers", nargs="*", default=["pyg", "dgl"])
    parser.add_argument("--scale", type=float, default=1, help="of the graph's nodes")
    parser.add_argument("--only", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        time_here(*args.only)
        return
    source = OUT / "graphs" / f"products-like-{args.scale:g}.npz"
    if args.scale == 1:
        source = generated("products-like")
    elif not source.exists():
        generate(source, shape="products-like", scale=args.scale)
    report("torch-speed", [row for model in args.models for row in race(model, source, args.peers)])


if __name__ == "__main__":
    main()
