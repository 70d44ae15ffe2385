"""Time and memory for each edge as products-like is generated, partitioned and trained.

python -m benchmarks.large_graph [--scales 4 40] [--ranks 2] [--no-training] [--nodes N]

Each stage is a command of its own, and is timed from its start to its end. Files go to TMPDIR,
which needs 0.8 GB for each unit of scale. With --nodes it instead shows a rank's memory by the
number of ranks, on a graph with few edges, whose nodes take more memory than its blocks do.
"""

import argparse
import json
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import report
from benchmarks.partitioning import snimpi
from snimpi.graph import read_manifest
from snimpi.graph.partitioning.costs import partitioning_cost

PARTS, TARGET = 8, 0.795
PAPERS_100M = 111_059_956, 3_231_371_744, 128  # nodes, edges in both directions, features
TRAINING = "--batches", "auto", "--precision", "bf16", "--memory-gib", 18, "--epochs", 8


def stages(scale, arguments, scratch):
    """Yield each stage's name, seconds, and peak memory on its largest rank."""

    def timed(name, *words, ranks=1):
        began = time.perf_counter()
        usage = snimpi(*words, ranks=ranks)
        print(
            f"{name}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss >> 10} MiB", flush=True
        )
        return name, time.perf_counter() - began, 1024 * usage.ru_maxrss

    source, graph, run = scratch / "graph.npz", scratch / "graph", scratch / "run"
    yield timed(
        "generate", "generate", "--shape", "products-like", "--scale", scale, "--out", source
    )
    for ranks in arguments.ranks:
        shutil.rmtree(graph, ignore_errors=True)
        flags = "--parts", PARTS, "--method", "streaming", "--out", graph
        yield timed(f"partition on {ranks}", "partition", source, *flags, ranks=ranks)
        found = read_manifest(graph)
        print(f"{found.edges:,} edges, {sum(found.part_cut_edges) / found.edges:.1%} cut")
    source.unlink()
    if arguments.training:
        yield timed("train", "train", graph, *TRAINING, "--out", run)
        summary = json.loads((run / "summary.json").read_text())
        print(f"{summary['steps']} steps, validation accuracy {summary['valid_score']:.2%}")
        if summary["valid_score"] < TARGET:
            print(f"That misses the target of {TARGET:.1%}.")


def write_rings(path, nodes):
    """Rings of 100 nodes under shuffled ids, with a label for each node."""
    ids = np.random.default_rng(0).permutation(nodes // 100 * 100).reshape(-1, 100)
    np.savez(path, edge_index=[ids.ravel(), np.roll(ids, 1, 1).ravel()], y=ids.ravel() % 7)


def memory_by_ranks(nodes, counts):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "rings.npz"), Path(scratch, "graph")
        with ProcessPoolExecutor(1) as pool:  # a child's peak starts at its parent's
            pool.submit(write_rings, source, nodes).result()
        for ranks in counts:
            flags = "--parts", PARTS, "--method", "streaming", "--out", out
            usage = snimpi("partition", source, *flags, ranks=ranks)
            rows.append({"ranks": ranks, "peak MiB of the largest": usage.ru_maxrss >> 10})
    report("large_graph-ranks", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", nargs="+", type=float, default=[4, 40])
    parser.add_argument("--ranks", nargs="+", type=int, default=[2], help="that partition")
    parser.add_argument("--training", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--nodes", type=int)
    arguments, rows = parser.parse_args(), []
    if arguments.nodes:
        memory_by_ranks(arguments.nodes, arguments.ranks)
        return
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory() as scratch:
            measured = list(stages(scale, arguments, Path(scratch)))
            edges = read_manifest(Path(scratch, "graph")).edges
        rows += [
            {
                "scale": f"{scale:g}",
                "stage": name,
                "seconds": seconds,
                "ns an edge": 1e9 * seconds / edges,
                "peak GiB": peak / 2**30,
                "bytes an edge": peak / edges,
            }
            for name, seconds, peak in measured
        ]
    report("large_graph", rows)
    for ranks in (2, 8, 32):
        seconds, memory, disk = partitioning_cost(*PAPERS_100M, ranks)
        needs = (
            f"{seconds / 60:.0f} min, {memory / 2**30:.1f} GiB a rank, {disk / 1e9:.0f} GB of disk"
        )
        print(f"Projected for partitioning ogbn-papers100M on {ranks} ranks: {needs}")


if __name__ == "__main__":
    main()
