"""Cut, balance, row locality, CPU time and peak memory of `snimpi partition`.

python -m benchmarks.partitioning [--scales 1 10] [--parts 8] [GRAPH ...]

Each run is a process of its own. Generated graphs go to TMPDIR: 3 GB, and 8 GB more, at scale 10.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import MPIRUN, report
from snimpi.graph import read_manifest, read_part
from snimpi.graph.store.describe import balance

NEAR = 1000  # positions: as many as a generated cluster has nodes
LARGEST_SCALE_FOR_METIS = 2
METHODS = [("metis", 1), ("streaming", 1), ("streaming", 4)]  # each with its ranks


def snimpi(*arguments: object, ranks: int = 1) -> Any:
    """Run a command and return what it used: the CPU time of all ranks, and the largest peak."""
    launcher = [str(MPIRUN), "-n", str(ranks)] * (ranks > 1)
    command = [*launcher, sys.executable, "-m", "snimpi", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return usage


def near_share(folder: Path, parts: int) -> float:
    """The share of edges whose ends lie within NEAR positions of each other."""
    near = edges = 0
    for rank in range(parts):
        part = read_part(folder, rank, parts)
        entries = part.edges.tocoo()
        near += np.count_nonzero(abs(entries.row + part.offsets[rank] - entries.col) <= NEAR)
        edges += entries.nnz
    return near / max(edges, 1)


def figures(name: str, ranks: int, folder: Path, usage: Any) -> dict[str, Any]:
    contents = read_manifest(folder)
    return {
        "graph": name,
        "method": contents.method,
        "ranks": ranks,
        "edges": contents.edges,
        "cut": sum(contents.part_cut_edges) / max(contents.edges, 1),
        "balance": balance(contents),
        "near": near_share(folder, contents.parts),
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mib": usage.ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", type=Path, metavar="GRAPH")
    parser.add_argument("--scales", nargs="*", type=float, default=[1], help="of products-like")
    parser.add_argument("--parts", type=int, default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [(str(path), path, METHODS) for path in arguments.graphs]
        for scale in arguments.scales:
            path = Path(scratch, f"{scale}.npz")
            snimpi("generate", "--shape", "products-like", "--scale", scale, "--out", path)
            methods = METHODS[scale > LARGEST_SCALE_FOR_METIS :]
            jobs.append((f"products-like × {scale:g}", path, methods))
        # A child's peak starts at its parent's, so no partition is read until all are made.
        runs: list[tuple[str, int, Path, Any]] = []
        for name, path, methods in jobs:
            for method, ranks in methods:
                out = Path(scratch, str(len(runs)))
                flags = "--parts", arguments.parts, "--method", method, "--out", out
                runs.append((name, ranks, out, snimpi("partition", path, *flags, ranks=ranks)))
        rows = [figures(*run) for run in runs]
    report("partitioning", rows)


if __name__ == "__main__":
    main()
