"""`--precision bf16` beside float32, which other tests hold against PyG."""

import numpy as np
import pytest

from snimpi.halo.policies import POLICIES
from snimpi.models import MODELS
from tests.support.graphs import random_graph
from tests.support.runs import train_all

COMMON = {"graph": random_graph(300), "method": "random", "hidden": 16, "epochs": 10, "ranks": 3}
SETTINGS = {halo: {"warmup": 3, "interval": 2} for halo in ("sni", "stale")}
# At their defaults, the noise of these is larger than the margin.
SETTINGS |= {"quantized": {"bits": 8}, "corrected": {"bits": 4, "ratio": 0.8}}
CASES = {
    f"{model} {halo}": {"model": model, "halo": halo, "ranks": 3 if model == "gcn" else 2}
    | SETTINGS.get(halo, {})
    for model in MODELS
    for halo in POLICIES
    if model in ("gcn", "gat") or halo in ("exact", "corrected")  # a sum, and attention
}
EXACT = {"halo": "exact"}
CASES |= {
    "deep": EXACT | {"model": "sage", "norm": "layer", "residual": True, "linear_input": True},
    "directed": EXACT | {"directed": True, "preaggregate": True, "linear_output": True},
    "sparse": EXACT
    | {"graph": random_graph(300, features=200, density=0.03), "input_dropout": 0.3},
    "wide": EXACT | {"graph": random_graph(300, features=140), "hidden": 150, "inductive": True},
    "alone": {"ranks": 1, "trace": True},
    "traced": {"halo": "corrected", "trace": True, "model": "gat"} | SETTINGS["corrected"],
}
for name in ("gat corrected", "traced"):  # later on, two draws of the noise part by up to 5%
    CASES[name] |= {"epochs": 5}


@pytest.fixture(scope="module")
def runs():
    jobs = {
        (name, precision): COMMON | case | {"precision": precision}
        for name, case in CASES.items()
        for precision in ("float32", "bf16")
    }
    resumed = jobs["gcn corrected", "bf16"] | {"out": "resumed", "resume": True}
    return train_all(jobs | {"begun": resumed | {"epochs": 4}, "resumed": resumed})


@pytest.mark.parametrize("name", CASES)
def test_the_loss_follows_float32s(runs, name):
    half, full = runs[name, "bf16"], runs[name, "float32"]
    assert not np.array_equal(half.losses, full.losses)
    if CASES[name].get("halo") != "corrected":  # whose own noise moves a first loss by up to 2%
        np.testing.assert_allclose(half.losses[0], full.losses[0], rtol=0.01)
    np.testing.assert_allclose(half.losses, full.losses, atol=0.04 * full.losses[0])
    assert half.summary["final_train_loss"] < half.losses[0]


@pytest.mark.parametrize("model", MODELS)
def test_exact_messages_are_half_as_long(runs, model):
    half, full = (runs[f"{model} exact", each].summary["bytes"] for each in ("bf16", "float32"))
    assert 2 * half["halo"] == 2 * half["halo_under_exact"] == full["halo"]


def test_a_resumed_run_goes_on_bit_for_bit(runs):
    assert np.array_equal(runs["resumed"].losses, runs["gcn corrected", "bf16"].losses)
