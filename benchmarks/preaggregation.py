"""The rows that `--preaggregate` saves on each public graph, and the time to find them."""

import subprocess
import sys
import time

from benchmarks import harness

RANKS = 8
METIS = ("cora", "citeseer", "blogcatalog", "amazon-computers", "coauthor-cs")
RANDOM = ("amazon-computers", "coauthor-cs")


def savings(folders):
    """Run by every rank."""
    from snimpi.halo.operator import Operator
    from snimpi.halo.placement.cover import preaggregated
    from snimpi.training.loading import load_part
    from snimpi.transport.job import joined

    rows = []
    with joined() as comm:
        for folder in folders:
            _, manifest, part = load_part(folder, {}, comm)
            plain = Operator.of_edges(part.edges, part.offsets, manifest.directed, comm).forward
            began = time.process_time()
            summed = preaggregated(plain, comm)
            own = plain.outgoing.rows, summed.outgoing.rows, time.process_time() - began
            before, after, seconds = zip(*comm.allgather(own), strict=True)
            rows.append(
                {
                    "Partition": folder.rpartition("/")[2],
                    "Rows": sum(before),
                    "Pre-aggregated": sum(after),
                    "Saved, %": 100 * (1 - sum(after) / sum(before)),
                    "CPU seconds, slowest rank": max(seconds),
                }
            )
        if comm.rank == 0:
            harness.report("preaggregation", rows)


def main():
    folders = [harness.public_graph(name, RANKS) for name in METIS]
    folders += [harness.public_graph(name, RANKS, "random") for name in RANDOM]
    tolokers = harness.DATA / "tolokers" / "tolokers.npz"
    folders += [harness.partitioned(tolokers, "tolokers", RANKS)]
    command = [sys.executable, "-m", "benchmarks.preaggregation", *map(str, folders)]
    subprocess.run([harness.MPIRUN, "-n", str(RANKS), *command], check=True, cwd=harness.ROOT)


if __name__ == "__main__":
    savings(sys.argv[1:]) if sys.argv[1:] else main()
