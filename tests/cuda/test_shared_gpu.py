"""Two ranks through NCCL on one GPU, which NCCL allows if it takes them for two hosts."""

import os

import numpy as np

from tests.cuda.gpu import REAL, install
from tests.support.graphs import random_graph
from tests.support.runs import train_all

CASES = {  # the settings, and how far losses may differ
    "exact": ({"halo": "exact"}, 1e-4),
    "pipelined": ({"halo": "pipelined"}, 1e-4),
    "corrected": ({"halo": "corrected"}, 0.05),
    "sampled": ({"batches": "neighbours", "batch_size": 16, "steps_per_epoch": 1}, 1e-4),
    "placed": ({"cache": 0.5, "layout": "grid", "gradient_rank": 2}, 1e-3),
    "links": ({"task": "link", "negatives": 5}, 1e-3),
}
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "WARN"}


def share_one_gpu():
    install()
    from cupy.cuda import runtime
    from mpi4py import MPI

    name = os.environ["NCCL_HOSTID"] = f"rank-{MPI.COMM_WORLD.rank}"
    runtime.getDeviceCount = lambda: 1
    runtime.deviceGetPCIBusId = lambda _: name  # snimpi itself refuses NCCL on a shared GPU


def test_two_ranks_on_one_gpu_train_as_cpus_do():
    job = {"graph": random_graph(120), "method": "random", "ranks": 2, "hidden": 16, "timeout": 40}
    job["epochs"] = 12 if REAL else 3
    places = {"cpu": {"device": "cpu"}, "nccl": {"device": "cuda", "transport": "nccl"}}
    jobs = {(at, name): job | places[at] | CASES[name][0] for at in places for name in CASES}
    outcomes = train_all(jobs, env=LOOPBACK, prepare=share_one_gpu)
    for name, (_, tolerance) in CASES.items():
        found, expected = outcomes["nccl", name], outcomes["cpu", name]
        np.testing.assert_allclose(found.losses, expected.losses, rtol=tolerance, err_msg=name)
        assert found.summary["transport"] == "nccl"
