"""Training on ranks, with something made to happen at a chosen epoch."""

import logging
import os
import signal
import time
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from unittest.mock import patch

import numpy as np

import snimpi
from tests.support.graphs import random_graph

SMALL = {"hidden": 8, "threads": 1, "eval_every": 4}


def small_partition(folder, parts=6, seed=0):
    return snimpi.partition(random_graph(seed=seed), parts, folder, method="random")


@contextmanager
def before_epoch(epoch, rank, act):
    from mpi4py import MPI

    from snimpi.training.loop import Run

    real = Run._epoch

    def disturbed(self, number):
        if number == epoch and rank in (None, MPI.COMM_WORLD.rank):
            act()
        return real(self, number)

    with patch.object(Run, "_epoch", disturbed):
        yield


def signalled(epoch, rank=0, number=signal.SIGUSR1):
    return before_epoch(epoch, rank, lambda: os.kill(os.getpid(), number))


def attempt(graph, out, ranks=None, **options):
    """Train on the first `ranks` ranks. Return the summary or the error, and the notes logged."""
    from mpi4py import MPI

    world, log, notes = MPI.COMM_WORLD, logging.getLogger("snimpi"), BufferingHandler(1000)
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    comm = world.Create_group(world.group.Incl(range(ranks))) if ranks else world
    try:
        result = snimpi.train(graph, comm=comm, out=out, **SMALL | options) if comm else None
    except (snimpi.InputError, snimpi.RunError) as error:
        result = error
    log.removeHandler(notes)
    on_first_rank(lambda: None)
    return result, "\n".join(note.getMessage() for note in notes.buffer)


def on_first_rank(act):
    from mpi4py import MPI

    result = act() if MPI.COMM_WORLD.rank == 0 else None
    meeting = MPI.COMM_WORLD.Ibarrier()
    while not meeting.Test():
        time.sleep(0.002)
    return result


def last_state(run):
    """The bytes of the newest checkpoint's weights, moments and best weights."""
    with np.load(max(run.glob("checkpoints/epoch-*")) / "shared.npz") as saved:
        return {name: saved[name].tobytes() for name in saved if "/" in name}


def wait_until(condition, seconds=200, pause=0.02):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(pause)
