"""Caches, layouts and relays change where the work is done, and never its result."""

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.runs import train_all

THREE_NODES = {"MPIR_CVAR_NUM_CLIQUES": "3"}  # of equal sizes for 6 ranks, but not for 4
PLAIN = {"cache": 0, "layout": "rows", "relay": False}
METHODS = {
    "cache": {"cache": 1},
    "grid": {"layout": "grid"},
    "vertex-cut": {"layout": "vertex-cut"},
    "relay": {"relay": True},
    "all on a grid": {
        "cache": 0.4,
        "layout": "grid",
        "grid": 2,
        "relay": True,
        "preaggregate": True,
    },
    "all by a vertex cut": {"cache": 0.4, "layout": "vertex-cut", "relay": True},
}
MODELS = {
    "gcn": {"graph": "directed", "model": "gcn"},
    "sage": {"graph": "undirected", "model": "sage"},
}
# Each of these reaches the cache by another path.
CACHED_MODELS = {
    "two layers": {"graph": "undirected", "layers": 2},
    "gat": {"graph": "directed", "model": "gat", "heads": 2},
    "input dropout": {"graph": "directed", "model": "sage", "input_dropout": 0.2, "hidden": 16},
    "residual": {"graph": "undirected", "linear_input": True, "residual": True, "norm": "layer"},
    "sparse sums": {"graph": "words", "model": "sage", "hidden": 64},
    "sparse products": {"graph": "words", "model": "sage", "input_dropout": 0.2},
    "inductive": {"graph": "undirected", "inductive": True},
    "empty parts": {"graph": "tiny"},
}
CASES = [
    *((model, 4, method) for model in MODELS for method in METHODS),
    *(("gcn", 6, method) for method in METHODS),
    ("sage", 6, "all on a grid"),
    *((model, 4, method) for model in CACHED_MODELS for method in ("cache", "cache and relay")),
    ("empty parts", 4, "grid"),
]


def partitions(folder, ranks):
    graph, words = random_graph(), random_graph(features=60, density=0.04, degree=3)
    weights = np.random.default_rng(0).uniform(0.5, 2, graph["edge_index"].shape[1])
    sources = {
        "undirected": (graph, {}),
        "directed": (graph | {"edge_weight": weights}, {"directed": True}),
        "words": (words | {"x": np.ceil(abs(words["x"]))}, {}),
        "tiny": (random_graph(nodes=3, classes=2), {}),
    }
    return {
        name: snimpi.partition(source, ranks, folder / f"{name}-{ranks}", method="random", **flags)
        for name, (source, flags) in sources.items()
    }


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    graphs = {ranks: partitions(folder, ranks) for ranks in (1, 4, 6)}
    methods = METHODS | {"plain": {}, "cache and relay": {"cache": 0.5, "relay": True}}
    models, jobs = MODELS | CACHED_MODELS, {}
    references = [(model, 1, "plain") for model in models] + [("gcn", 6, "plain")]
    for model, ranks, method in CASES + references:
        job = {"hidden": 8, "epochs": 3, "halo": "exact"} | models[model] | PLAIN | methods[method]
        jobs[model, ranks, method] = job | {"graph": graphs[ranks][job["graph"]], "ranks": ranks}
    return train_all(jobs, env=THREE_NODES)


@pytest.mark.parametrize(("model", "ranks", "method"), CASES)
def test_every_exact_method_gives_one_ranks_losses_and_scores(runs, model, ranks, method):
    run, alone = runs[model, ranks, method], runs[model, 1, "plain"]
    np.testing.assert_allclose(run.losses, alone.losses, rtol=1e-4)
    for key in ("final_train_loss", "valid_score", "test_score"):
        assert run.summary[key] == pytest.approx(alone.summary[key], abs=1e-4)


def test_a_cached_model_of_two_layers_sends_no_rows(runs):
    sent = runs["two layers", 4, "cache"].summary["bytes"]
    assert sent["halo"] == 0 < sent["halo_under_exact"]


@pytest.mark.parametrize("method", METHODS)
def test_savings_are_measured_against_the_plain_routes(runs, method):
    sent, plain = (runs["gcn", 6, each].summary["bytes"] for each in (method, "plain"))
    assert sent["halo_under_exact"] == plain["halo"] != sent["halo"]
    assert sent["halo_if_exact"] == plain["halo_if_exact"]


def test_a_relay_sends_fewer_rows_between_nodes(runs):
    relayed, plain = (runs["gcn", 6, each].summary["bytes"] for each in ("relay", "plain"))
    assert relayed["halo_between_nodes"] < 0.8 * plain["halo_between_nodes"]
