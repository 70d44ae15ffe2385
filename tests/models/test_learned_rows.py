"""Learned rows live with their owners, and yet no result depends on who those are."""

import os

import numpy as np
import pytest

from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import train_all

FEATURED = random_graph(90, degree=4, features=5, classes=3)
BARE = {name: value for name, value in FEATURED.items() if name != "x"}
JOB = {"graph": BARE, "embedding": 6, "hidden": 8, "epochs": 6, "eval_every": 2, "halo": "exact"}
SAMPLED = {"batches": "neighbours", "batch_size": 20, "fanout": 2, "epochs": 2}
CASES = {
    "gcn": {"input_dropout": 0.2},
    "sage with features": {"model": "sage", "graph": FEATURED, "average": 0.9},
    "gat": {"model": "gat", "optimizer": "muon"},
    "decoupled": {"model": "decoupled"},
    "lightgcn": {"model": "lightgcn"},
    "sampled sage": {"model": "sage", "graph": FEATURED, **SAMPLED},
    "sampled lightgcn": {"model": "lightgcn", **SAMPLED},
}
LOSSY = {
    "bf16": {"precision": "bf16"},
    "corrected": {"halo": "corrected"},
    "pipelined": {"halo": "pipelined"},
    "parts": {"halo": None, "batches": "parts"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("learned")


@pytest.fixture(scope="module")
def outcomes(folder):
    jobs = {(case, n): JOB | CASES[case] | {"ranks": n} for case in CASES for n in (1, 3)}
    jobs["gcn", 3]["out"] = folder / "gcn"
    for case, settings in LOSSY.items():
        jobs[case] = JOB | {"model": "lightgcn", "ranks": 3} | settings
    for ranks in (2, 3):
        saved = JOB | CASES["sage with features"] | {"out": folder / f"resumed-{ranks}"}
        jobs["begun", ranks] = saved | {"ranks": 3, "epochs": 4, "checkpoint_every": 2}
        jobs["resumed", ranks] = saved | {"ranks": ranks, "resume": True}
    jobs["sampled in full"] = jobs["lightgcn", 3] | SAMPLED | {"fanout": "all", "batch_size": 90}
    jobs["no inputs"] = {"graph": BARE, "ranks": 2}
    return train_all(jobs)


def assert_same(one, other):
    np.testing.assert_allclose(one.losses, other.losses, rtol=1e-4)
    np.testing.assert_array_equal(one.weights["learned_nodes"], np.arange(90))
    for name, value in one.weights.items():
        np.testing.assert_allclose(other.weights[name], value, atol=2e-4)


@pytest.mark.parametrize("case", CASES)
def test_one_and_three_ranks_train_alike(outcomes, case):
    assert_same(outcomes[case, 1], outcomes[case, 3])


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_rank_count_resumes_as_an_unbroken_run(outcomes, ranks):
    assert_same(outcomes["resumed", ranks], outcomes["sage with features", 1])


def test_lightgcn_on_whole_neighbourhoods_is_lightgcn_on_the_whole_graph(outcomes):
    whole = outcomes["lightgcn", 1].losses
    np.testing.assert_allclose(outcomes["sampled in full"].losses, whole[:2], rtol=1e-5)


@pytest.mark.parametrize("case", LOSSY)
def test_inexact_training_stays_near_exact_training(outcomes, case):
    losses = outcomes[case].losses
    np.testing.assert_allclose(losses, outcomes["lightgcn", 1].losses, rtol=0.05)
    assert losses[-1] < losses[0]


def test_learned_rows_are_never_all_reduced(outcomes):
    output_layer, scalars = 6 * 3 + 3, 8
    sent = outcomes["lightgcn", 3].summary["bytes"]["weights"]
    assert 0 < sent <= 3 * 6 * 2 * 4 * (output_layer + scalars)


def test_graph_without_features_is_told_of_embedding(outcomes):
    assert "no node features" in str(outcomes["no inputs"].error)
    assert "--embedding" in str(outcomes["no inputs"].error)


def predictions(run):
    import snimpi

    os.chdir(run.parent)  # where the partitions go
    grown = BARE | {"edge_index": np.append(BARE["edge_index"], [[90], [91]], 1)}
    graphs = [(BARE, None), (BARE, [7, 3]), ({"edge_index": grown["edge_index"]}, None)]
    return [snimpi.predict(run, graph, only=only) for graph, only in graphs]


def test_other_ranks_predict_what_training_scored(outcomes, folder):
    whole, chosen, grown = on_ranks(2, predictions, folder / "gcn")[0]
    right = (whole["label"] == BARE["y"])[BARE["test_mask"]].mean()
    assert right == pytest.approx(outcomes["gcn", 3].summary["test_score"])
    np.testing.assert_allclose(chosen["probabilities"], whole["probabilities"][[7, 3]], atol=1e-6)
    np.testing.assert_allclose(grown["probabilities"][:90], whole["probabilities"], atol=1e-6)
