"""R-GCN and LightGCN on a typed graph: PyG's losses, on any ranks and in every kind of step."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import LightGCN, RGCNConv
from torch_geometric.utils import coalesce

from snimpi.runs.files import read_json
from tests.models.library import (
    COUNTS,
    ENDS,
    FEATURES,
    LABELS,
    PAIRS,
    TRAIN,
    predictions,
    write_library,
)
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import train_all

EPOCHS = 6
MODELS = {
    "rgcn": {"model": "rgcn", "embedding": 6},
    "bases": {"model": "rgcn", "bases": 2},
    "lightgcn": {"model": "lightgcn"},
}
SAMPLED = {"batches": "neighbours", "batch_size": 12, "fanout": 2, "epochs": 2, "dropout": 0.3}
ALIKE = {"sampled": SAMPLED, "inductive": {"inductive": True, "input_dropout": 0.2}}
NEAR = {
    "bf16": {"precision": "bf16"},
    "corrected": {"halo": "corrected", "ratio": 1, "bits": 8},
    "sni": {"halo": "sni", "warmup": 2, "interval": 2},
}
FIRST = dict(zip(COUNTS, np.cumsum([0, *COUNTS.values()]), strict=False))
NAMES = [f"{kind}-{number}" for kind, count in COUNTS.items() for number in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("library")


@pytest.fixture(scope="module")
def outcomes(folder):
    job = write_library(folder) | {"layers": 2, "hidden": 8, "dropout": 0, "halo": "exact"}
    job |= {"epochs": EPOCHS, "ranks": 3}
    jobs, rgcn = {}, job | MODELS["rgcn"]
    for name, model in MODELS.items():
        jobs[name, "first"] = job | model | {"lr": 0, "epochs": 1, "ranks": 1}
        jobs |= {(name, ranks): job | model | {"ranks": ranks} for ranks in (1, 3)}
    jobs |= {(name, n): rgcn | ALIKE[name] | {"ranks": n} for name in ALIKE for n in (1, 3)}
    jobs |= {name: rgcn | settings for name, settings in NEAR.items()}
    jobs["in full"] = rgcn | {"batches": "neighbours", "fanout": "all", "epochs": 2}
    jobs["sage"] = job | {"model": "sage", "embedding": 8, "linear_output": True}
    jobs["like sage"] = jobs["sage"] | {"model": "rgcn"}
    plain, kinds = random_graph(30, features=3), np.arange(30) % 2
    spread = np.hstack([plain["x"] * (kinds == kind)[:, None] for kind in (0, 1)])
    once = {"model": "rgcn", "hidden": 8, "epochs": 1, "ranks": 2}
    jobs["shared columns"] = once | {"graph": plain | {"node_type": kinds}}
    jobs["spread"] = once | {"graph": plain | {"x": spread}}
    (folder / "years").mkdir()
    jobs["years"] = once | write_library(folder / "years", unit=8, origin=2000)
    jobs["years"]["out"] = folder / "years" / "run"
    jobs["rgcn", 3]["out"] = folder / "run"
    jobs["fewer types"] = write_library(folder, ["appears_in", "writes"]) | {"ranks": 2}
    jobs["fewer types"] |= {"init": folder / "run", "lr": 0, "epochs": 1}
    return train_all(jobs)


def relations():
    """Return the edges, and each one's relation: the types by name, and then their reverses."""
    forward = [PAIRS[name] + [FIRST[end] for end in ends] for name, ends in sorted(ENDS.items())]
    both = forward + [pairs[:, ::-1] for pairs in forward]
    kinds = np.repeat(range(len(both)), [len(pairs) for pairs in both])
    return torch.tensor(np.concatenate(both).T), torch.tensor(kinds)


def logits_in_pyg(name, weights, rows):
    edges, kinds = relations()
    learned = torch.zeros(len(NAMES), weights["learned_rows"].shape[1], dtype=torch.float64)
    x = learned.index_add(0, rows, weights["learned_rows"])
    if name == "lightgcn":
        model = LightGCN(*x.shape, num_layers=2)
        model.forward = model.get_embedding
        mean = torch.func.functional_call(model.double(), {"embedding.weight": x}, coalesce(edges))
        return mean @ weights["layers.2.weight"] + weights["layers.2.bias"]
    inputs = torch.block_diag(*map(torch.tensor, FEATURES.values()), torch.zeros(4, 0))
    biases = weights["input.bias"].repeat_interleave(torch.tensor([*COUNTS.values()]), 0)
    x = x + inputs @ weights["input.weight"] + biases
    theirs = {"relation_weight": "weight", "bases": "weight", "coefficients": "comp"}
    for layer in ("layers.0.", "layers.1."):
        own = {k.removeprefix(layer): v for k, v in weights.items() if k.startswith(layer)}
        own = {(theirs | {"weight": "root"}).get(key, key): value for key, value in own.items()}
        conv = RGCNConv(*own["root"].shape, 6, num_bases=MODELS[name].get("bases"))
        x = torch.func.functional_call(conv, own, (x, edges, kinds))
        x = x.relu() if layer == "layers.0." else x
    return x


@pytest.mark.parametrize("name", MODELS)
def test_losses_are_pygs_on_one_and_three_ranks(outcomes, name):
    first = outcomes[name, "first"].weights
    rows = torch.tensor([NAMES.index(node) for node in first["learned_nodes"]])
    floats = {key: value for key, value in first.items() if value.dtype == np.float32}
    weights = {key: torch.tensor(value).double().requires_grad_() for key, value in floats.items()}
    adam, losses = torch.optim.Adam(weights.values(), 0.01), []
    for _ in range(EPOCHS):
        adam.zero_grad()
        logits = logits_in_pyg(name, weights, rows)[: len(TRAIN)]
        loss = cross_entropy(logits[TRAIN], torch.tensor(LABELS[TRAIN]))
        loss.backward()
        adam.step()
        losses.append(loss.item())
    for ranks in (1, 3):
        np.testing.assert_allclose(outcomes[name, ranks].losses, losses, rtol=1e-4)


def test_only_the_type_without_features_gets_learned_rows(outcomes):
    nodes = outcomes["bases", 3].weights["learned_nodes"]
    assert sorted(nodes) == [f"venue-{number}" for number in range(4)]


@pytest.mark.parametrize("name", ALIKE)
def test_draws_do_not_depend_on_the_ranks(outcomes, name):
    np.testing.assert_allclose(outcomes[name, 3].losses, outcomes[name, 1].losses, rtol=1e-4)


def test_whole_neighbourhoods_give_the_whole_graphs_losses(outcomes):
    np.testing.assert_allclose(outcomes["in full"].losses, outcomes["rgcn", 1].losses[:2], 1e-5)


@pytest.mark.parametrize("name", NEAR)
def test_inexact_training_stays_near_exact_training(outcomes, name):
    np.testing.assert_allclose(outcomes[name].losses, outcomes["rgcn", 1].losses, rtol=0.05)


def test_a_row_travels_once_for_all_relations(outcomes):
    sent, plain = (outcomes[name].summary["bytes"]["halo"] for name in ("like sage", "sage"))
    assert 0 < sent <= 1.1 * plain


def test_init_finds_each_relation_by_its_name(outcomes):
    first, later = outcomes["rgcn", 3].weights, outcomes["fewer types"].weights
    name = "layers.0.relation_weight"
    np.testing.assert_array_equal(later[name], first[name][[0, 2, 3, 5]])


def test_other_ranks_predict_pygs_probabilities(outcomes, folder):
    stored = outcomes["rgcn", 3].weights
    rows = torch.tensor([NAMES.index(node) for node in stored["learned_nodes"]])
    weights = {k: torch.tensor(v).double() for k, v in stored.items() if v.dtype == np.float32}
    expected = logits_in_pyg("rgcn", weights, rows).softmax(1).numpy()
    for got in on_ranks(2, predictions, folder / "run", write_library(folder))[0]:
        places = [NAMES.index(node) for node in got["node"]]
        np.testing.assert_allclose(got["probabilities"], expected[places], atol=1e-5)


def test_types_that_share_columns_get_input_weights_of_their_own(outcomes):
    """Their features spread over separate columns by hand must give the same first loss."""
    np.testing.assert_allclose(outcomes["shared columns"].losses, outcomes["spread"].losses, 1e-5)


def test_a_column_is_standardised_by_the_nodes_of_its_own_type(outcomes, folder):
    features = read_json(folder / "years" / "run" / "run.json")["features"]
    years = 2000 + 8 * FEATURES["paper"]
    np.testing.assert_allclose(features["mean"][4:], years.mean(0), rtol=1e-6)
    np.testing.assert_allclose(features["scale"][4:], 1 / years.std(0), rtol=1e-4)
    assert outcomes["years"].losses[0] < 3  # the other types' zeros have not moved
