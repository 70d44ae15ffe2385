"""Kills a traced, checkpointing run again and again, and compares its end with an unbroken run.

python -m benchmarks.kills [--kills 50]
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import snimpi
from benchmarks.harness import MPIRUN, ROOT, report
from snimpi.runs.folder import read_metrics

RANKS = 2
PATIENCE = 200  # seconds
FLAGS = "--halo sni --warmup 4 --interval 3 "
FLAGS += "--hidden 8 --threads 1 --eval-every 2 --trace --trace-epochs 0:"
MOMENTS = ("in a save", "at any time")


def survive(folder, kills, env=None, seed=0):
    """Return the table's row, having checked every claim in it."""
    rng, run, whole = random.Random(seed), folder / "killed", folder / "unbroken"
    graph = snimpi.partition(_tiny_graph(), RANKS, folder / "graph", method="random")

    def start(out, *flags):
        train = [sys.executable, "-m", "snimpi", "train", graph, "--out", out, *FLAGS.split()]
        command = [MPIRUN, "-n", RANKS, *train, "--resume", *flags]
        with (folder / "log").open("a") as log:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            words = list(map(str, command))
            return subprocess.Popen(words, cwd=ROOT, env=env, start_new_session=True, **quiet)

    in_saves = 0
    for number in range(kills):
        job = start(run, "--checkpoint-every", 1, "--epochs", 10**6)
        _kill(job, run, MOMENTS[number % 2], rng)
        in_saves += _saving(run)
        _require(len(_traced(run)[0]) >= _saved(run), "the trace ends before the checkpoint")

    epochs = _saved(run) + 3
    for out, flags in [(run, ["--checkpoint-every", 1]), (whole, [])]:
        _require(start(out, "--epochs", epochs, *flags).wait(PATIENCE) == 0, f"{out} failed")
    warnings = [line for line in (folder / "log").read_text().splitlines() if "warning" in line]
    untrained = all("constant answer" in line for line in warnings)  # the run is only a few epochs
    _require(untrained, "a kill damaged a checkpoint or trace")
    ends = [[*_weights(out, epochs), *_traced(out), _losses(out)] for out in (run, whole)]
    _require(all(np.array_equal(a, b) for a, b in zip(*ends, strict=True)), "the ends differ")
    return {"kills": kills, "left a save half done": in_saves, "epochs": epochs, "end": "identical"}


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def _saving(run):
    return any(run.glob("checkpoints/.*.partial-*"))


def _kill(job, run, moment, rng):
    """Once the job has resumed and saved, kill one rank or all of them."""
    before = _saved(run)
    try:
        _await(lambda: _saved(run) > before, job)
        ranks = [pid for pid in descendants(job.pid) if not descendants(pid)]
        if moment == "in a save":
            _await(lambda: _saving(run), job)
        time.sleep(rng.uniform(0, 0.002 if moment == "in a save" else 0.2))
        for pid in rng.choice([ranks, [rng.choice(ranks)]]):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _require(job.wait(PATIENCE) != 0, "a killed job reported success")
        _await(lambda: not any(map(_alive, ranks)))
    finally:
        for pid in [*descendants(job.pid), job.pid] if job.poll() is None else []:
            os.kill(pid, signal.SIGKILL)


def _alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def _await(condition, job=None):
    end = time.monotonic() + PATIENCE
    while not condition():
        _require(time.monotonic() < end and not (job and job.poll()), "the job did not go on")
        time.sleep(0.001)


def _require(holds, otherwise):
    if not holds:
        raise AssertionError(otherwise)


def _saved(run):
    return max((int(path.name[6:]) for path in run.glob("checkpoints/epoch-*")), default=0)


def _traced(run):
    """Read as a user would, with nothing but h5py's defaults."""
    with h5py.File(run / "trace" / "index.h5") as trace:
        epochs, streams = trace["epoch"][:], trace["streams"].values()
        blocks = [stream[name][: len(epochs)] for stream in streams for name in ("true", "used")]
    _require(all(len(b) == len(epochs) and np.isfinite(b).all() for b in blocks), "rows are lost")
    return [epochs, *blocks]


def _weights(run, epochs):
    with np.load(run / "checkpoints" / f"epoch-{epochs:06}" / "shared.npz") as saved:
        return [saved[name] for name in saved if "/" in name]


def _losses(run):
    return [(record["epoch"], record["loss"]) for record in read_metrics(run / "metrics.jsonl")]


def _tiny_graph():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((100, 6), np.float32)
    return {"edge_index": rng.integers(100, size=(2, 400)), "x": x, "y": x[:, :3].argmax(1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    with tempfile.TemporaryDirectory() as temporary:
        report("kills", [survive(Path(temporary), parser.parse_args().kills)])
