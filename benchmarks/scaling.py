"""What one rank spends on setting a run up, from 8 to 64 ranks with the same share each.

The graph is a ring of parts, so each rank has two peers and any growth is snimpi's own. Time is
the rank's CPU time outside its waits, since the ranks share the machine's cores.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import snimpi
from benchmarks.harness import MPIRUN, OUT, PLAIN, ROOT, report

ROWS, DEGREE, REACH, FEATURES = 4000, 8, 1000, 32
COLLECTIVES = ("Iallreduce", "Iallgather", "Iallgatherv", "Ialltoall", "Ibcast", "Igather")


def ring(ranks):
    out, nodes = OUT / "partitions" / f"ring-{ranks}", ROWS * ranks
    if not out.exists():
        random = np.random.default_rng(0)
        sources = np.repeat(np.arange(nodes), DEGREE)
        edges = np.stack([sources, (sources + random.integers(1, REACH, len(sources))) % nodes])
        x = random.standard_normal((nodes, FEATURES), np.float32)
        graph = {"edge_index": edges, "x": x, "y": (x[:, 0] > 0).astype(int)}
        snimpi.partition(graph, ranks, out, method="range")
    return out


def measure(graph, run):
    """Up to the end of the first epoch; memory over the whole run, scores included."""
    from mpi4py import MPI

    from snimpi.transport.communicator import Communicator

    train, counts, at_first_epoch = snimpi.train, Counter(), {}

    def counted(owner, name, key, amount):
        def call(*arguments, **keywords):
            began = time.thread_time()
            result = getattr(owner, name)(*arguments, **keywords)
            counts[key] += amount(time.thread_time() - began)
            return result

        return call

    methods = {
        name: counted(MPI.Intracomm, name, "collectives", lambda _: 1) for name in COLLECTIVES
    }
    methods["Isend"] = counted(MPI.Intracomm, "Isend", "messages", lambda _: 1)
    methods |= {name: counted(MPI.Intracomm, name, "waiting", float) for name in ("Split_type",)}
    methods["Dup"] = lambda comm: counting(counted(MPI.Intracomm, "Dup", "waiting", float)(comm))
    counting = type("Counting", (MPI.Intracomm,), methods)
    Communicator.wait = counted(
        type("Plain", (), {"wait": Communicator.wait}), "wait", "waiting", float
    )

    def note(_):
        if not at_first_epoch:
            at_first_epoch.update(counts, seconds=time.thread_time() - began - counts["waiting"])

    began = time.thread_time()
    options = {"halo": "corrected", "hidden": 32, "epochs": 2, "metric": "roc_auc", "threads": 1}
    options |= PLAIN
    train(graph, comm=counting(MPI.COMM_WORLD), out=run, callback=note, **options)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    if everyone := MPI.COMM_WORLD.gather(at_first_epoch | {"peak": peak}):
        print(json.dumps(everyone))


def row(ranks):
    with tempfile.TemporaryDirectory() as folder:
        own = [sys.executable, "-m", __spec__.name, "--on-rank", ring(ranks), f"{folder}/run"]
        launch = [MPIRUN, "-n", str(ranks), *own]
        printed = subprocess.check_output(launch, cwd=ROOT, stdin=subprocess.DEVNULL)
    first, *others = everyone = json.loads(printed.splitlines()[-1])
    return {
        "ranks": ranks,
        "CPU seconds, median rank": float(np.median([each["seconds"] for each in everyone])),
        "rank 0": first["seconds"],
        "peak MiB, largest other rank": max(each["peak"] for each in others),
        "peak MiB, rank 0": first["peak"],
        "messages": max(each["messages"] for each in everyone),
        "collectives": first["collectives"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 16, 32, 64])
    parser.add_argument("--on-rank", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_rank:
        measure(*args.on_rank)
    else:
        report("scaling", [row(ranks) for ranks in args.ranks])


if __name__ == "__main__":
    main()
