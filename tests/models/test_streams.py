"""Each model under each policy, with dropout, and on what it refuses."""

import numpy as np
import pytest

from snimpi import InputError
from snimpi.halo.policies import POLICIES
from snimpi.models.architectures.slices import groups
from snimpi.models.options import ModelOptions
from tests.models.cases import MODELS, job
from tests.support.runs import train_all

EPOCHS = 40
REFUSED = [("decoupled", policy) for policy in ("local", "sampled") if policy in POLICIES]
PAIRS = [(m, p) for m in MODELS for p in POLICIES if (m, p) not in REFUSED and p != "exact"]
DROPPING = [(model, case) for model in MODELS for case in ("deep", "wide sparse features")]


@pytest.fixture(scope="module")
def outcomes():
    jobs = {}
    for model in MODELS:
        for name, policy in POLICIES.items():
            warmup = {"warmup": 8} if "warmup" in policy.defaults else {}
            jobs[model, name] = job(model, "directed", halo=name, epochs=EPOCHS, ranks=3, **warmup)
        jobs[model, "never skipping"] = jobs[model, "sni"] | {"interval": 1, "epochs": 12}
        skipping = jobs[model, "sni"] | {"dropout": 0.2, "checkpoint_every": 10}
        jobs[model, "unbroken"] = skipping | {"epochs": 16}
        jobs[model, "broken"] = skipping | {"epochs": 10, "out": model}
        jobs[model, "resumed"] = skipping | {"epochs": 16, "out": model, "resume": True}
    for model, case in DROPPING:
        dropping = job(model, case, dropout=0.3, input_dropout=0.2, epochs=6)
        jobs[model, case, 1] = dropping | {"ranks": 1}
        jobs[model, case, 3] = dropping | {"ranks": 3, "method": "random"}
        jobs[model, case, "whole inputs"] = dropping | {"ranks": 1, "input_dropout": 0, "epochs": 1}
    jobs["local gradients"] = job("decoupled", "directed", halo_backward="local", ranks=3)
    return train_all(jobs)


@pytest.mark.parametrize(("model", "policy"), PAIRS)
def test_every_policy_learns(outcomes, model, policy):
    ours, exact = outcomes[model, policy], outcomes[model, "exact"]
    assert np.isfinite(ours.losses).all()
    gain = exact.losses[0] - exact.summary["final_train_loss"]
    assert exact.losses[0] - ours.summary["final_train_loss"] > 0.15 * gain > 0
    assert np.array_equal(ours.losses, exact.losses) == (policy == "auto")  # within one node


@pytest.mark.parametrize("model", MODELS)
def test_sni_is_exact_until_it_skips_and_then_saves_bytes(outcomes, model):
    exact, sni = outcomes[model, "exact"], outcomes[model, "sni"]
    np.testing.assert_allclose(outcomes[model, "never skipping"].losses, exact.losses[:12], 1e-6)
    most = 0.95 if model == "decoupled" else 0.8  # a slice of 2 or 3 columns codes to 6 or 7 bytes
    assert sni.summary["bytes"]["halo"] < most * exact.summary["bytes"]["halo"]


@pytest.mark.parametrize("model", MODELS)
def test_a_resumed_run_equals_an_unbroken_one(outcomes, model):
    resumed, unbroken = outcomes[model, "resumed"], outcomes[model, "unbroken"]
    np.testing.assert_array_equal(resumed.losses, unbroken.losses)


@pytest.mark.parametrize(("model", "case"), DROPPING)
def test_dropout_does_not_depend_on_the_rank_count(outcomes, model, case):
    alone = outcomes[model, case, 1].losses
    np.testing.assert_allclose(outcomes[model, case, 3].losses, alone, rtol=1e-4)
    assert outcomes[model, case, "whole inputs"].losses[0] != pytest.approx(alone[0], rel=1e-4)


def test_decoupled_sends_no_padding(outcomes):
    graph = job("decoupled", "directed")["graph"]
    rows = len(graph["y"]) + graph["train_mask"].sum()  # all go out; the training rows come back
    sent = outcomes["decoupled", "exact"].summary["bytes"]["halo"] / (EPOCHS * 2 * 4)
    # Of 7 columns on 3 ranks, a rank keeps 2 or 3.
    assert 4 * rows < sent < 5 * rows


@pytest.mark.parametrize(("model", "policy"), REFUSED)
def test_policies_without_a_meaning_are_refused_by_name(outcomes, model, policy):
    error = outcomes[model, policy].error
    assert isinstance(error, InputError)
    assert f"--halo {policy}" in str(error)
    assert f"--model {model}" in str(error)
    assert "--halo-backward local" in str(outcomes["local gradients"].error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "sage", "heads": 2}, "--heads means nothing to --model sage"),
        ({"model": "gat", "heads": 3}, "--heads 3 must divide --hidden 128"),
        ({"model": "gat", "heads": 128}, "--heads takes a whole number"),
        ({"model": "gat", "heads": 2, "layers": 1}, "--layers 1 has none"),
        ({"residual": True, "layers": 2}, "--residual joins hidden layers"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ModelOptions(**options)


def test_slices_cover_every_column_once_and_evenly():
    for columns in range(1, 20):
        for ranks in range(1, 20):
            slices = [
                (rank, group.first_column + place * group.width, group.width)
                for group in groups(columns, ranks)
                for place, rank in enumerate(group.ranks)
            ]
            shares = np.array_split(np.arange(columns), ranks)
            assert slices == [(r, each[0], len(each)) for r, each in enumerate(shares) if len(each)]
