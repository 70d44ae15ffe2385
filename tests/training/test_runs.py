"""What a run does and leaves behind, apart from the numbers that PyG confirms."""

import numpy as np
import pytest

import snimpi
from snimpi.graph import read_part
from tests.support.graphs import random_graph
from tests.support.runs import train_all

GRAPH = random_graph(200)
SPARSE = random_graph(200, features=300, density=0.03)
BASE = {"graph": GRAPH, "ranks": 4, "halo": "exact", "hidden": 16, "epochs": 20}
DROPPED = {
    "hidden": {"norm": "layer"},
    "dense input": {"input_dropout": 0.4},
    "sparse input": {"input_dropout": 0.4, "graph": SPARSE},
}
JOBS = {
    **{(name, 1): BASE | each | {"ranks": 1} for name, each in DROPPED.items()},
    **{(name, 4): BASE | each | {"method": "random"} for name, each in DROPPED.items()},
    "plain": BASE | {"method": "range"},
    "two threads": BASE | {"method": "range", "threads": 2},
    "another seed": BASE | {"seed": 1},
    "no dropout": BASE | {"dropout": 0},
    "patient": BASE | {"epochs": 500, "patience": 12, "eval_every": 3, "lr": 0.05},
    "diverging": BASE | {"lr": 1e12, "eval_every": 1, "epochs": 50, "layers": 4},
    "no validation": BASE | {"graph": GRAPH | {"val_mask": np.zeros(200, bool)}},
}


@pytest.fixture(scope="module")
def runs():
    return train_all(JOBS)


@pytest.mark.parametrize("name", DROPPED)
def test_dropout_draws_the_same_on_any_partition(runs, name):
    np.testing.assert_allclose(runs[name, 4].losses, runs[name, 1].losses, rtol=1e-4)


def test_threads_change_nothing_but_seed_and_dropout_do(runs):
    np.testing.assert_allclose(runs["two threads"].losses, runs["plain"].losses, rtol=1e-4)
    for other in ("another seed", "no dropout", ("dense input", 4)):
        assert not np.allclose(runs[other].losses, runs["plain"].losses, rtol=1e-3)


def test_bytes_are_what_the_partition_implies(runs, tmp_path):
    source, target = np.hstack([GRAPH["edge_index"], GRAPH["edge_index"][::-1]])
    part = np.empty(200, int)
    folder = snimpi.partition(GRAPH, 4, tmp_path / "parts", method="range")
    for rank in range(4):
        part[read_part(folder, rank, 4).node_ids] = rank

    def halo_rows(edges):
        cut = edges & (part[source] != part[target])
        return len({*zip(source[cut], part[target[cut]], strict=True)})

    summary, sent = runs["plain"].summary, runs["plain"].summary["bytes"]
    every, last = halo_rows(True), [halo_rows(GRAPH["train_mask"][end]) for end in (target, source)]
    assert sent["halo_if_exact"] == 20 * 2 * every * (16 + 4) * 4  # epochs, directions, widths
    assert sent["halo"] == 20 * (2 * every * 16 + sum(last) * 4) * 4
    assert sent["halo"] == sent["halo_under_exact"] == np.sum(summary["halo_bytes_by_pair"])
    assert sent["halo"] == sum(record["bytes"]["halo"] for record in runs["plain"].metrics)
    weights = sum(
        value.size for name, value in runs["plain"].weights.items() if name.startswith("layers")
    )
    assert sent["weights"] == 20 * 4 * (weights + 2) * 4


def test_run_folder_holds_what_scripts_rely_on(runs):
    run = runs["plain"]
    assert [record["epoch"] for record in run.metrics] == list(range(20))
    assert all(sum(each["time"].values()) == pytest.approx(each["seconds"]) for each in run.metrics)
    assert run.weights["layers.0.weight"].shape == (12, 16)
    assert run.weights["layers.2.bias"].shape == (4,)
    assert run.summary["epoch_seconds"] == pytest.approx(
        np.mean([r["seconds"] for r in run.metrics[2:]])
    )
    keys = "config ranks metric valid_score test_score best_epoch final_train_loss total_seconds"
    keys += " peak_rss_bytes peak_gpu_bytes versions hosts predictor"
    assert set(keys.split()) <= run.summary.keys()


def test_patience_stops_that_many_epochs_after_the_best(runs):
    run = runs["patient"]
    assert len(run.metrics) == run.summary["best_epoch"] + 1 + 12 < 500
    assert run.summary["valid_score"] == max(record.get("valid_score", 0) for record in run.metrics)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best_weights(runs):
    run = runs["diverging"]
    assert isinstance(run.error, snimpi.RunError)
    assert "not finite" in str(run.error)
    assert run.metrics[-1]["loss"] is None
    assert len(run.metrics) < 50
    assert len(run.weights) > 8
    assert all(np.isfinite(value).all() for value in run.weights.values())


def test_without_validation_nodes_the_last_weights_are_kept(runs):
    summary = runs["no validation"].summary
    assert (summary["valid_score"], summary["best_epoch"]) == (None, 19)
    assert summary["test_score"] > 0.5
