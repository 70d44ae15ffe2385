"""Each loss trains as PyTorch's does, and scores as scikit-learn does, on one rank and three."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from torch.nn import functional

from snimpi import InputError, partition
from tests.support.graphs import random_graph
from tests.support.runs import train_all

EPOCHS, LR = 12, 0.3  # a rate at which the score goes up and down
GRAPH = random_graph(120, features=6)
TRAIN, VALID, TEST = (GRAPH[f"{name}_mask"] for name in ("train", "val", "test"))
NUMBERS = (GRAPH["x"][:, :3] * [2000, 0.01, -3] + [50000, 0, 7]).astype(np.float32)
SKEWED = np.digitize(GRAPH["x"][:, 0], [-1.2, 1.0])
SKEWED[np.flatnonzero(TEST)[0]] = 3  # a class that no training node has
SETS = (GRAPH["x"][:, :4] > [1.0, -1.0, 0.2, 99]).astype(np.uint8)
BALANCED = {"class_weights": "balanced"}
CASES = {
    "mse and r2 by default": (NUMBERS[:, 0], {}),
    "mse of several targets": (NUMBERS, {"metric": "rmse"}),
    "mae": (NUMBERS, {"loss": "mae", "metric": "mae"}),
    "balanced": (SKEWED, BALANCED | {"metric": "macro_f1"}),
    "balanced multi-label": (SETS, BALANCED | {"metric": "macro_f1"}),
    "unweighted": (SKEWED, {"metric": "accuracy"}),
}
UNSUITABLE = {
    "--metric accuracy": ("mae", {"metric": "accuracy"}),
    "--class-weights balanced": ("mae", BALANCED),
    "--metric r2": ("balanced", {"metric": "r2"}),
    "--loss mse": ("balanced multi-label", {"loss": "mse"}),
}
SCORERS = {
    "r2": metrics.r2_score,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "accuracy": metrics.accuracy_score,
    "macro_f1": lambda *pair: metrics.f1_score(*pair, average="macro", zero_division=0),
}


def is_regression(y):
    return y.dtype == np.float32


def initial_weights(y):
    width = y.max() + 1 if y.dtype == np.int64 else y.size // len(y)
    rng = np.random.default_rng(1)
    shapes = {"layers.0.weight": (6, width), "layers.0.bias": width}
    return {name: rng.uniform(-0.4, 0.4, s).astype(np.float32) for name, s in shapes.items()}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    jobs, folder = {}, tmp_path_factory.mktemp("tasks")
    common = {"halo": "exact", "layers": 1, "dropout": 0, "lr": LR, "eval_every": 1}

    def job(name, y, **changes):
        task = "regression" if is_regression(y) else None
        graph = partition(GRAPH | {"y": y} | changes, 3, folder / name, method="random", task=task)
        return common | {"graph": graph, "epochs": EPOCHS, "ranks": 3}

    for name, (y, options) in CASES.items():
        np.savez(init := folder / f"{name}.npz", **initial_weights(y))
        case = job(name, y) | options | {"init": init}
        jobs |= {(name, ranks): case | {"ranks": ranks} for ranks in (1, 3)}
    jobs |= {flag: jobs[name, 3] | options for flag, (name, options) in UNSUITABLE.items()}
    resumed = jobs["mae", 3] | {"out": "resumed", "resume": True}
    jobs |= {"begun": resumed | {"epochs": 5}, "resumed": resumed}
    brief = {"metric": "mae", "epochs": 1}
    jobs["constant"] = job("constant", np.full(120, 0.1, np.float32)) | brief
    jobs["untested"] = job("untested", NUMBERS, test_mask=np.zeros(120, bool)) | brief
    return train_all(jobs)


def loss_and_answer(y, options):
    """The loss of the training nodes' outputs, and what outputs mean."""
    known = y[TRAIN]
    if is_regression(y):
        scaler = StandardScaler().fit(known := known.reshape(len(known), -1).astype(np.float64))
        loss = functional.l1_loss if options.get("loss") == "mae" else functional.mse_loss
        targets = torch.tensor(scaler.transform(known))
        return lambda out: loss(out, targets), scaler.inverse_transform
    if y.ndim == 2:
        weights = np.column_stack([compute_sample_weight("balanced", each) for each in known.T])
        loss = torch.nn.BCEWithLogitsLoss(torch.tensor(weights))
        return lambda out: loss(out, torch.tensor(known).double()), lambda out: out > 0
    weights, present = np.ones(y.max() + 1), np.unique(known)
    weights[present] = compute_class_weight(options.get("class_weights"), classes=present, y=known)
    loss = torch.nn.CrossEntropyLoss(torch.tensor(weights))
    return lambda out: loss(out, torch.tensor(known)), lambda out: out.argmax(1)


def train_with_pytorch(y, options):
    """A dense float64 GCN of one layer: each epoch's loss, and its answers after the step."""
    adjacency = np.eye(len(y))
    adjacency[tuple(GRAPH["edge_index"])] = adjacency[tuple(GRAPH["edge_index"][::-1])] = 1
    x = torch.tensor(adjacency / np.sqrt(np.outer(*[adjacency.sum(1)] * 2)) @ GRAPH["x"])
    weight, bias = (torch.tensor(w).double().requires_grad_() for w in initial_weights(y).values())
    adam, (loss_of, answer) = torch.optim.Adam([weight, bias], LR), loss_and_answer(y, options)
    losses, answers = [], []
    for _ in range(EPOCHS):
        adam.zero_grad()
        (loss := loss_of((x @ weight + bias)[TRAIN])).backward()
        adam.step()
        losses.append(loss.item())
        answers.append(answer((x @ weight + bias).detach().numpy()))
    return losses, answers


@pytest.mark.parametrize("name", CASES)
def test_losses_scores_best_epoch_and_baseline(outcomes, name):
    y, options = CASES[name]
    metric, (losses, answers) = options.get("metric", "r2"), train_with_pytorch(y, options)
    score = SCORERS[metric]
    valid = [score(y[VALID], each[VALID]) for each in answers]
    best = np.argmin(valid) if metric in ("rmse", "mae") else np.argmax(valid)
    dummy = (DummyRegressor if is_regression(y) else DummyClassifier)().fit(y[TRAIN], y[TRAIN])
    expected = {
        "best_epoch": best,
        "valid_score": valid[best],
        "test_score": score(y[TEST], answers[best][TEST]),
        "baseline_score": score(y[TEST], dummy.predict(y[TEST])),
    }
    for ranks in (1, 3):
        outcome = outcomes[name, ranks]
        np.testing.assert_allclose(outcome.losses, losses, rtol=1e-4)
        assert [each["valid_score"] for each in outcome.metrics] == pytest.approx(valid, 1e-4, 1e-5)
        assert {key: outcome.summary[key] for key in expected} == pytest.approx(
            expected, 1e-4, 1e-5
        )


def test_summary_breaks_the_test_score_down(outcomes):
    summary = outcomes["balanced", 3].summary
    assert summary["per_class"]["support"] == np.bincount(SKEWED[TEST]).tolist()
    assert np.sum(summary["confusion"]["counts"], 1).tolist() == summary["per_class"]["support"]
    assert np.mean(summary["per_class"]["f1"]) == pytest.approx(summary["test_score"])
    one, three = (outcomes["mae", ranks].summary for ranks in (1, 3))
    assert one["sample"]["true"] == three["sample"]["true"]
    assert sorted(three["sample"]["true"]) == sorted(NUMBERS[TEST].tolist())
    errors = np.abs(np.subtract(*three["sample"].values())).mean(0)
    assert three["per_target"]["mae"] == pytest.approx(errors)
    assert three["targets"]["deviation"] == pytest.approx(NUMBERS[TRAIN].std(0, np.float64))


def test_a_resumed_run_keeps_the_lowest_error(outcomes):
    resumed, unbroken = outcomes["resumed"], outcomes["mae", 3]
    assert resumed.losses.tolist() == unbroken.losses.tolist()
    for key in ("best_epoch", "test_score"):
        assert resumed.summary[key] == unbroken.summary[key]


def test_a_constant_target_is_met_and_no_test_nodes_give_no_score(outcomes):
    assert outcomes["constant"].summary["test_score"] == 0
    summary = outcomes["untested"].summary
    assert (summary["test_score"], summary["baseline_score"]) == (None, None)
    assert "sample" not in summary


@pytest.mark.parametrize("flag", UNSUITABLE)
def test_a_setting_of_the_other_task_is_refused(outcomes, flag):
    assert isinstance(outcomes[flag].error, InputError)
    assert f"{flag} does not suit" in str(outcomes[flag].error)
