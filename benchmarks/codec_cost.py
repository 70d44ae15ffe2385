"""What a policy costs where bytes are nearly free: its epoch beside `exact`'s, in shared memory.

python -m benchmarks.codec_cost PARTITION [--ranks 2] [--rounds 3]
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
    return {"`--halo`": name, "Epoch, s": seconds, "Against exact": ratio} | split


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("partition", type=Path)
    for name, default in [("ranks", 2), ("rounds", 3), ("epochs", 12), ("hidden", 128)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    common = {"graph": given.partition.resolve(), "threads": 1, "hidden": given.hidden}
    common |= {"epochs": given.epochs, "eval_every": given.epochs}
    runs = harness.train_all([common | job for job in JOBS.values()] * given.rounds, given.ranks)
    by_job = {name: runs[place :: len(JOBS)] for place, name in enumerate(JOBS)}
    harness.report("codec-cost", [row(n, each, by_job["exact"]) for n, each in by_job.items()])


if __name__ == "__main__":
    main()
