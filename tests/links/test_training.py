"""--task link: its losses and metrics against independent ones, on any number of ranks."""

import numpy as np
import pytest

from snimpi import InputError
from tests.links import graphs
from tests.links.graphs import ENTITIES, ITEMS, USERS, job, ratings, triples
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import train_all

LOSSES = ("softmax", "bpr", "bce")
PLAIN = {"lr": 0.05, "lr_schedule": "constant", "weight_decay": 1e-3, "metric": "ndcg@3"}
SAMPLED = {"batches": "neighbours", "batch_size": 16, "fanout": 3, "epochs": 2}
ARRAYS = {"graph": random_graph(60), "task": "link", "hidden": 8, "negatives": 5, "epochs": 4}
WORDS = {"graph": random_graph(400, degree=12, features=700, classes=16), "task": "link"}
WORDS["graph"]["x"] = np.float32(WORDS["graph"]["x"] > 0.4)
WORDS |= {"ranks": 1, "epochs": 60, "negatives": 100}
MISUSES = {
    "--negatives 3 serves link": {"task": None, "negatives": 3},
    "--metric mrr serves link": {"task": None, "negatives": None, "metric": "mrr"},
    "--metric accuracy does not suit": {"metric": "accuracy"},
    "--metric takes": {"metric": "recall@K"},
    "--loss mse does not suit": {"loss": "mse"},
    "--inductive does not suit": {"inductive": True},
    "Give --batches neighbours": {"batches": "auto", "batch_size": 8},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, shop = tmp_path_factory.mktemp("links"), ratings()
    base, typed = job(folder, "shop", shop, **PLAIN), job(folder, "facts", triples(), **PLAIN)
    drawn = base | {"valid_edges": None, "test_edges": None}
    on_both = {
        **{("shop", loss): base | {"loss": loss} for loss in LOSSES},
        **{("facts", loss): typed | {"loss": loss} for loss in LOSSES},
        "drawn": drawn,
        "test file alone": base | {"valid_edges": None},
        "sampled": typed | SAMPLED,
        "sampled sage": ARRAYS | SAMPLED | {"model": "sage", "dropout": 0.2},
        "directed": ARRAYS | {"directed": True},
        **{model: ARRAYS | {"model": model} for model in ("gat", "decoupled")},
        "rgcn": typed | {"model": "rgcn"},
    }
    jobs = {(name, n): each | {"ranks": n} for name, each in on_both.items() for n in (1, 3)}
    leaky = np.vstack([shop["test"], shop["train"][:7]])
    resumed = base | {"out": folder / "resumed", "checkpoint_every": 2, "valid_edges": None}
    jobs |= {
        "shop at first": base | {"lr": 0, "epochs": 1},
        "facts at first": typed | {"lr": 0, "epochs": 1},
        "other held out": job(folder, "few", shop | {"test": shop["test"][:5]}, **PLAIN)
        | {"valid_edges": None},
        "leaky": job(folder, "leaky", shop | {"test": leaky}, **PLAIN, ranks=3),
        "all leaky": base | {"test_edges": base["graph"]},
        "unknown": job(folder, "new", shop | {"test": np.array([[0, 999]])}, ranks=3),
        "unknown dropped": job(folder, "more", shop | {"test": np.vstack([shop["test"], [0, 999]])})
        | PLAIN
        | {"drop_unknown": True},
        "no inputs": base | {"model": "gcn", "embedding": 0},
        "begun": resumed | {"epochs": 2},
        "resumed": {"out": resumed["out"], "resume": True, "epochs": 4, "ranks": 1},
        "other split": {"out": resumed["out"], "resume": True, "split_seed": 1, "ranks": 1},
        "learns": drawn | {"epochs": 40, "metric": "recall@5", "ranks": 3, "halo": "corrected"},
        **{("words", model): WORDS | {"model": model} for model in ("gcn", "sage")},
        "stale": base | {"ranks": 3, "halo": "stale", "precision": "bf16", "average": 0.5},
        **{text: ARRAYS | {"ranks": 1} | wrong for text, wrong in MISUSES.items()},
    }
    return train_all(jobs)


class Reference:
    """LightGCN and DistMult with dense float64 matrices, numbered as the run's learned rows."""

    def __init__(self, name, weights):
        import torch

        edges = ratings() if name == "shop" else triples()
        place = {str(each): at for at, each in enumerate(weights["learned_nodes"])}
        prefixes = ("user-", "item-") if name == "shop" else ("", "")
        self.edges = {
            split: [
                (place[f"{prefixes[0]}{s}"], place[f"{prefixes[1]}{t}"], r[0] if r else 0)
                for s, t, *r in each.tolist()
            ]
            for split, each in edges.items()
        }
        self.types = np.array([each.startswith("user") for each in place], int)
        assert len(place) == (USERS + ITEMS if name == "shop" else ENTITIES)
        self.relations = len(graphs.RELATIONS) if name == "facts" else 1
        self.weights = [
            torch.tensor(weights[key], dtype=torch.float64, requires_grad=True)
            for key in ("learned_rows", "relations")[: 1 + (name == "facts")]
        ]
        self.stored = self.edges["train"] + [(t, s, r) for s, t, r in self.edges["train"]]
        adjacency = torch.zeros(len(place), len(place), dtype=torch.float64)
        for s, t, _ in self.stored:
            adjacency[s, t] = 1
        self.trained = self.stored if name == "facts" else self.edges["train"]
        self.decays = adjacency.sum(1, keepdim=True) / adjacency.sum(1).mean()
        scale = adjacency.sum(1) ** -0.5
        self.hop = scale[:, None] * adjacency * scale

    def scores(self):
        """Return relations × sources × targets."""
        rows = self.weights[0]
        rows = (rows + self.hop @ rows + self.hop @ self.hop @ rows) / 3
        queries = rows * self.weights[1][:, None] if self.weights[1:] else rows[None]
        return queries @ rows.T

    def negatives(self, source, relation, kind, step):
        from snimpi._core.pairs import tickets
        from snimpi._core.sampling import shuffled
        from snimpi.backends.random import random_key

        pool, key = np.flatnonzero(self.types == kind), random_key(0, "negatives", step, kind)
        query = np.array([source * self.relations + relation])
        hand = int(tickets(query, query, key)[0] * (len(pool) // 5))
        return pool[shuffled(5 * hand, 5 * hand + 5, len(pool), key)]

    def loss(self, kind, step):
        import torch
        from torch.nn.functional import binary_cross_entropy_with_logits as bce
        from torch.nn.functional import cross_entropy, logsigmoid

        drawn = [[t, *self.negatives(s, r, self.types[t], step)] for s, t, r in self.trained]
        sources, _, relations = np.array(self.trained).T[:, :, None]
        scores = self.scores()[relations, sources, np.array(drawn)]
        true, false = scores[:, :1], scores[:, 1:]
        if kind == "softmax":
            return cross_entropy(scores, torch.zeros(len(scores), dtype=torch.long))
        if kind == "bpr":
            return -logsigmoid(true - false).mean()
        return bce(true, torch.ones_like(true)) + bce(false, torch.zeros_like(false))

    def metrics(self, split, known, cutoff=3):
        from sklearn.metrics import ndcg_score, roc_auc_score

        scores, by_query, by_edge = self.scores().detach().numpy(), [], []
        for source, relation in {(s, r) for s, _, r in self.edges[split]}:
            true, seen = (
                [t for s, t, r in each if (s, r) == (source, relation)]
                for each in (self.edges[split], known)
            )
            candidates = np.flatnonzero(self.types == self.types[true[0]])
            candidates = np.setdiff1d(candidates, [source, *seen])
            row, truth = scores[relation, source, candidates], np.isin(candidates, true)
            recall = truth[np.argsort(-row)[:cutoff]].sum() / len(true)
            by_query.append([recall, ndcg_score([truth], [row], k=cutoff)])
            for score in row[truth]:
                rank = 1 + (row[~truth] > score).sum()
                area = roc_auc_score([1, *truth[~truth]], [score, *row[~truth]])
                by_edge.append([rank <= cutoff, 1 / rank, area])
        names = f"recall@{cutoff}", f"ndcg@{cutoff}", f"hits@{cutoff}", "mrr", "roc_auc"
        return dict(zip(names, [*np.mean(by_query, 0), *np.mean(by_edge, 0)], strict=True))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", ["shop", "facts"])
def test_losses_equal_those_of_autograd(runs, name, loss):
    import torch

    reference, expected = Reference(name, runs[f"{name} at first"].weights), []
    optimiser = torch.optim.Adam(reference.weights, 0.05)
    for step in range(4):
        optimiser.zero_grad()
        rows, *vectors = (each**2 for each in reference.weights)
        penalty = (reference.decays * rows).sum() + sum(each.sum() for each in vectors)
        ((value := reference.loss(loss, step)) + 1e-3 / 2 * penalty).backward()
        optimiser.step()
        expected.append(value.item())
    np.testing.assert_allclose(runs[(name, loss), 3].losses, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["shop", "facts"])
def test_metrics_equal_those_of_a_sorted_list(runs, name):
    run = runs[(name, "softmax"), 3]
    reference = Reference(name, run.weights)
    tested = reference.metrics("test", reference.stored + reference.edges["valid"])
    assert run.summary["ranking"] == pytest.approx(tested)
    assert run.summary["test_score"] == pytest.approx(tested["ndcg@3"])
    validated = reference.metrics("valid", reference.stored)
    assert run.summary["valid_score"] == pytest.approx(validated["ndcg@3"])


def test_three_ranks_compute_what_one_does(runs):
    for name in [key[0] for key in runs if isinstance(key, tuple) and key[1] == 3]:
        one, three = runs[name, 1], runs[name, 3]
        np.testing.assert_allclose(three.losses, one.losses, rtol=1e-4, err_msg=str(name))
        assert three.summary["ranking"] == pytest.approx(one.summary["ranking"], abs=1e-3), name
        assert three.summary["graph"]["fingerprint"] == one.summary["graph"]["fingerprint"]
        assert three.summary["bytes"]["halo"] == three.summary["bytes"]["halo_under_exact"]


def test_held_out_edges_change_no_training_loss(runs):
    assert list(runs["other held out"].losses) == list(runs["test file alone", 1].losses)


def test_drawn_edges_are_out_of_the_graph_with_their_reverses():
    on_ranks(2, _check_drawn_edges)


def _check_drawn_edges():
    import tempfile
    from contextlib import chdir

    from snimpi.training.loading import load_links
    from snimpi.training.options import TrainOptions
    from snimpi.transport.job import joined

    graph = random_graph(300)
    typed = graph | {"edge_type": np.arange(graph["edge_index"].shape[1]) % 2}
    with joined() as comm, tempfile.TemporaryDirectory() as own, chdir(comm.broadcast(own)):
        for source, directed in [(graph, False), (graph, True), (typed, False)]:
            options = TrainOptions(task="link", directed=directed)
            _, _, part, split = load_links(source, options, comm)
            owners, pairs = split.owners, {}
            for name, (links,) in split.links.items():
                rows, targets = links.targets.nonzero()
                pairs[name] = owners.first + links.queries[rows] // owners.relations, targets
            pairs |= {each: owners.in_edges(part, typed=each)[:2] for each in (True, False)}
            pairs = {
                name: {frozenset(pair) for pair in np.hstack(comm.allgather(np.stack(ends))).T}
                for name, ends in pairs.items()
            }
            assert pairs["train"] == pairs[True] >= pairs[False]
            assert not pairs["train"] & (pairs["valid"] | pairs["test"])
            assert not pairs["valid"] & pairs["test"]
            sizes = np.array([split.counts[name] for name in ("train", "valid", "test")])
            np.testing.assert_allclose(sizes / sizes.sum(), [0.85, 0.05, 0.1], atol=0.025)


def test_a_held_out_edge_that_trains_is_counted_and_not_scored(runs):
    leaky, clean = runs["leaky"], runs[("shop", "softmax"), 3]
    assert leaky.summary["links"] == clean.summary["links"] | {"left_out": 7}
    assert leaky.summary["ranking"] == clean.summary["ranking"]
    assert list(leaky.losses) == list(clean.losses)


def test_unknown_ids_are_dropped_on_request(runs):
    clean = runs[("shop", "softmax"), 1]
    assert runs["unknown dropped"].summary["ranking"] == clean.summary["ranking"]


def test_a_resumed_run_equals_an_unbroken_one(runs):
    assert list(runs["resumed"].losses) == list(runs["test file alone", 1].losses)


def test_it_learns_under_lossy_policies(runs):
    summary = runs["learns"].summary
    assert summary["test_score"] > 0.6 > 0.3 > summary["baseline_score"]
    np.testing.assert_allclose(runs["stale"].losses, runs[("shop", "softmax"), 3].losses, rtol=0.1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((text, text) for text in MISUSES),
        ("all leaky", "--test-edges has no edge that is not in the graph"),
        ("unknown", "999 is not in the graph"),
        ("no inputs", "--embedding"),
        ("other split", "another graph or split"),
    ],
)
def test_misuse_is_refused_with_its_cause(runs, name, text):
    assert isinstance(runs[name].error, InputError)
    assert text in str(runs[name].error).replace("'", "")


@pytest.mark.parametrize("model", ["gcn", "sage"])
def test_the_defaults_learn_from_many_features_of_0_and_1(runs, model):
    summary = runs["words", model].summary
    assert summary["test_score"] > 3 * summary["baseline_score"]
