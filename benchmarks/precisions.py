"""What bf16 and int8 cost in accuracy: the default GCN on one rank, over 3 seeds."""

import statistics

from benchmarks.harness import CUTS, over_seeds, percent, public_graph, report


def row(name):
    graph = public_graph(name, 1)
    full = over_seeds({"graph": graph}, 1, 3)
    cells = {"Graph": name, "float32, %": percent(full)}
    for precision in ("bf16", "int8"):
        runs = over_seeds({"graph": graph, "precision": precision}, 1, 3)
        gains = (b["test_score"] - a["test_score"] for a, b in zip(full, runs, strict=True))
        cells[f"{precision}, %"] = f"{percent(runs)} ({100 * statistics.fmean(gains):+.2f})"
    return cells


if __name__ == "__main__":
    report("precisions", [row(name) for name in CUTS])
