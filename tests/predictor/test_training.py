"""Four ranks train under `sni` with each predictor, and while it is taken away."""

import contextlib
import logging
import logging.handlers
import os
import signal
from unittest import mock

import numpy as np
import pytest

import snimpi
from snimpi.predictor import daemon
from snimpi.predictor.pipeline import PipelinedHistory
from tests.predictor.bluefield import ADDRESSES
from tests.predictor.support import eventually, own_daemons
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import read_run

SETTINGS = {"halo": "sni", "epochs": 24, "warmup": 4, "interval": 4, "ratio": 0.6, "hidden": 32}
FATAL_EPOCH = 13


def signalling(number):
    """Have the rank that started the daemon send it a signal in mid-run."""
    request = PipelinedHistory.request

    def signal_first(history, epoch):
        for pid in own_daemons() if epoch == FATAL_EPOCH else ():
            os.kill(pid, number)
        request(history, epoch)

    return mock.patch.object(PipelinedHistory, "request", signal_first)


def train_cases(rig, arm_command, graph):
    rig.become_host()
    warnings = logging.handlers.BufferingHandler(100)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("snimpi").addHandler(warnings)
    plain, local = contextlib.nullcontext(), {"predictor": "daemon"}
    cases = {
        "host": (plain, {"predictor": "host"}),
        "hold": (plain, {"predictor": "host", "forecaster": "hold"}),
        "daemon": (plain, local),
        "doca": (plain, {"predictor": "doca", "dpu_address": ",".join(ADDRESSES)}),
        "arm": (mock.patch.object(daemon, "COMMAND", arm_command), local),
        "killed": (signalling(signal.SIGKILL), local),
        "stopped": (signalling(signal.SIGSTOP), local | {"predictor_timeout": 4}),
        "full": (mock.patch.object(daemon, "COMMAND", [*daemon.COMMAND, "--memory-mib=0"]), local),
        "broken": (mock.patch.object(daemon, "COMMAND", ["/absent"]), local),
        "half": (plain, {"predictor": "doca", "dpu_address": f"{ADDRESSES[0]},01:00.0"}),
    }
    results = {}
    for name, (circumstances, options) in cases.items():
        with circumstances:
            try:
                outcome = snimpi.train(graph, out=rig.folder / name, **SETTINGS, **options)
            except snimpi.InputError as error:
                outcome = error
        eventually(lambda: not own_daemons())
        results[name] = outcome, [record.getMessage() for record in warnings.buffer]
        warnings.flush()
    return results


def test_training_is_the_same_everywhere_and_outlives_its_predictor(rig, arm_command):
    graph = snimpi.partition(random_graph(nodes=400), 4, rig.folder / "graph", method="random")
    with rig.dpu(address=ADDRESSES[0]) as first, rig.dpu(address=ADDRESSES[1], seed=1) as second:
        ranks = on_ranks(4, train_cases, rig, arm_command, graph)

    def losses(name):
        return read_run(rig.folder / name).losses

    def predictor(name):
        return ranks[0][name][0]["predictor"]

    def warnings(name):
        return [warning for rank in ranks for warning in rank[name][1]]

    assert losses("hold")[-1] != pytest.approx(losses("host")[-1], rel=1e-4)  # forecasts do count
    for name in ("daemon", "doca", "arm"):
        assert np.array_equal(losses(name), losses("host")), name
        assert (predictor(name)["fallbacks"], warnings(name)) == (0, [])
    for dpu in (first, second):
        assert "client 2 left: pushes=9 " in dpu.last_words

    for name, reason in [("killed", "exited"), ("stopped", ""), ("full", "out of memory")]:
        assert len(losses(name)) == SETTINGS["epochs"]
        assert losses(name)[-1] < losses(name)[FATAL_EPOCH]
        assert predictor(name)["fallbacks"] == 4
        [warning] = warnings(name)
        assert "lost the daemon predictor" in warning
        assert reason in warning

    for name in ("broken", "half"):
        assert all("cannot start" in str(rank[name][0]) for rank in ranks)
