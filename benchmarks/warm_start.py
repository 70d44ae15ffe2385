"""Next week's Amazon Computers: `--init` for a fifth of the epochs, against a cold start.

Last week's graph lacks 5% of the nodes, drawn at random, and the most frequent word.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.sparse import csr_array

import snimpi
from benchmarks.harness import DATA, percent, report, train_all

EPOCHS, NEW_NODES = 200, 0.05


def partition_weeks(folder):
    """Return each week's partition. A node keeps its place in the published split."""
    stored, split = (np.load(DATA / "amazon-computers" / f"{n}.npz") for n in ("graph", "split"))
    edges, words = (
        csr_array(tuple(stored[f"{name}_{part}"] for part in ("data", "indices", "indptr")))
        for name in ("adj", "attr")
    )
    pairs, nodes = np.transpose(edges.nonzero()), np.arange(words.shape[0])
    roles = {node: role for role in split for node in split[role]}
    table = pa.table(
        {"id": nodes, "label": stored["labels"], "split": [roles[node] for node in nodes]}
        | {f"word_{at}": column for at, column in enumerate(words.T.toarray())}
    )
    old = np.random.default_rng(0).random(len(nodes)) > NEW_NODES / (1 + NEW_NODES)
    last_week = table.filter(old).drop_columns(f"word_{words.sum(0).argmax()}")
    weeks = {}
    for week, rows, kept in [("last", last_week, pairs[old[pairs].all(1)]), ("this", table, pairs)]:
        csv.write_csv(rows, folder / "nodes.csv")
        csv.write_csv(pa.table(list(kept.T), ["source", "target"]), folder / "edges.csv")
        out = snimpi.partition(folder / "edges.csv", 1, folder / week, nodes=folder / "nodes.csv")
        weeks[week] = {"graph": out}
    return weeks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    with tempfile.TemporaryDirectory() as name:
        weeks, earlier = partition_weeks(Path(name)), [Path(name, f"last-{seed}") for seed in seeds]
        train_all(
            [weeks["last"] | {"seed": s, "epochs": EPOCHS, "out": earlier[s]} for s in seeds], 1
        )
        rows = []
        for start, epochs in [("cold", EPOCHS), ("cold", EPOCHS // 5), ("warm", EPOCHS // 5)]:
            jobs = [weeks["this"] | {"seed": seed, "epochs": epochs} for seed in seeds]
            if start == "warm":
                jobs = [job | {"init": run} for job, run in zip(jobs, earlier, strict=True)]
            runs = train_all(jobs, 1)
            scores = {"valid": percent(runs, "valid_score"), "test": percent(runs)}
            rows.append({"start": start, "epochs": epochs, **scores})
    report("warm_start", rows)


if __name__ == "__main__":
    main()
