"""Many training runs in one mpirun, since each rank takes a second to start."""

import json
import tempfile
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.launch import on_ranks

# For tests of a policy alone. On several nodes, the clock would otherwise choose the routes.
PLAIN = {"cache": 0, "layout": "rows", "relay": False, "gradient_rank": "off"}


@dataclass
class Outcome:
    summary: dict | None
    error: Exception | None
    metrics: list
    weights: dict

    @property
    def losses(self):
        assert self.error is None, self.error
        return np.array([record["loss"] for record in self.metrics])


def train_all(jobs, env=None, prepare=None):
    """Run each job, a dict of `graph`, `ranks` and `snimpi.train`'s options; return Outcomes.

    `jobs` maps names to jobs, and so does the result. `prepare` is called on each rank first.
    """
    with tempfile.TemporaryDirectory() as folder:
        ranks = max(job["ranks"] for job in jobs.values())
        return on_ranks(ranks, _train_all, jobs, folder, prepare, env=env)[0]


def _train_all(jobs, folder, prepare):
    from mpi4py import MPI

    if prepare:
        prepare()
    world, outcomes = MPI.COMM_WORLD, {}
    comms = {
        size: world.Split(0 if world.rank < size else MPI.UNDEFINED)
        for size in sorted({job["ranks"] for job in jobs.values()})
    }
    with chdir(folder):
        for number, (name, job) in enumerate(jobs.items()):
            options = {"out": f"run-{number}", "threads": 1} | job
            if comm := comms[options.pop("ranks")]:
                outcomes[name] = _train(comm, options)
            meeting = world.Ibarrier()
            while not meeting.Test():
                time.sleep(0.002)
    return outcomes if world.rank == 0 else None


def _train(comm, options):
    import snimpi

    summary = error = None
    try:
        summary = snimpi.train(comm=comm, **options)
    except (snimpi.InputError, snimpi.RunError) as caught:
        error = caught
    return read_run(options["out"], summary, error) if comm.rank == 0 else None


def read_run(folder, summary=None, error=None):
    metrics, model = Path(folder, "metrics.jsonl"), Path(folder, "model.npz")
    lines = metrics.read_text().splitlines() if metrics.exists() else []
    weights = dict(np.load(model)) if model.exists() else {}
    return Outcome(summary, error, [json.loads(line) for line in lines], weights)
