"""The paper's experiments on scores and bytes, on BlogCatalog: a 3 × 64 GCN, 200 epochs."""

import argparse
import statistics

from benchmarks.harness import over_seeds, percent, public_graph, report

PUBLISHED = {"halo": "sni", "forecaster": "trend", "drift": "none"}
CASES = {  # name: ranks, options
    "exact": (8, {"halo": "exact"}),
    **{f"published, ratio {r}": (8, PUBLISHED | {"ratio": r}) for r in (0.05, 0.3, 1)},
    **{f"published, interval {e}": (8, PUBLISHED | {"interval": e}) for e in (2, 10)},
    **{
        f"published, {f}": (8, PUBLISHED | {"forecaster": f})
        for f in ("trend-reuse", "holt", "auto")
    },
    **{f"stale, interval {e}": (8, {"halo": "stale", "interval": e}) for e in (2, 3, 5)},
    **{f"default sni, interval {e}": (8, {"interval": e}) for e in (5, 10)},
    "default sni, no warm-up": (8, {"warmup": 0}),
    "exact, lr 0.05": (8, {"halo": "exact", "lr": 0.05}),
    "default sni, lr 0.05": (8, {"lr": 0.05}),
    **{f"default sni, {ranks} ranks": (ranks, {}) for ranks in (2, 4, 16)},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, rows = parser.parse_args().seeds, []
    for name, (ranks, options) in CASES.items():
        job = {"graph": public_graph("blogcatalog", ranks), "hidden": 64} | options
        runs = over_seeds(job, ranks, seeds)
        sent = runs[0]["bytes"]
        rows.append(
            {
                "case": name,
                "test accuracy": percent(runs),
                "final loss": statistics.fmean(run["final_train_loss"] for run in runs),
                "halo MB": round(sent["halo"] / 1e6),
                "halo bytes saved": f"{1 - sent['halo'] / sent['halo_if_exact']:.0%}",
            }
        )
    report("paper", rows)


if __name__ == "__main__":
    main()
