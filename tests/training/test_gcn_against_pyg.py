"""Exact training of a GCN gives PyG's losses and scores, on any number of ranks."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from torch_geometric.nn import GCNConv
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from tests.support.graphs import random_graph
from tests.support.runs import train_all

EPOCHS = 20


def small(edges, nodes, **changes):
    return random_graph(nodes, classes=2) | {"edge_index": np.array(edges).T} | changes


def with_empty_rows(graph):
    graph["x"][::7] = 0
    graph["edge_index"] = graph["edge_index"][:, (graph["edge_index"] >= 10).all(0)]
    return graph


def multi_label(graph):
    return graph | {"y": (graph["x"][:, :5] > 0.3).astype(np.uint8)}


def weighted(graph):
    edges = np.unique(graph["edge_index"][:, np.not_equal(*graph["edge_index"])], axis=1)
    weights = np.random.default_rng(0).uniform(0.1, 3, edges.shape[1]).astype(np.float32)
    return graph | {"edge_index": edges, "edge_weight": weights}


ALL = (1, 2, 3, 8)
TWO_ISLANDS = [(i, i + 1) for i in range(19) if i != 9]
# name: graph, options, rank counts
CASES = {
    "undirected": (random_graph(), {}, ALL),
    "directed": (random_graph(), {"directed": True, "method": "random"}, ALL),
    "layer norm and decay": (
        random_graph(),
        {"norm": "layer", "weight_decay": 0.01, "layers": 4},
        (3,),
    ),
    "one layer": (random_graph(), {"layers": 1}, (3,)),
    "300 classes": (random_graph(900, classes=300), {"directed": True}, (3,)),
    "wide sparse features": (random_graph(features=400, density=0.02), {"directed": True}, (1, 3)),
    "wide dense features": (random_graph(features=150), {"normalize": "standard"}, (3,)),
    "empty rows and lone nodes": (with_empty_rows(random_graph()), {"normalize": "row"}, (3,)),
    "multi-label": (multi_label(random_graph()), {}, (1, 3)),
    "edge weights": (weighted(random_graph()), {"directed": True}, (1, 3)),
    "inductive": (random_graph(), {"inductive": True}, (1, 3)),
    "inductive and directed": (random_graph(), {"inductive": True, "directed": True}, (3,)),
    "repeats and loops": (small([(0, 1), (0, 1), (1, 2), (2, 2)], 5), {}, (2, 8)),
    "parts with no edge between, one without training nodes": (
        small(
            TWO_ISLANDS,
            20,
            train_mask=np.arange(20) < 6,
            val_mask=np.arange(20) // 7 == 1,
            test_mask=np.arange(20) > 13,
        ),
        {"method": "range"},
        (2,),
    ),
}


def widths(graph, options):
    classes = graph["y"].shape[1] if graph["y"].ndim == 2 else graph["y"].max() + 1
    return [graph["x"].shape[1], *[16] * (options.get("layers", 3) - 1), classes]


def initial_weights(graph, options):
    rng, weights = np.random.default_rng(1), {}
    for i, shape in enumerate(pairwise(widths(graph, options))):
        weights[f"layers.{i}.weight"] = rng.uniform(-0.4, 0.4, shape).astype(np.float32)
        weights[f"layers.{i}.bias"] = rng.uniform(-0.1, 0.1, shape[1]).astype(np.float32)
    return weights


def train_with_pyg(graph, options):
    """In float64. Returns the losses, and each epoch's validation and test score after its step."""
    x, y = torch.tensor(graph["x"]).double(), torch.tensor(graph["y"])
    if options.get("normalize") == "row":
        x = torch.nn.functional.normalize(x, p=1)
    if options.get("normalize") == "standard":
        x = (x - x.mean(0)) / x.std(0, correction=0)
    edges = remove_self_loops(torch.tensor(graph["edge_index"]))[0]
    edges = coalesce(edges) if options.get("directed") else to_undirected(edges)
    sizes, weights = [int(w) for w in widths(graph, options)], initial_weights(graph, options)
    convs = [GCNConv(*shape).double() for shape in pairwise(sizes)]
    for i, conv in enumerate(convs):
        conv.lin.weight.data = torch.tensor(weights[f"layers.{i}.weight"]).double().T
        conv.bias.data = torch.tensor(weights[f"layers.{i}.bias"]).double()
    norm = torch.nn.LayerNorm if options.get("norm") else torch.nn.Identity
    norms = [norm(width).double() for width in sizes[1:-1]]

    train = torch.tensor(graph["train_mask"])
    seen = edges[:, train[edges].all(0)] if options.get("inductive") else edges
    weight = torch.tensor(graph["edge_weight"]).double() if "edge_weight" in graph else None

    def logits(edges):
        h = x
        for conv, each in zip(convs, norms, strict=False):
            h = each(conv(h, edges, weight)).relu()
        return convs[-1](h, edges, weight)

    parameters = torch.nn.ModuleList(convs + norms).parameters()
    adam = torch.optim.Adam(parameters, 0.01, weight_decay=options.get("weight_decay", 0))
    losses, scores = [], []
    for _ in range(EPOCHS + 1):
        adam.zero_grad()
        loss = loss_of(logits(seen)[train], y[train])
        loss.backward()
        adam.step()
        losses.append(loss.item())
        out = logits(edges).detach()
        scores.append([score_of(out[graph[k]], y[graph[k]]) for k in ("val_mask", "test_mask")])
    return np.array(losses), np.array(scores[:-1])


def loss_of(logits, y):
    if y.ndim == 2:
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, y.double())
    return torch.nn.functional.cross_entropy(logits, y)


def score_of(logits, y):
    if y.ndim == 2:
        return f1_score(y, logits > 0, average="micro")
    return (logits.argmax(1) == y).double().mean().item()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    jobs, folder = {}, tmp_path_factory.mktemp("weights")
    for name, (graph, options, rank_counts) in CASES.items():
        np.savez(folder / f"{name}.npz", **initial_weights(graph, options))
        job = {"graph": graph, "init": folder / f"{name}.npz", "halo": "exact", "hidden": 16}
        job |= {"dropout": 0, "epochs": EPOCHS, "eval_every": 1} | options
        jobs |= {(name, ranks): job | {"ranks": ranks} for ranks in rank_counts}
    return train_all(jobs)


@pytest.mark.parametrize("name", CASES)
def test_losses_and_scores_match_pyg(outcomes, name):
    graph, options, rank_counts = CASES[name]
    losses, scores = train_with_pyg(graph, options)
    best = scores[:, 0].argmax()
    for ranks in rank_counts:
        outcome = outcomes[name, ranks]
        np.testing.assert_allclose(outcome.losses, losses[:-1], rtol=1e-4)
        assert outcome.summary["final_train_loss"] == pytest.approx(losses[-1], rel=1e-4)
        assert [record["valid_score"] for record in outcome.metrics] == pytest.approx(scores[:, 0])
        assert outcome.summary["best_epoch"] == best
        assert outcome.summary["test_score"] == pytest.approx(scores[best, 1])
