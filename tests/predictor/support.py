"""Drives a predictor without MPI, and holds it against forecasters in this process."""

import contextlib
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np

from snimpi._core.forecaster import NAMES, Forecaster
from snimpi.backends.cpu import CpuBackend
from snimpi.predictor import PredictorOptions, open_predictor


class Alone:
    """A communicator of one rank."""

    rank, size, node_rank, node_size, node_of = 0, 1, 0, 1, (0,)
    together = contextlib.nullcontext

    def allgather(self, value):
        return [value]


def opened(placement, backend=None, **options):
    options = PredictorOptions(predictor=placement, **options)
    return contextlib.closing(open_predictor(options, backend or CpuBackend(1), Alone()))


def converse(predictor, name="auto", shape=(45, 47), epochs=(0, 1, 2, 7, 12)):
    """Use a history in every way. Whatever comes back must be right; False if anything did not."""
    random = np.random.default_rng(0)
    history, mirror = predictor.open(*shape, name), Forecaster(*shape, name)
    answers = []

    def check(got, expected):
        answers.append(got is not None)
        assert got is None or np.array_equal(got, expected)

    for epoch in epochs:
        rows = epoch + random.normal(size=shape).astype(np.float32)
        for each in (mirror, history):
            each.push(rows, epoch)
        rows[:] = np.nan  # arguments are free once a call returns
        history.request(epoch + 2)
        check(history.collect(), mirror.forecast(epoch + 2))
    check(history.export_state(), mirror.export_state())
    history.close()

    resumed = predictor.open(*shape, name)  # left for the predictor to close
    resumed.load_state(mirror.export_state())
    resumed.request(20)
    check(resumed.collect(), mirror.forecast(20))
    return all(answers)


def converse_widely(predictor):
    shapes = [(0, 8), (1, 1), (45, 47)]
    assert all(converse(predictor, name, shape) for name in NAMES for shape in shapes)
    assert converse(predictor, "auto", (1031, 67))  # enough for threads
    assert predictor.fallbacks == 0


def forecast_for_every_peer(predictor, ranks=384, streams=3):
    """As one rank does under `--interval auto`, with a history for each peer and stream."""
    histories = [predictor.open(2, 3, "hold") for _ in range((ranks - 1) * streams)]
    histories[5].close()
    histories[5] = predictor.open(2, 3, "hold")
    for number, history in enumerate(histories):
        history.push(np.full((2, 3), number, np.float32), 0)
    for history in histories:
        history.request(1)
    assert [history.collect()[1, 2] for history in histories] == list(range(len(histories)))


def in_child(function, *arguments):
    """Call a module-level function in a fresh process, which must then exit cleanly."""
    child = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    child.start()
    child.join(240)
    child.kill()
    assert child.exitcode == 0


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.002)


def _processes():
    """Each live process's id, parent's id and state."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                yield int(stat.parent.name), int(parent), state


def state_of(pid):
    return next((state for each, _, state in _processes() if each == pid), None)


def own_daemons():
    """The daemons that this process started."""
    found = []
    for pid, parent, _ in _processes():
        with contextlib.suppress(OSError):
            if parent == os.getpid() and b"--listener" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


def open_files():
    return len(list(Path("/proc/self/fd").iterdir()))
