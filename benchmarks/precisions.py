"""What bf16 costs in accuracy: the default GCN on one rank, over 3 seeds."""

import statistics

from benchmarks.harness import CUTS, over_seeds, percent, public_graph, report


def row(name):
    job = {"graph": public_graph(name, 1)}
    full, half = (over_seeds(job | {"precision": each}, 1, 3) for each in ("float32", "bf16"))
    gains = (b["test_score"] - a["test_score"] for a, b in zip(full, half, strict=True))
    points = f"{100 * statistics.fmean(gains):+.2f}"
    return {"Graph": name, "float32, %": percent(full), "bf16, %": percent(half), "Points": points}


if __name__ == "__main__":
    report("precisions", [row(name) for name in list(CUTS)[:3]])
