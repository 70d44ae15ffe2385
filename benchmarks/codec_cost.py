"""What a policy costs where bytes are nearly free: its epoch and memory beside `exact`'s.

python -m benchmarks.codec_cost PARTITION [--ranks 2] [--epochs 42] [--halos corrected sni]
"""

import argparse
import statistics
from pathlib import Path

from benchmarks import harness
from benchmarks.turns import in_turns, time_ratio

JOBS = {
    "exact": {"halo": "exact"},
    "corrected": {"halo": "corrected"} | harness.PLAIN,
    "sni": {"halo": "sni", "warmup": 2},
}
SETTLING_EPOCHS, INTERVAL = 2, 5


def row(name, run, exact):
    steady = run["metrics"][SETTLING_EPOCHS:]
    return {
        "`--halo`": name,
        "Epoch, s": statistics.fmean(epoch["seconds"] for epoch in steady),
        "Against exact": time_ratio(run, exact, SETTLING_EPOCHS, INTERVAL),
        "Peak, GiB": run["peak_rss_bytes"] / 2**30,
        "Peak against exact": run["peak_rss_bytes"] / exact["peak_rss_bytes"],
    } | {part: statistics.fmean(e["time"][part] for e in steady) for part in steady[0]["time"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("partition", type=Path)
    for name, default in [("ranks", 2), ("epochs", 42), ("hidden", 128)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--halos", nargs="+", choices=[*JOBS][1:], default=[*JOBS][1:])
    given = parser.parse_args()
    common = {"graph": given.partition.resolve(), "threads": 1, "hidden": given.hidden}
    common |= {"epochs": given.epochs, "eval_every": given.epochs}
    runs = in_turns({name: common | JOBS[name] for name in ["exact", *given.halos]}, given.ranks)
    harness.report("codec-cost", [row(name, run, runs["exact"]) for name, run in runs.items()])


if __name__ == "__main__":
    main()
