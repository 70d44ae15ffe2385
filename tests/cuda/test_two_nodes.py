"""Two nodes of two GPUs under NCCL: exact near peers, lossy far peers, and an idle host."""

import itertools
import os
from contextlib import chdir
from unittest import mock

import h5py
import numpy as np
import pytest

import snimpi
from snimpi.halo.policies import POLICIES
from snimpi.models import MODELS
from tests.cuda.gpu import REAL, install_with_driver
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import PLAIN, read_run

pytestmark = pytest.mark.skipif(REAL, reason="the stand-in does the counting")

EPOCHS, BREAK = 6, 2  # `auto` has just chosen
COUNTED = range(BREAK + 1, EPOCHS)  # the first after the break is traced
COMMON = {"method": "random", "hidden": 6, "epochs": EPOCHS, "eval_every": 100, "threads": 1}
TRACED = {"trace": True, "trace_epochs": f"{BREAK - 1}:{BREAK + 1}", "resume": True}
SCHEDULE = {"warmup": 2, "interval": 3}
SETTINGS = {"stale": SCHEDULE, "sni": SCHEDULE | {"hidden": 48}}  # wide enough for a drift summary
# `pipelined` comes first, since NCCL reads its variables once.
NAMES = sorted(POLICIES, key=lambda name: name != "pipelined")
OTHERS = zip(itertools.cycle(["pipelined", "sampled", "corrected"]), sorted({*MODELS} - {"gcn"}))
CASES = [*((name, "gcn") for name in NAMES), *OTHERS, ("corrected", "gat")]
# Of a 3-layer GCN's busiest epoch: kernels, dense products, copies and NCCL's calls.
MOST_LAUNCHES = {"exact": 40, "local": 52, "stale": 62, "pipelined": 68, "sampled": 80}
MOST_LAUNCHES |= {"quantized": 72, "sni": 99, "corrected": 97, "auto": 97}


def train_cases(folder):
    install_with_driver()
    from cupy import _machine
    from cupy.cuda import nccl
    from mpi4py import MPI

    from snimpi.halo.streams import Streams

    node = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).allgather(MPI.COMM_WORLD.rank)
    if len(node) != 2:
        return None
    os.environ["NCCL_HOSTID"] = str(node)
    end_epoch, graph, found = Streams.end_epoch, random_graph(160), {}

    def counting(streams, epoch):
        end_epoch(streams, epoch)
        epochs[epoch.number] = _machine.counts.copy(), nccl._log
        _machine.counts.clear()
        nccl._log = []

    with (
        chdir(folder),
        mock.patch.object(Streams, "end_epoch", counting),
        mock.patch("snimpi.halo.policies.auto.link_keeps_up", return_value=False),
    ):
        for policy, model in CASES:
            options = COMMON | PLAIN | SETTINGS.get(policy, {}) | {"halo": policy, "model": model}
            options |= {"layers": 3 if model == "gcn" else 2}
            out, epochs = f"{policy}-{model}", {}
            short = 0 if model != "gcn" else 2**15  # messages that count as too short to align
            cpu = snimpi.train(graph, out=f"cpu-{out}", device="cpu", **options)
            with (
                mock.patch("snimpi.transport.nccl.REALIGNED_FROM", short),
                mock.patch.object(nccl, "_aligned_from", short),
            ):
                snimpi.train(graph, out=out, **options | TRACED | {"epochs": BREAK})
                gpu = snimpi.train(graph, out=out, **options | TRACED)
            found[policy, model] = {"cpu": cpu, "gpu": gpu, "epochs": epochs}
            if (policy, model) == ("corrected", "gcn"):
                epochs = {}
                with mock.patch("snimpi.transport.nccl.REALIGNED_FROM", 0):
                    snimpi.train(graph, out="unbroken", **options)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def ranks(folder):
    found = on_ranks(4, train_cases, folder, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
    if found[0] is None:
        pytest.skip("only MPICH can pretend that one machine is two nodes")
    return found


@pytest.mark.usefixtures("ranks")
def test_corrected_resumes_bit_for_bit(folder):
    resumed, unbroken = (read_run(folder / name).losses for name in ("corrected-gcn", "unbroken"))
    np.testing.assert_array_equal(resumed, unbroken)


@pytest.mark.parametrize(("policy", "model"), CASES)
def test_a_resumed_and_traced_run_follows_the_cpus_unbroken_one(ranks, folder, policy, model):
    cpu, gpu = (ranks[0][policy, model][device] for device in ("cpu", "gpu"))
    out = f"{policy}-{model}"
    assert (gpu["device"], gpu["transport"]) == ("cuda", "nccl")
    losses, expected = (read_run(folder / name).losses for name in (out, f"cpu-{out}"))
    # A last bit decides the sign that `corrected` sends for an error of 0, and the runs then part.
    close = 1 if policy == "corrected" else EPOCHS
    np.testing.assert_allclose(losses[:close], expected[:close], rtol=1e-3)
    np.testing.assert_allclose(losses, expected, rtol=0.02)

    for kind in ("halo_within_nodes", "halo_between_nodes"):
        assert gpu["bytes"][kind] == cpu["bytes"][kind]
    near = {record["bytes"]["halo_within_nodes"] for record in read_run(folder / out).metrics[1:]}
    assert len(near) == 1 <= min(near)
    saves = gpu["bytes"]["halo"] < gpu["bytes"]["halo_under_exact"]
    assert saves == (policy not in ("exact", "pipelined"))
    with h5py.File(folder / out / "trace" / "index.h5") as trace:
        assert trace["epoch"][:].tolist() == [BREAK - 1, BREAK]


def counts_of(ranks, policy):
    return [rank[policy, "gcn"]["epochs"][epoch][0] for rank in ranks for epoch in COUNTED]


def test_the_counted_epochs_include_a_reading_of_the_gauge():
    from snimpi.backends.random import random_key
    from snimpi.halo.error_monitor import EVERY

    assert any(random_key(0, "gauge", epoch) % EVERY == 0 for epoch in COUNTED)


@pytest.mark.parametrize("policy", NAMES)
def test_the_host_waits_once_an_epoch(ranks, policy):
    assert {counts["host waits"] for counts in counts_of(ranks, policy)} == {1}


@pytest.mark.parametrize("policy", NAMES)
def test_an_epoch_takes_few_launches(ranks, policy):
    kinds = "kernels", "products", "copies", "nccl calls"
    launches = max(sum(counts[kind] for kind in kinds) for counts in counts_of(ranks, policy))
    assert 20 < launches <= MOST_LAUNCHES[policy]


def peer_groups(ranks, policy, rank):
    """For NCCL's groups in an ungauged epoch: whether it stays on the node, and its stream."""
    groups = ranks[rank][policy, "gcn"]["epochs"][EPOCHS - 2][1]
    return [(peers == {rank ^ 2}, stream) for stream, peers in groups]  # MPICH deals ranks in turn


@pytest.mark.parametrize("rank", range(4))
def test_the_near_leg_goes_first_and_late_rows_take_another_stream(ranks, rank):
    near, streams = zip(*peer_groups(ranks, "sampled", rank), strict=True)
    assert near == (True, False) * 4
    assert len(set(streams)) == 1
    late = peer_groups(ranks, "pipelined", rank)
    assert len(set(late)) == len({stream for _, stream in late}) == 2
