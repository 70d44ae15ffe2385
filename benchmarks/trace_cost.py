"""What a default trace adds to an epoch.

python -m benchmarks.trace_cost GRAPH [--ranks 2]

Runs with and without the trace alternate. Their difference holds the machine's noise too, so the
time that the traced runs themselves put down to tracing stands beside it.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.harness import report, train_all
from snimpi.graph import read_manifest

SETTINGS = {"exact": {}, "sni": {"warmup": 5}}


def measure(graph, halo, ranks, epochs, repeats):
    job = {"graph": graph, "halo": halo, "epochs": epochs, "eval_every": epochs} | SETTINGS[halo]
    summaries = train_all([job, job | {"trace": True}] * repeats, ranks)
    plain, traced = (
        statistics.median(summary["epoch_seconds"] for summary in summaries[first::2])
        for first in (0, 1)
    )
    records = [record for summary in summaries[1::2] for record in summary["metrics"][5:]]
    tracing = statistics.fmean(record["time"]["trace"] for record in records)
    return {
        "halo": halo,
        "epoch (s)": plain,
        "traced epoch (s)": traced,
        "added": f"{traced / plain - 1:.1%}",
        "timed as tracing": f"{tracing / plain:.1%}",
        "trace bytes sent": summaries[1]["bytes"]["trace"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path, metavar="GRAPH", help="a partition folder")
    parser.add_argument("--ranks", type=int, help="default: one per part")
    parser.add_argument("--epochs", type=int, default=15, help="at least 10 (default: 15)")
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    graph = given.graph.resolve()
    ranks = given.ranks or read_manifest(graph).parts
    rows = [measure(graph, halo, ranks, given.epochs, given.repeats) for halo in SETTINGS]
    report("trace_cost", rows)
