"""Exact training gives PyG's losses and scores."""

import numpy as np
import pytest
import torch
from torch_geometric.utils import coalesce, remove_self_loops, subgraph, to_undirected

from snimpi.models import MODELS as NETWORKS
from snimpi.models.options import ModelOptions
from tests.models.cases import CASES, MODELS, SPECIAL, job
from tests.models.in_pyg import Model
from tests.support.runs import train_all

EPOCHS = 20
PAIRS = [(model, case) for model in MODELS for case in CASES] + [("gcn", "deep")]
PAIRS += [(m, case) for m in ("gcn", "sage", "gat") for case in SPECIAL if "linear" in case]
PAIRS += [("decoupled", "appnp")]
RANKS = {case: ranks for case, (*_, ranks) in (CASES | SPECIAL).items()}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def initial_weights(settings):
    graph, rng = settings["graph"], np.random.default_rng(1)
    shaping = {key: settings[key] for key in settings.keys() & vars(ModelOptions())}
    design = ModelOptions(**shaping).model_config(graph["x"].shape[1], int(graph["y"].max()) + 1)
    drawn = NETWORKS[settings["model"]].initial_weights(design, 1)
    return {k: v + rng.uniform(-0.1, 0.1, v.shape).astype(np.float32) for k, v in drawn.items()}


def edges_of(settings):
    graph = settings["graph"]
    edges = torch.tensor(graph["edge_index"])
    if "edge_weight" in graph:
        repeats = torch.tensor(graph["edge_weight"]).long()
        return remove_self_loops(edges.repeat_interleave(repeats, 1))[0]
    edges = remove_self_loops(edges)[0]
    return coalesce(edges) if settings.get("directed") else to_undirected(edges)


class PlainPropagation(torch.nn.Module):
    def __init__(self, hops, alpha):
        super().__init__()
        self.hops, self.alpha = hops, alpha

    def forward(self, x, edges):
        looped = torch.eye(len(x), dtype=x.dtype)
        looped.index_put_((edges[1], edges[0]), torch.ones(1, dtype=x.dtype), accumulate=True)
        scale, start = looped.sum(1) ** -0.5, x
        for _ in range(self.hops):
            x = torch.lerp(scale[:, None] * (looped @ (scale[:, None] * x)), start, self.alpha)
        return x


def accuracy(logits, graph, mask):
    return (logits.argmax(1).numpy() == graph["y"])[graph[mask]].mean()


def train_in_float64(model, settings):
    """Return each epoch's loss, and the validation score after its step."""
    graph, edges = settings["graph"], edges_of(settings)
    x, y, train = (torch.tensor(graph[key]) for key in ("x", "y", "train_mask"))
    seen = subgraph(train, edges)[0] if settings.get("inductive") else edges
    model.propagate = PlainPropagation(model.propagate.K, model.propagate.alpha)
    parameters = model.double().parameters()
    adam = torch.optim.Adam(parameters, 0.01, weight_decay=settings.get("weight_decay", 0))
    losses = []
    for _ in range(EPOCHS):
        adam.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x.double(), seen)[train], y[train])
        loss.backward()
        adam.step()
        losses.append(loss.item())
    return losses, accuracy(model(x.double(), edges), graph, "val_mask")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    jobs, folder = {}, tmp_path_factory.mktemp("weights")
    for model, case in PAIRS:
        init = folder / f"{model} {case}.npz"
        np.savez(init, **initial_weights(job(model, case)))
        for ranks in RANKS[case]:
            changes = {"init": init, "epochs": EPOCHS, "eval_every": EPOCHS, "ranks": ranks}
            jobs[model, case, ranks] = job(model, case, **changes)
    return train_all(jobs)


@pytest.mark.parametrize(("model", "case"), PAIRS)
def test_losses_and_scores_match_pyg(outcomes, model, case):
    settings = job(model, case)
    losses, score = train_in_float64(Model(settings, initial_weights(settings)), settings)
    for ranks in RANKS[case]:
        outcome = outcomes[model, case, ranks]
        np.testing.assert_allclose(outcome.losses, losses, rtol=1e-4, atol=1e-7)
        assert outcome.summary["valid_score"] == pytest.approx(score)


@pytest.mark.parametrize(
    ("model", "case"), [pair for pair in PAIRS if pair[1] in ("deep", "linear ends", "appnp")]
)
def test_trained_weights_give_their_scores_in_pyg(outcomes, model, case):
    outcome, settings = outcomes[model, case, 3], job(model, case)
    graph = settings["graph"]
    logits = Model(settings, outcome.weights)(torch.tensor(graph["x"]), edges_of(settings))
    train = graph["train_mask"]
    loss = torch.nn.functional.cross_entropy(logits[train], torch.tensor(graph["y"][train]))
    assert outcome.summary["final_train_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert outcome.summary["test_score"] == pytest.approx(accuracy(logits, graph, "test_mask"))
