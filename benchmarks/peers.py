"""An exact epoch beside DGL's and PyG's, and beside its own floor, on all cores of one machine.

DGL is installed into its own conda environment, unless DGL_PYTHON names an interpreter with it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from benchmarks.floor import blas_flops, floor_seconds, memory_bandwidth
from benchmarks.harness import (
    OUT,
    generated,
    generated_graph,
    partitioned,
    public_graph,
    report,
    train_all,
)
from benchmarks.turns import in_turns, time_ratio
from snimpi.graph import read_part

DGL_PACKAGES = ["python=3.11", "dgl=2.3.0=py311h1772aec_0", "pytorch=2.3.1=*cpu*", "torchdata<0.10"]
HEADS = 4  # as in peer.py
ROUNDS, SECONDS = 3, itemgetter("seconds")
# Without bf16 instructions, DGL takes many times as long in bf16 as in float32.
HAS_BF16 = "bf16" in Path("/proc/cpuinfo").read_text()
BEST = [("dgl", "best"), ("dgl", "bf16")] if HAS_BF16 else [("dgl", "best")]
CASES = [  # graph, model, hidden width, the close peers, and those that are timed only once
    ("products-like", "gcn", 128, BEST, [("pyg", "best")]),
    ("reddit-like", "gcn", 256, BEST, []),
    ("amazon-computers", "gcn", 256, [], [("dgl", "best")]),
    ("products-like", "sage", 128, [], [("dgl", "best")]),
    ("products-like", "gat", 128, [], [("dgl", "best")]),
]


def dgl_python():
    python = Path(os.environ.get("DGL_PYTHON", OUT / "dgl/bin/python"))
    if not python.exists():
        create = ["micromamba", "create", "-y", "-p", OUT / "dgl", "-c", "conda-forge"]
        subprocess.run([*create, *DGL_PACKAGES], check=True)
    return python


def source_of(name):
    """The graph as the peers read it: PyG's names, with both directions of each edge."""
    if name.endswith("-like"):
        return generated(name)
    path, part = OUT / f"{name}.npz", read_part(public_graph(name, 1), 0, 1)
    original, edges = np.argsort(part.node_ids), part.edges.tocoo()
    np.savez(
        path,
        edge_index=part.node_ids[np.stack([edges.col, edges.row])],
        x=part.features[original],
        y=part.labels[original].astype(np.int64),
        train_mask=part.train[original],
        val_mask=part.valid[original],
        test_mask=part.test[original],
    )
    return path


def time_peer(peer, model, source, hidden, mode):
    python = dgl_python() if peer == "dgl" else sys.executable
    command = [python, "-W", "ignore", Path(__file__).with_name("peer.py")]
    command += [peer, model, source, str(hidden), mode]
    env = os.environ | {"DGLBACKEND": "pytorch"}
    done = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def time_snimpi(name, source, model, hidden, ranks, precision="float32"):
    job = {"graph": partitioned(source, name, ranks), "model": model, "hidden": hidden}
    job |= {"halo": "exact", "epochs": 8, "precision": precision}
    job |= {"heads": HEADS} if model == "gat" else {}
    (run,) = train_all([job], ranks)
    seconds = statistics.median(record["seconds"] for record in run["metrics"][2:])
    return {"seconds": seconds, "peak": run["peak_rss_bytes"], "graph": run["graph"]}


def race(name, model, hidden, close, distant):
    """The systems take turns, and each counts with its best round."""
    source = source_of(name)
    ours = partial(time_snimpi, name, source, model, hidden)
    turns = {"snimpi": partial(ours, 1)}
    turns |= {f"snimpi {each}": partial(ours, 1, each) for each in ("bf16", "int8")}
    turns |= {
        f"{p} {mode}": partial(time_peer, p, model, source, hidden, mode) for p, mode in close
    }
    turns |= {"snimpi, 2 ranks": partial(ours, 2)} if close else {}
    rounds = [
        {system: run() for system, run in turns.items()} for _ in range(ROUNDS if close else 1)
    ]
    results = {system: min((each[system] for each in rounds), key=SECONDS) for system in turns}
    results |= {f"{p} {mode}": time_peer(p, model, source, hidden, mode) for p, mode in distant}
    full = results["snimpi"]
    if close:
        results["floor"] = {"seconds": floor_seconds(full["graph"], hidden), "peak": None}
    return [
        {
            "graph": name,
            "model": f"{model} 3 × {hidden}",
            "system": system,
            "epoch (s)": result["seconds"],
            "× snimpi's": result["seconds"] / full["seconds"],
            "peak GiB": result["peak"] / 2**30 if result["peak"] else "",
        }
        for system, result in results.items()
    ]


def gat_beside_gcn():
    job = {"graph": generated_graph("products-like", 1), "hidden": 128, "epochs": 22}
    models, rows = {"gcn": {}, "gat": {"model": "gat", "heads": HEADS}}, []
    for precision in ("float32", "bf16"):
        runs = in_turns({n: job | {"precision": precision} | each for n, each in models.items()}, 1)
        rows.append({"precision": precision, "GAT ÷ GCN": time_ratio(runs["gat"], runs["gcn"], 2)})
    report("peers-gat-beside-gcn", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["gcn", "sage", "gat"])
    models = parser.parse_args().models
    for name, model, *rest in CASES:
        if model in models:
            report(f"peers-{model}-{name}", race(name, model, *rest))
    if "gat" in models:
        gat_beside_gcn()
    print(f"BLAS {blas_flops() / 1e9:.0f} GFLOP/s, memory {memory_bandwidth() / 1e9:.1f} GB/s")


if __name__ == "__main__":
    main()
