"""Placement under lossy policies, across resumptions, on a GPU, and as `auto` chooses it."""

import json
import os
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest

import snimpi
from tests.cluster.support import attempt
from tests.cuda.gpu import install
from tests.support import launch
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import read_run

RANKS, EPOCHS, BREAK = 4, 5, 3
TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2", "MPIR_CVAR_CLIQUES_BY_BLOCK": "1"}
PLAIN = {"halo": "exact", "cache": 0, "layout": "rows", "relay": False}
PLACED = {"cache": 0.5, "layout": "grid", "relay": True, "halo_scope": "all"}
RELAYED_GAT = PLAIN | {"model": "gat", "cache": 0.5, "relay": True}
# Each policy at a setting that loses little or nothing, with the loss's tolerance.
POLICIES = {
    "stale": ({"halo": "stale", "warmup": 1, "interval": 1}, 1e-4),
    "sampled": ({"halo": "sampled", "ratio": 1}, 1e-4),
    "quantized": ({"halo": "quantized", "bits": 16}, 1e-3),
    "corrected": ({"halo": "corrected", "ratio": 1, "bits": 8, "gradient_rank": "off"}, 5e-3),
    "sni": ({"halo": "sni", "warmup": 2, "interval": 2}, 0.02),
    "pipelined": ({"halo": "pipelined"}, 0.2),
}
RESUMED = {name: PLACED | options for name, (options, _) in POLICIES.items()} | {
    "corrected gat": RELAYED_GAT | {"halo": "corrected"},
    "low rank": PLAIN | {"gradient_rank": 2},
    "low rank, sampled": PLAIN | {"gradient_rank": 2, "batches": "neighbours", "batch_size": 64},
}
REFUSED = {
    "--grid 3 does not divide": {"grid": 3},
    "--layout cannot serve this run: the softmax": {"model": "gat", "layout": "vertex-cut"},
    "--relay passes whole halos": {"model": "gat", "relay": True, "halo": "sampled"},
    "--relay cannot serve": {"model": "decoupled", "relay": True},
    "--cache cannot serve this run: the inputs": {"cache": 1, "embedding": 4},
    "--cache cannot serve this run: --batches": {"cache": 1, "batches": "neighbours"},
    "--layout cannot serve this run: --trace": {"layout": "grid", "trace": True},
}
SLOW, FAST = 1e5, 1e-3  # operations in the time of a byte


def train_everything(graph, folder):
    from mpi4py import MPI

    install()
    os.environ["NCCL_HOSTID"] = str(MPI.COMM_WORLD.rank // 2)
    results = {}

    def train(name, price=None, **options):
        given = {"epochs": EPOCHS, "hidden": 16, "device": "cpu"} | options
        link = patch("snimpi.halo.placement.choice.flops_per_byte", lambda *_: price)
        with link if price else nullcontext():
            results[name] = attempt(graph, folder / name, **given)[0]

    train("plain", **PLAIN)
    for name, options in RESUMED.items():
        train(name, **options)
        for epochs in (BREAK, EPOCHS):
            train(f"{name} resumed", resume=True, **options | {"epochs": epochs})
    train("another layout", resume=True, epochs=BREAK, **PLAIN | PLACED)
    train("another layout", resume=True, cache=1, layout="vertex-cut")
    train("one rank", ranks=1, **RESUMED["low rank"])
    on_gpu = PLAIN | PLACED | {"gradient_rank": 2, "device": "cuda", "transport": "nccl"}
    train("gpu", **on_gpu)
    train("bf16", **PLAIN | PLACED, precision="bf16")
    for message, options in REFUSED.items():
        train(message, **options)

    train("measured", halo="exact")
    train("fast link", FAST, halo="exact")
    train("slow link", SLOW, halo="exact")
    train("slow link, sni", SLOW, halo="sni")
    with patch("snimpi.backends.cpu.device.memory_limit", lambda: 0):
        train("no memory", SLOW, halo="exact")
    train("link changed", SLOW, halo="exact", resume=True, epochs=BREAK)
    train("link changed", FAST, resume=True)
    train("one node, auto", ranks=2)
    train("one node, corrected", ranks=2, halo="corrected", epochs=40, hidden=64)
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("placement")


@pytest.fixture(scope="module")
def results(folder):
    graph = snimpi.partition(random_graph(degree=12), RANKS, folder / "graph", method="random")
    return on_ranks(RANKS, train_everything, graph, folder, env=TWO_NODES)[0]


@pytest.fixture
def losses(results, folder):
    def of(name):
        assert isinstance(results[name], dict), results[name]
        return read_run(folder / name).losses

    return of


@pytest.mark.parametrize("name", POLICIES)
def test_policies_work_on_both_halves_of_a_product(results, losses, name):
    assert "grid" in results[name]["placement"]["layouts"]["layer2-forward"]
    np.testing.assert_allclose(losses(name), losses("plain"), rtol=POLICIES[name][1])


@pytest.mark.parametrize("name", RESUMED)
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(losses, name):
    assert losses(f"{name} resumed").tolist() == losses(name).tolist()


def test_a_run_resumes_under_another_layout(results, losses):
    assert results["another layout"]["placement"]["layouts"]["layer2-forward"].startswith("vertex")
    np.testing.assert_allclose(losses("another layout"), losses("plain"), rtol=1e-4)


def test_low_rank_gradients_are_the_same_on_any_number_of_ranks(results, losses):
    np.testing.assert_allclose(losses("low rank"), losses("one rank"), rtol=1e-4)
    assert abs(losses("low rank") / losses("plain") - 1).max() > 1e-3
    assert results["low rank"]["bytes"]["weights"] < 0.5 * results["plain"]["bytes"]["weights"]


def test_the_gpu_and_bf16_follow_the_cpu(losses):
    np.testing.assert_allclose(losses("gpu"), losses("low rank"), rtol=1e-3)
    np.testing.assert_allclose(losses("bf16"), losses("plain"), rtol=0.01)


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_work_is_refused_by_name(results, message):
    assert isinstance(results[message], snimpi.InputError)
    assert str(results[message]).startswith(message)


@pytest.mark.parametrize("name", ["fast link", "slow link, sni", "one node, auto"])
def test_auto_leaves_the_routes_plain_where_rows_are_cheap_or_studied(results, name):
    placement = results[name]["placement"]
    assert (placement["cache"], placement["gradient_rank"]) == (0, None)
    assert set(placement["layouts"].values()) == {"rows"}


def test_on_a_slow_link_auto_saves_rows_exactly(results, losses):
    slow, plain = (results[name]["bytes"]["halo_between_nodes"] for name in ("slow link", "plain"))
    assert results["slow link"]["placement"]["cache"] == 1
    assert slow < 0.2 * plain
    for name in ("slow link", "measured"):
        np.testing.assert_allclose(losses(name), losses("plain"), rtol=1e-4)


def test_auto_caches_nothing_that_would_not_fit(results):
    placement = results["no memory"]["placement"]
    assert placement["cache"] == 0
    assert "rows" not in placement["layouts"].values()


def test_a_resumed_run_keeps_the_choice_that_the_clock_made(losses):
    assert losses("link changed").tolist() == losses("slow link").tolist()


def test_corrected_saves_every_byte_even_on_one_node(results):
    placement = results["one node, corrected"]["placement"]
    assert placement["cache"] == 1
    assert placement["gradient_rank"]


@pytest.mark.usefixtures("results")
def test_info_counts_each_layouts_rows(folder):
    command = "info", folder / "graph", "--json", "--ranks-per-node", 2
    counted = json.loads(launch.snimpi(*command).stdout)["layout_rows"]
    edges = random_graph(degree=12)["edge_index"]
    owner = np.empty(150, int)
    for rank in range(RANKS):
        owner[snimpi.graph.read_part(folder / "graph", rank, RANKS).node_ids] = rank
    far = [(s, t) for s, t in np.hstack([edges, edges[::-1]]).T if owner[s] // 2 != owner[t] // 2]
    assert counted["rows"] == len({(s, owner[t]) for s, t in far})
    assert counted["rows, relayed"] == counted["grid 2 × 2"] == len({s for s, _ in far})
    assert counted["vertex-cut"] < counted["rows"]
