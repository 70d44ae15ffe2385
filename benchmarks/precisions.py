"""What bf16 and int8 cost in accuracy: the default GCN on one rank, over 3 seeds.

Coauthor CS has too few edges for sums in bytes, so the denser graphs follow.
"""

import statistics

from benchmarks.harness import CUTS, generated_graph, over_seeds, percent, public_graph, report


def row(name, graph):
    full = over_seeds({"graph": graph}, 1, 3)
    cells = {"Graph": name, "float32, %": percent(full)}
    for precision in ("bf16", "int8"):
        runs = over_seeds({"graph": graph, "precision": precision}, 1, 3)
        gains = (b["test_score"] - a["test_score"] for a, b in zip(full, runs, strict=True))
        cells[f"{precision}, %"] = f"{percent(runs)} ({100 * statistics.fmean(gains):+.2f})"
    return cells


if __name__ == "__main__":
    graphs = {name: public_graph(name, 1) for name in CUTS}
    graphs["reddit-like"] = generated_graph("reddit-like", 1)
    report("precisions", [row(*each) for each in graphs.items()])
