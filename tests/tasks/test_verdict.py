"""A run that learns nothing says so and why, and rare classes get a metric that can tell."""

import numpy as np
import pytest

from snimpi import InputError
from tests.support.runs import train_all

NODES = 1000
RANDOM = np.random.default_rng(0)
CLASS = np.arange(NODES) % 2
X = np.column_stack([CLASS, 1 - CLASS]) + 0.3 * RANDOM.standard_normal((NODES, 2))
INCOMES = np.column_stack([X, RANDOM.integers(2e4, 2e5, NODES)])
RARE = (np.arange(NODES) % 50 == 0).astype(int)
ROLE = np.arange(NODES) // 50 % 5


def job(x=X, y=CLASS, step=2, **options):
    edges = np.stack([np.arange(NODES), (np.arange(NODES) + step) % NODES])
    masks = {"train_mask": ROLE < 3, "val_mask": ROLE == 3, "test_mask": ROLE == 4}
    graph = {"edge_index": edges, "x": x, "y": y} | masks
    run = {"ranks": 1, "halo": "exact", "hidden": 8, "layers": 2, "epochs": 40, "lr": 0.05}
    return {"graph": graph} | run | options


STALE = {"ranks": 2, "method": "random", "halo": "stale", "warmup": 1, "interval": 1000}
MEMORISED = {"model": "sage", "hidden": 64, "dropout": 0}
FAILURES = {
    "the scale of column 2": job(INCOMES, normalize="none", **STALE | {"lr": 0.01}),
    "--lr 1e-06": job(RANDOM.standard_normal((NODES, 2)), lr=1e-6),
    "after 1 epoch": job(y=CLASS * 1.5, task="regression", metric="rmse", epochs=1, lr=1e-3),
    "the same labels": job(y=np.full(NODES, 1.7e9, np.float32), task="regression", epochs=2),
    "--class-weights balanced": job(y=RARE),
    "fits the training nodes": job(RANDOM.standard_normal((NODES, 99)), step=1, **MEMORISED),
    "say little": job(y=RANDOM.standard_normal(NODES), task="regression"),
}
OTHERS = {
    "healthy": job(INCOMES),
    "healthy numbers": job(y=CLASS * 1.5, task="regression", metric="mae"),
    "healthy labels": job(y=np.column_stack([CLASS, 1 - CLASS])),
    "rare": job(X + 2 * RARE[:, None], RARE, step=50, ranks=2, hidden=16, dropout=0, epochs=80),
    "typed metric": job(y=RARE, metric="accuracy", epochs=1),
    "one class": job(y=np.full(NODES, 7), ranks=2),
    "one class to train on": job(y=(ROLE > 2) * CLASS, ranks=2),
}


@pytest.fixture(scope="module")
def runs():
    return train_all(FAILURES | OTHERS)


@pytest.mark.parametrize("cause", FAILURES)
def test_run_that_learns_nothing_names_the_cause_and_not_the_halo(runs, cause):
    (warning,) = runs[cause].summary["warnings"]
    assert "no better than the constant answer" in warning
    assert cause in warning
    assert "halo" not in warning


@pytest.mark.parametrize("name", ["healthy", "healthy numbers", "healthy labels", "rare"])
def test_run_that_learns_is_silent(runs, name):
    assert runs[name].summary["warnings"] == []


def test_best_epoch_for_a_rare_class_is_one_that_predicts_it(runs):
    summary = runs["rare"].summary
    assert summary["metric"] == "macro_f1"
    assert summary["per_class"]["recall"][1] > 0.7
    assert runs["healthy"].summary["metric"] == runs["typed metric"].summary["metric"] == "accuracy"


@pytest.mark.parametrize(("name", "label"), [("one class", 7), ("one class to train on", 0)])
def test_one_class_is_refused(runs, name, label):
    assert isinstance(runs[name].error, InputError)
    assert f"All training nodes have the class {label}," in str(runs[name].error)
