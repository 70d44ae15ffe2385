"""Rows sent under `--method hypergraph` and METIS, and what `--like` keeps of an older partition.

python -m benchmarks.cuts [--parts 16] [--only hypergraph|like]

The environment variable WORDNET may name one more graph.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np
from scipy.sparse import csr_array

from benchmarks.harness import DATA, report
from snimpi.graph import partition, read_manifest, read_part
from snimpi.graph.store.describe import balance

GRAPHS = (
    *("amazon-computers", "blogcatalog", "citeseer"),
    *("coauthor-cs", "cora", "tolokers/tolokers.npz"),
)
GROWTH = 1.05


def figures(source, parts, out, **options):
    began = time.process_time()
    contents = read_manifest(partition(source, parts, out, **options))
    return {
        "rows_sent": sum(contents.part_sent_rows),
        "cut": sum(contents.part_cut_edges) / contents.edges,
        "balance": balance(contents),
        "cpu_seconds": time.process_time() - began,
    }


def hypergraph(parts, scratch):
    rows, savings = [], []
    for source in [*(DATA / name for name in GRAPHS), *filter(None, [os.environ.get("WORDNET")])]:
        for method in ("metis", "hypergraph"):
            found = figures(source, parts, scratch / method, method=method)
            rows.append({"graph": Path(source).stem, "method": method} | found)
        savings.append(1 - rows[-1]["rows_sent"] / rows[-2]["rows_sent"])
    report("cuts-hypergraph", rows)
    print(f"The hypergraph method sends {mean(savings):.1%} fewer rows on average.")


def owners(folder, parts):
    ids = [read_part(folder, rank, parts).node_ids for rank in range(parts)]
    return np.repeat(np.arange(parts), [*map(len, ids)])[np.argsort(np.concatenate(ids))]


def like(parts, scratch):
    """Last week's graph is Amazon Computers without some nodes, which are drawn at random."""
    file = np.load(DATA / "amazon-computers/graph.npz")
    edges = csr_array(tuple(file[f"adj_{key}"] for key in ("data", "indices", "indptr")))
    order = np.random.default_rng(0).permutation(edges.shape[0])
    edges, old = edges[order][:, order], round(len(order) / GROWTH)
    before = owners(partition({"adj": edges[:old][:, :old]}, parts, scratch / "old"), parts)
    rows = []
    for name, options in {"fresh": {}, "like": {"like": scratch / "old"}}.items():
        found = figures({"adj": edges}, parts, scratch / name, **options)
        moved = np.mean(owners(scratch / name, parts)[:old] != before)
        rows.append({"partition": name, "moved": float(moved)} | found)
    report("cuts-like", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=16)
    parser.add_argument("--only", choices=["hypergraph", "like"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (like, hypergraph):
            if arguments.only in (None, measure.__name__):
                measure(arguments.parts, Path(scratch))


if __name__ == "__main__":
    main()
