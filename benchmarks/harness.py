"""What the benchmarks share: graphs, training runs under mpirun, and where results go."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from multiprocessing.connection import Client
from pathlib import Path

import snimpi
from snimpi.graph import generate
from snimpi.transport.counters import KINDS

ROOT = Path(__file__).resolve().parents[1]
OUT = ROOT / "build" / "benchmarks"
DATA = Path(os.environ.get("SNIMPI_DATA", ROOT.parent / "shared" / "data"))
MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

# For figures that are to show a policy alone.
PLAIN = {"cache": 0, "layout": "rows", "relay": False, "gradient_rank": "off"}
CUTS = {
    "blogcatalog": "metis",
    "amazon-computers": "random",
    "coauthor-cs": "random",
    "tolokers": "metis",
}


def public_graph(name, parts, method="metis"):
    """A partition of one of the public graphs, with its split."""
    folder = DATA / name
    if not folder.exists():
        sys.exit(f"{folder} is absent: point SNIMPI_DATA at the folder of public graphs.")
    files = [folder / "graph.npz", folder / f"{name}.npz"]
    source = next((file for file in files if file.exists()), folder)
    split = {"split": folder / "split.npz"} if (folder / "split.npz").exists() else {}
    return partitioned(source, name, parts, method, **split)


def generated(shape, scale=1):
    """The .npz of a generated graph. A file already in its place is used as it is."""
    path = OUT / "graphs" / (f"{shape}.npz" if scale == 1 else f"{shape}-{scale}.npz")
    return path if path.exists() else generate(path, shape=shape, scale=scale)


def generated_graph(shape, parts):
    return partitioned(generated(shape), shape, parts)


def partitioned(source, name, parts, method="metis", **options):
    out = OUT / "partitions" / f"{name}-{method}-{parts}"
    return out if out.exists() else snimpi.partition(source, parts, out, method=method, **options)


def train_all(jobs, ranks, launcher=None):
    """Run the jobs (`graph` and `snimpi.train`'s options) in one mpirun; return their summaries.

    Each also has its epochs' records under `metrics`. A run that diverges is reported as it ended.
    `launcher` turns a rank's command into the whole job's, in place of `mpirun -n RANKS`.
    """
    with tempfile.TemporaryDirectory() as folder:
        runs = [job.get("out", Path(folder, str(n))) for n, job in enumerate(jobs)]
        listed = [job | {"out": run} for job, run in zip(jobs, runs, strict=True)]
        Path(folder, "jobs.json").write_text(json.dumps(listed, default=str))
        command = [sys.executable, "-m", "benchmarks.harness", f"{folder}/jobs.json"]
        whole = launcher(command) if launcher else [MPIRUN, "-n", str(ranks), *command]
        subprocess.run(whole, check=True, cwd=ROOT, stdin=subprocess.DEVNULL)
        return [_summary(run) for run in runs]


def over_seeds(job, ranks, seeds):
    return train_all([job | {"seed": seed} for seed in range(seeds)], ranks)


def kept_runs(jobs, ranks, seeds, run=True, plain=True):
    """For each key of `jobs`, a public graph's name and options, the summaries over the seeds.

    Runs are kept under build/benchmarks/runs/ and not repeated: delete it after a change.
    """

    jobs = {key: (graph, (PLAIN if plain else {}) | job) for key, (graph, job) in jobs.items()}

    def folder(graph, job, seed):
        name = hashlib.sha256(json.dumps([graph, ranks, job, seed], sort_keys=True).encode())
        return OUT / "runs" / name.hexdigest()[:16]

    missing = [
        {"graph": public_graph(graph, ranks, CUTS[graph]), "hidden": 64, "threads": 1, "seed": seed}
        | job
        | {"out": folder(graph, job, seed), "overwrite": True}
        for seed in range(seeds)
        for graph, job in jobs.values()
        if run and not (folder(graph, job, seed) / "summary.json").exists()
    ]
    if missing:
        train_all(missing, ranks)
    folders = {key: [folder(*job, seed) for seed in range(seeds)] for key, job in jobs.items()}
    return {
        key: [_summary(each) for each in runs if (each / "summary.json").exists()]
        for key, runs in folders.items()
    }


def total_bytes(summary):
    return sum(summary["bytes"][kind] for kind in KINDS)


def percent(summaries, key="test_score"):
    """Mean ± standard deviation."""
    scores = [100 * (summary[key] or 0) for summary in summaries]
    spread = f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    return f"{statistics.fmean(scores):.2f}{spread}"


def report(name, rows):
    """Print the rows, dicts with the same keys, as a table; write it as Markdown and JSON."""
    cells = [[f"{v:.3g}" if isinstance(v, float) else str(v) for v in r.values()] for r in rows]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps(rows, indent=1))
    (OUT / f"{name}.md").write_text(table)
    print(table, flush=True)


def _summary(run):
    metrics = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return json.loads((run / "summary.json").read_text()) | {"metrics": metrics}


def _in_turn(address):
    """Wait for the first turn, and return a callback that waits for each later one."""
    connection = Client(address)
    connection.recv()

    def callback(line):
        connection.send("done")
        connection.recv()

    return callback


def _train_listed(path):
    for job in json.loads(Path(path).read_text()):
        if address := job.pop("turns", None):
            job["callback"] = _in_turn(address)
        try:
            snimpi.train(**job)
        except snimpi.RunError:
            if not Path(job["out"], "summary.json").exists():
                raise


if __name__ == "__main__":
    _train_listed(sys.argv[1])
