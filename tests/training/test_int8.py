"""`--precision int8` beside bf16, on a graph that is dense enough for sums in bytes."""

import numpy as np
import pytest

from snimpi.backends.cpu import panels
from tests.support.graphs import random_graph
from tests.support.runs import train_all

COMMON = {"graph": random_graph(400, degree=60), "method": "random", "hidden": 16, "epochs": 8}
COMMON |= {"ranks": 2, "halo": "exact"}
CASES = {
    "gcn": {},
    "sage": {"model": "sage", "ranks": 1},
    "corrected": {"halo": "corrected", "bits": 4, "ratio": 0.8},
    "untrained": {"lr": 1e-30, "eval_every": 1, "epochs": 2},
}


def small_rows_take_panels():
    panels.PANELS_FROM_BYTES = 0


@pytest.fixture(scope="module")
def runs():
    jobs = {
        (name, precision): COMMON | case | {"precision": precision}
        for name, case in CASES.items()
        for precision in ("bf16", "int8")
    }
    resumed = jobs["gcn", "int8"] | {"out": "resumed", "resume": True}
    jobs |= {"begun": resumed | {"epochs": 3}, "resumed": resumed}
    return train_all(jobs, prepare=small_rows_take_panels)


@pytest.mark.parametrize("name", list(CASES)[:-1])
def test_the_loss_follows_bf16s(runs, name):
    short, half = runs[name, "int8"], runs[name, "bf16"]
    assert not np.array_equal(short.losses, half.losses)
    np.testing.assert_allclose(short.losses, half.losses, atol=0.02 * half.losses[0])


def test_scores_take_no_noise(runs):
    short, half = runs["untrained", "int8"], runs["untrained", "bf16"]
    assert not np.array_equal(short.losses, half.losses)
    assert short.summary["final_train_loss"] == half.summary["final_train_loss"]


def test_a_resumed_run_goes_on_bit_for_bit(runs):
    assert np.array_equal(runs["resumed"].losses, runs["gcn", "int8"].losses)
