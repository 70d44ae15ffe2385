"""Sampled steps against whole-graph steps, and against themselves on other ranks."""

import numpy as np
import pytest

from snimpi import InputError
from tests.models.cases import job
from tests.support.graphs import random_graph
from tests.support.runs import train_all

MODELS = ("gcn", "sage", "gat")
CASES = ["undirected", "weighted", "deep", "wide sparse features", "inductive", "linear ends"]
VARIANTS = {case: (case, {}) for case in CASES} | {
    "input dropout": ("directed", {"input_dropout": 0.2, "hidden": 8}),
    "sparse input dropout": ("wide sparse features", {"input_dropout": 0.2}),
    "regression": ("undirected", {"task": "regression"}),
}
RANKS = (1, 3, 7)
SAMPLED = {"batches": "neighbours", "batch_size": 16, "fanout": 2, "epochs": 2, "eval_every": 1}
REFUSED = {
    "whole numbers of at least 1": {"batches": "neighbours", "fanout": 0},
    "or `all`, joined by commas": {"batches": "neighbours", "fanout": "5,,5"},
    "has 2 numbers, but the model has 3": {"batches": "auto", "fanout": [5, 5]},
    "--batch-size means nothing to --batches whole": {"batch_size": 8},
    "--correct-every means nothing": {"batches": "neighbours", "correct_every": 2},
    "takes no batches": {"batches": "neighbours", "model": "decoupled"},
    "--halo sni serves whole-graph steps": {"batches": "parts", "halo": "sni"},
    "has no lasting one": {"batches": "auto", "trace": True},
}


def variant(model, name, **changes):
    case, options = VARIANTS[name]
    return job(model, case, dropout=0.3, **options | changes)


@pytest.fixture(scope="module")
def outcomes():
    jobs = {}
    for model in MODELS:
        for name in VARIANTS:
            jobs[model, name, "whole"] = variant(model, name, ranks=1, epochs=4)
            jobs[model, name, "all"] = variant(
                model, name, ranks=3, epochs=4, batches="neighbours", fanout="all"
            )
        for ranks in RANKS:
            jobs[model, ranks] = variant(model, "weighted", ranks=ranks, **SAMPLED)
        for ranks in (1, 3):
            jobs[model, "inductive", ranks] = variant(model, "inductive", ranks=ranks, **SAMPLED)
    for ranks in (1, 7):
        one_node = SAMPLED | {"batch_size": 1, "steps_per_epoch": 5, "fanout": "1,all,2"}
        jobs["one node", ranks] = variant("gat", "undirected", ranks=ranks, **one_node)
        jobs["tiny", ranks] = job("sage", "empty parts and more ranks than classes", **SAMPLED)
        jobs["tiny", ranks]["ranks"] = ranks
    jobs["bf16"] = variant("sage", "weighted", ranks=3, precision="bf16", **SAMPLED)
    jobs["capped"] = variant("sage", "weighted", ranks=3, memory_gib=2, **SAMPLED)
    jobs |= {text: {"graph": random_graph(), "ranks": 3} | each for text, each in REFUSED.items()}
    return train_all(jobs)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("model", MODELS)
def test_one_batch_with_all_neighbours_equals_the_whole_graph(outcomes, model, name):
    sampled, whole = outcomes[model, name, "all"], outcomes[model, name, "whole"]
    np.testing.assert_allclose(sampled.losses, whole.losses, rtol=1e-4)
    assert sampled.summary["test_score"] == pytest.approx(whole.summary["test_score"], abs=1e-3)


@pytest.mark.parametrize(
    ("key", "ranks"),
    [((model,), ranks) for model in MODELS for ranks in RANKS[1:]]
    + [((model, "inductive"), 3) for model in MODELS]
    + [(("one node",), 7), (("tiny",), 7)],
)
def test_sampled_losses_are_the_same_on_any_number_of_ranks(outcomes, key, ranks):
    np.testing.assert_allclose(outcomes[*key, ranks].losses, outcomes[*key, 1].losses, rtol=1e-4)


def test_epoch_is_one_pass_over_the_training_nodes_unless_its_steps_are_given(outcomes):
    sampled = outcomes["gcn", 3]
    assert [each["steps"] for each in sampled.metrics] == [6, 6]  # 90 nodes, at most 16 a step
    assert [each["steps"] for each in outcomes["one node", 7].metrics] == [5, 5]
    assert [each["steps"] for each in outcomes["gcn", "deep", "whole"].metrics] == [1] * 4
    assert sampled.summary["steps"] == 12
    assert 0 < sampled.summary["setup_seconds"] < sampled.summary["total_seconds"]
    assert sampled.metrics[0]["time"]["sampling"] > 0
    assert sampled.summary["bytes"]["halo"] > 0


@pytest.mark.parametrize(("name", "tolerance"), [("bf16", 0.02), ("capped", 1e-5)])
def test_precision_and_memory_cap_serve_sampled_steps(outcomes, name, tolerance):
    np.testing.assert_allclose(outcomes[name].losses, outcomes["sage", 3].losses, rtol=tolerance)


@pytest.mark.parametrize("text", REFUSED)
def test_bad_setting_is_refused(outcomes, text):
    assert isinstance(outcomes[text].error, InputError)
    assert text in str(outcomes[text].error)
