"""What a policy costs where bytes are nearly free: its epoch and memory beside `exact`'s.

python -m benchmarks.codec_cost PARTITION [--ranks 2] [--rounds 3] [--halos corrected sni]
"""

import argparse
import statistics
from pathlib import Path

from benchmarks import harness

JOBS = {
    "exact": {"halo": "exact"},
    "corrected": {"halo": "corrected"} | harness.PLAIN,
    "sni": {"halo": "sni", "warmup": 2},
}
SETTLING_EPOCHS = 2


def row(name, runs, exact):
    def median(read, runs=runs):
        """Of the rounds' means, each over whole intervals."""
        steady = (run["metrics"][SETTLING_EPOCHS:] for run in runs)
        return statistics.median(statistics.fmean(map(read, epochs)) for epochs in steady)

    seconds = median(lambda epoch: epoch["seconds"])
    split = {part: median(lambda e, p=part: e["time"][p]) for part in runs[0]["metrics"][0]["time"]}
    ratio = seconds / median(lambda epoch: epoch["seconds"], exact)
    peak, least = (max(run["peak_rss_bytes"] for run in each) for each in (runs, exact))
    memory = {"Peak, GiB": peak / 2**30, "Peak against exact": peak / least}
    return {"`--halo`": name, "Epoch, s": seconds, "Against exact": ratio} | memory | split


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("partition", type=Path)
    for name, default in [("ranks", 2), ("rounds", 3), ("epochs", 12), ("hidden", 128)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--halos", nargs="+", choices=[*JOBS][1:], default=[*JOBS][1:])
    given = parser.parse_args()
    common = {"graph": given.partition.resolve(), "threads": 1, "hidden": given.hidden}
    common |= {"epochs": given.epochs, "eval_every": given.epochs}
    by_job = {name: [] for name in ["exact", *given.halos]}
    for name in [*by_job] * given.rounds:  # a peak is a process's, so each run has its own
        by_job[name] += harness.train_all([common | JOBS[name]], given.ranks)
    harness.report("codec-cost", [row(n, each, by_job["exact"]) for n, each in by_job.items()])


if __name__ == "__main__":
    main()
