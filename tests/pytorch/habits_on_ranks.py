"""What users' scripts do around a model gives one process's result, or raises on every rank."""

import copy
import io
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn import functional
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data
from torch_geometric.utils import dropout_edge, sort_edge_index

import snimpi
import snimpi.torch as st
from tests.pytorch import models
from tests.pytorch.checking import assert_same_gradients, both, check, gcn, loss_of, train
from tests.pytorch.graphs import difference
from tests.pytorch.models import CLASSES, FEATURES, WIDTH, Net, Plain

DIFFERS = "not the same on all ranks"


def assert_same_step(ours, theirs, loss, case, graph, tolerance=1e-5):
    """`loss(model, data)` is the same code for the shard and for the whole graph."""
    found, expected = loss(ours, graph), loss(theirs, case.data)
    ours.zero_grad()
    theirs.zero_grad()
    found.backward()
    expected.backward()
    assert difference(found, expected) < tolerance
    assert_same_gradients(ours, theirs, tolerance)


def plain_loss(model, data):
    out = model(data.x, edge_index=data.edge_index)
    return cross_entropy(out[data.train_mask], data.y[data.train_mask])


def stacked(out, y, mask):
    views = torch.stack([out, out.sin()])
    return cross_entropy(views.mean(0)[mask], y[mask]) + views.var(0).T.mean(1).sum()


def weights(like):
    return torch.arange(1.0, CLASSES + 1).to(like.device)


def hot(y):
    return functional.one_hot(y, CLASSES).float()


LOSSES = {
    "plain": lambda out, y, m: cross_entropy(out[m], y[m]),
    "class weights": lambda out, y, m: nn.CrossEntropyLoss(weights(y))(out[m], y[m]),
    "ignored": lambda out, y, m: cross_entropy(out, y.where(m, -100), label_smoothing=0.1),
    "soft": lambda out, y, m: cross_entropy(out[m], hot(y)[m], weights(y)),
    "sum": lambda out, y, m: cross_entropy(out[m], y[m], reduction="sum") / 7,
    "none": lambda out, y, m: cross_entropy(out, y, reduction="none")[m].mean(),
    "nll": lambda out, y, m: functional.nll_loss(out.log_softmax(-1)[m], y[m]),
    "binary": lambda out, y, m: nn.BCEWithLogitsLoss()(out[:, :1].squeeze()[m], hot(y)[m, 0]),
    "squares": lambda out, y, m: functional.mse_loss(out[m].view(-1), hot(y)[m].view(-1)),
    "weighted l1": lambda out, y, m: functional.l1_loss(out, hot(y), weight=1 + hot(y)),
    "kl": lambda out, y, m: functional.kl_div(out[m], hot(y)[m], reduction="batchmean"),
    "statistics": lambda out, y, m: out.mean(0).norm() + out.std() + out.max() + out.norm(),
    "products": lambda out, y, m: (
        (out.T @ out).sin().sum() + torch.einsum("nc,nc->n", out, out).mean()
    ),
    "stacked": stacked,
}


@check(2, 3)
def plain_losses_are_of_the_whole_graph(case):
    graph = case.load()
    model, alone = both(gcn, graph)
    for loss in LOSSES.values():

        def step(model, data, loss=loss):
            return loss(model(data.x, edge_index=data.edge_index), data.y, data.train_mask)

        assert_same_step(model, alone, step, case, graph, 1e-4)
    with torch.no_grad():
        assert difference(plain_loss(model.eval(), graph), case.loss(alone)) < 1e-5


@check(2)
def terms_of_own_nodes_join_a_mean_or_are_refused(case):
    graph = case.load()
    model, alone = both(gcn, graph)
    out, whole = model(graph.x, edge_index=graph.edge_index), alone(case.x, case.edges)
    mask, table = graph.train_mask, nn.Parameter(graph.x.clone())
    summed = cross_entropy(out[mask], graph.y[mask], reduction="sum")
    for wrong in (
        graph.mean(out) + table.square().sum(),
        out.as_subclass(torch.Tensor).mean(),
    ):
        with pytest.raises(snimpi.InputError, match=DIFFERS):
            wrong.backward(retain_graph=True)
    for wrong in (summed / mask.sum(), 1 + 0.5 * out.square().sum() / len(out)):
        with pytest.raises(snimpi.InputError, match="by one rank's count"):
            wrong.backward(retain_graph=True)
    assert all(each.grad is None for each in model.parameters())

    by_means = graph.mean(summed / 2) / graph.mean(mask.sum())  # a sum counts as the rank's here
    (by_means + graph.mean(out) + out.abs().sum() / 90 + out[mask].square().mean()).backward()
    rest = whole.mean() + whole.abs().sum() / 90 + whole[case.train].square().mean()
    (case.loss(alone) / 2 + rest).backward()
    assert_same_gradients(model, alone)
    if graph.rank == 0:  # what needs no gradient waits for no other rank
        assert difference(out.detach().mean(0), whole[graph.node_ids.cpu()].mean(0)) < 1e-5


@check(2)
def a_mean_over_fetched_pairs_is_of_all_ranks(case):
    def loss(rows):
        source, target = rows
        return (source * target).sum(1).sin().mean()

    graph = case.load()
    model, alone = both(gcn, graph)
    for counts in ([20, 20], [30, 0]):
        pairs = torch.arange(2 * sum(counts)).view(2, -1)
        out = model(graph.x, edge_index=graph.edge_index)
        loss(graph.rows(out, pairs.split(counts, 1)[graph.rank])).backward()
        loss(alone(case.x, case.edges)[pairs]).backward()
        assert_same_gradients(model, alone)


@check(2)
def reset_parameters_leaves_one_model(case):
    graph = case.load()
    model, alone = both(gcn, graph)
    for each, seed in [(model, 5 + graph.rank), (alone, 5)]:
        torch.manual_seed(seed)
        for layer in each.layers:
            layer.reset_parameters()
    if graph.rank == 0:
        model.load_state_dict(alone.state_dict())  # a GPU draws other numbers
    assert_same_step(model, alone, plain_loss, case, graph)


class Parts(nn.Module):
    """Only `body` is distributed. The first layer has as many outputs as a rank has nodes."""

    def __init__(self):
        super().__init__()
        self.first, self.body = nn.Linear(FEATURES, 45), Plain(pyg.GCNConv(45, 45))
        self.head, self.scale = models.mlp(45, CLASSES), nn.Parameter(torch.ones(1))

    def forward(self, x, edge_index):
        return self.head(self.body(self.first(x), edge_index)) * self.scale.exp()


@check(2)
def parameters_outside_the_model_are_summed(case):
    graph = case.load()
    torch.manual_seed(0)
    alone = Parts()
    parts = copy.deepcopy(alone).to(graph.device)
    st.distribute(parts.body, graph)
    for _ in range(2):
        if graph.rank:
            parts.head[0].reset_parameters()
        assert_same_step(parts, alone, plain_loss, case, graph)

    torch.manual_seed(graph.rank)
    parts.first.reset_parameters()
    for first in (parts.first, nn.Linear(FEATURES, 45, device=graph.device)):
        parts.first = first
        with pytest.raises(snimpi.InputError, match="outside the distributed model"):
            loss_of(parts, graph).backward()
    parts.first.load_state_dict(alone.first.state_dict())  # a script may go on after the error
    assert_same_step(parts, alone, plain_loss, case, graph)


@check(2)
def a_second_backward_adds_a_penalty_once(case):
    graph = case.load()
    model, alone = both(gcn, graph)
    for each, data in [(model, graph), (alone, case.data)]:
        optimiser = torch.optim.SGD(each.parameters(), 0.5)
        for _ in range(4):
            optimiser.zero_grad()
            plain_loss(each, data).backward()
            (0.1 * sum(weight.square().sum() for weight in each.parameters())).backward()
            optimiser.step()
    assert_same_gradients(model, alone)
    assert graph.state_dict()["epoch"] == 4


class Twin(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.spread = pyg.GCNConv(FEATURES, WIDTH), pyg.GCNConv(FEATURES, WIDTH)

    def forward(self, x, edge_index):
        return self.mean(x, edge_index), self.spread(x, edge_index)


@check(2)
def pygs_own_losses_are_of_the_whole_graph(case):
    def variational(model, data):
        z, ends = model.eval().encode(data.x, data.edge_index), data.edge_index
        even = data.node_ids[ends].sum(0) % 2 == 0
        return model.recon_loss(z, ends[:, even], ends[:, ~even]) + model.kl_loss()

    def infomax():
        summary, corruption = lambda z, *_: z.mean(0).sigmoid(), lambda x, e: (x.flip(1), e)
        return pyg.DeepGraphInfomax(WIDTH, pyg.GCNConv(FEATURES, WIDTH), summary, corruption)

    graph = case.load()
    model, alone = both(lambda: pyg.VGAE(Twin()), graph)
    assert_same_step(model, alone, variational, case, graph)
    with torch.no_grad():
        assert difference(variational(model, graph), variational(alone, case.data)) < 1e-5
    with pytest.raises(snimpi.InputError, match="Only `edge_index`"):
        model.recon_loss(
            model.encode(graph.x, graph.edge_index), graph.edge_index.flip(0).abs() + 0
        )
    assert_same_step(*both(infomax, graph), lambda m, d: m.loss(*m(d.x, d.edge_index)), case, graph)


class Late(nn.Module):
    def __init__(self, layer, taken=lambda self, x: self.calls == 3):
        super().__init__()
        self.norm, self.layer, self.taken, self.calls = nn.BatchNorm1d(WIDTH), layer, taken, 0

    def forward(self, x, edge_index):
        self.calls += 1
        return self.layer(self.norm(x)) if self.taken(self, x) else self.norm(x)


@check(2)
def a_branch_that_is_taken_later_is_checked_then(case):
    def late(*given):
        return both(lambda: Plain(pyg.GCNConv(FEATURES, WIDTH), Late(*given)), graph)

    graph = case.load()
    for layer in (pyg.GraphNorm(WIDTH), pyg.PairNorm(), lambda x: x * x.square().mean(0)):
        model, alone = late(layer)
        for _ in range(4):
            assert_same_step(model, alone, plain_loss, case, graph)
        assert difference(model.layers[1].norm.running_var, alone.layers[1].norm.running_var) < 1e-5
    model = late(lambda x: x.softmax(0))[0]
    train(model, graph, torch.optim.SGD(model.parameters(), 0.1), range(2))
    with pytest.raises(snimpi.InputError, match=r"layers.1 \(Late\) cannot be distributed"):
        loss_of(model, graph)
    model = late(lambda x: x - x.mean(0), lambda self, x: len(x) == 45)[0]
    with pytest.raises(snimpi.InputError, match="not taken on a tiny graph"):
        loss_of(model, graph)


@check(2)
def a_state_replaces_what_stale_has_kept(case):
    graph = case.load("stale", halo_scope="all", warmup=1, interval=4)
    model = both(gcn, graph)[0]
    run = model, graph, torch.optim.Adam(model.parameters(), 0.1)
    train(*run, range(2))
    states = copy.deepcopy([each.state_dict() for each in run])
    unbroken = train(*run, range(2, 8))
    for each, state in zip(run, states, strict=True):
        each.load_state_dict(state)
    assert train(*run, range(2, 8)) == pytest.approx(unbroken, abs=1e-6)


@check(2, 3)
def a_float64_model_keeps_its_digits(case):
    def make():
        return Plain(
            pyg.GCNConv(FEATURES, WIDTH),
            pyg.GATConv(WIDTH, WIDTH),
            models.Function(models.by_hand),
            pyg.GINConv(models.mlp()),
            pyg.SAGEConv(WIDTH, CLASSES),
        ).double()

    def loss(model, data):
        return cross_entropy(model(data.x.double(), data.edge_index), data.y)

    graph = case.load()
    assert_same_step(*both(make, graph), loss, case, graph, 1e-12)


class Looked(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = nn.Embedding(10**4, WIDTH, sparse=True), pyg.GCNConv(WIDTH, CLASSES)

    def forward(self, node_ids, edge_index):
        return self.conv(self.table(node_ids % 50), edge_index)


@check(2)
def a_sparse_embedding_sends_only_its_used_rows(case):
    graph = case.load()
    model, alone = both(Looked, graph)
    assert_same_step(
        model, alone, lambda m, d: m(d.node_ids, d.edge_index).sin().mean(), case, graph
    )
    assert model.table.weight.grad.coalesce().indices().tolist() == [list(range(50))]
    before = graph.bytes["weights"]
    model(graph.node_ids, graph.edge_index).mean().backward()
    assert graph.bytes["weights"] - before < model.table.weight.nbytes / 20


@check(2, 3)
def layers_that_count_classes_or_nodes_or_order_neighbours(case):
    graph = case.load()
    ids = graph.node_ids.cpu()
    y = torch.where(torch.arange(90) == 0, CLASSES, case.y)  # a class of one node
    model, alone = both(lambda: pyg.LabelPropagation(2, 0.9), graph)
    found = model(y[ids].to(graph.device), graph.edge_index, graph.train_mask)
    assert difference(found, alone(y, case.edges, case.train)[ids]) < 1e-5

    def no_edge_into_last_nodes(model, data):
        kept = data.node_ids[data.edge_index[1]] % 15 < 13
        return model(data.x, edge_index=data.edge_index[:, kept]).sin().mean()

    pair = both(lambda: Net(pyg.HypergraphConv(WIDTH, WIDTH)), graph)
    with torch.no_grad():
        pair[0](graph.x, edge_index=graph.edge_index)
    pair[1].load_state_dict(pair[0].state_dict())
    assert_same_step(*pair, no_edge_into_last_nodes, case, graph)

    graph = case.load(folder=case.partition("dealt", Data(case.x, case.edges), dealt=True))
    aggregation = pyg.aggr.MLPAggregation(FEATURES, FEATURES, 4, num_layers=1)
    model, alone = both(lambda: pyg.SimpleConv(aggregation), graph)
    expected = alone(case.x, sort_edge_index(case.edges, sort_by_row=False))
    assert difference(model(graph.x, graph.edge_index), expected[graph.node_ids.cpu()]) < 1e-5


@check(2)
def a_model_may_be_saved_checkpointed_and_compiled(case):
    def checkpointed(model, data):
        def loss(x):
            return cross_entropy(model(x, edge_index=data.edge_index), data.y)

        return checkpoint(loss, data.x, use_reentrant=False)

    graph = case.load()
    model, alone = both(gcn, graph)
    assert_same_step(model, alone, checkpointed, case, graph)

    torch.save(model, file := io.BytesIO())
    assert b"snimpi" not in file.getvalue()
    saved = torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=False)
    assert difference(case.loss(saved), case.loss(alone)) < 1e-6

    before = st.distribute(torch.compile(saved, backend="eager"), graph)
    for compiled in (before, torch.compile(model, backend="eager")):
        assert_same_step(compiled, alone, plain_loss, case, graph)


@check(2)
def ranks_draw_apart_under_one_seed(case):
    def agreement(mask):
        first, second = case.comm.allgather(mask[:40].flatten().cpu())
        return (first == second).float().mean()

    graph = case.load()
    torch.manual_seed(0)
    assert agreement(dropout_edge(graph.edge_index)[1]) < 0.8
    noise = models.Function(lambda x, _: x + torch.randn_like(x))
    assert agreement(st.distribute(noise, graph)(graph.x, graph.edge_index) > graph.x) < 0.6
    assert agreement(torch.rand(40)) == 1  # the script's own draws stay in step


@check(2)
def bfloat16_is_gathered_and_the_callers_gpu_is_kept(case):
    with mock.patch("snimpi.torch.loading.open_devices", wraps=st.loading.open_devices) as opened:
        graph = case.load()
    assert opened.call_args.kwargs["callers_gpu"]
    gathered = graph.gather(graph.x.bfloat16())
    assert graph.rank or torch.equal(gathered, case.x.bfloat16())
