"""The peak and the epoch of a 3 × 128 GCN on products-like, with and without `--memory-gib`.

Each run is a process of its own. Scale 10 needs 12 GB of memory, and 20 GB of disk.
"""

import argparse
import statistics

from benchmarks.harness import generated, partitioned, report, train_all
from snimpi.planning.options import PlanOptions
from snimpi.planning.projection import project

CAPS = {1: 0.4, 10: 3}  # GiB, by scale


def graph_at(scale):
    return partitioned(generated("products-like", scale), f"products-like-{scale}", 1)


def row(scale, precision, cap):
    job = {"graph": (graph := graph_at(scale)), "halo": "exact", "epochs": 6}
    (run,) = train_all([job | {"precision": precision, "memory_gib": cap}], 1)
    predicted = project(graph, PlanOptions(precision=precision), 1)["exact"].memory_bytes
    return {
        "scale": scale,
        "precision": precision,
        "cap, GiB": cap or "",
        "peak, GiB": run["peak_rss_bytes"] / 2**30,
        "predicted, GiB": "" if cap else predicted / 2**30,
        "epoch (s)": statistics.median(each["seconds"] for each in run["metrics"][2:]),
        "final loss": f"{run['final_train_loss']:.4f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=int, nargs="+", choices=CAPS, default=list(CAPS))
    cases = [
        (scale, precision, cap)
        for scale in parser.parse_args().scales
        for precision, cap in [("float32", None), ("float32", CAPS[scale]), ("bf16", None)]
    ]
    report("memory", [row(*case) for case in cases])
