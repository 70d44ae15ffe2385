"""The graph's own operations, the policies, and the ways to call a model."""

import copy
import io
from unittest import mock

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from threadpoolctl import threadpool_info, threadpool_limits
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.utils import dropout_edge, to_dense_adj

import snimpi
import snimpi.torch as st
from snimpi.halo.policies import POLICIES
from tests.pytorch import models
from tests.pytorch.checking import assert_same_gradients, both, check, gcn, loss_of, train
from tests.pytorch.graphs import difference
from tests.pytorch.models import CLASSES, FEATURES, WIDTH, Net, Plain


def mixed():
    """A sum on a route, attention, a sum over changing edges, and code without MessagePassing."""
    middle = pyg.GATv2Conv(WIDTH, WIDTH), models.TutorialGCN(), models.Function(models.by_hand)
    return Plain(pyg.SAGEConv(FEATURES, WIDTH), *middle, pyg.GCNConv(WIDTH, CLASSES), dropout=0.1)


@check(1, 2, 3)
def aggregate_equals_dense_products(case):
    graph = case.load()
    adjacency = to_dense_adj(case.edges, max_num_nodes=len(case.x))[0].T
    looped = adjacency + torch.eye(len(adjacency))
    scale, ids = looped.sum(1).rsqrt(), graph.node_ids.cpu()
    mean = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1)
    for how, matrix in {
        "sum": adjacency,
        "mean": mean,
        "gcn": scale[:, None] * looped * scale,
    }.items():
        own, whole = graph.x.clone().requires_grad_(), case.x.clone().requires_grad_()
        found, expected = graph.aggregate(own, how), matrix @ whole
        graph.mean(found.sin()).backward()
        expected.sin().mean().backward()
        assert difference(found, expected[ids]) < 1e-5
        assert difference(1000 * own.grad, 1000 * whole.grad[ids]) < 1e-5
        assert difference(graph.aggregate(graph.x, how), expected[ids]) < 1e-5
    graph.x.mul_(2)  # which outdates the aggregate that was kept
    assert difference(graph.aggregate(graph.x, "gcn"), 2 * expected[ids]) < 1e-5
    with pytest.raises(snimpi.InputError, match="not 'max'"):
        graph.aggregate(graph.x, "max")


@check(1, 2, 3)
def rows_come_from_any_rank_and_gather_in_order(case):
    graph = case.load()
    asked = [np.random.default_rng(r).integers(len(case.x), size=(2, 40 * r)) for r in range(3)]
    asked = asked[-graph.ranks :]
    own, whole = graph.x.clone().requires_grad_(), case.x.clone().requires_grad_()
    found = graph.rows(own, torch.from_numpy(asked[graph.rank]))
    graph.mean(found.sin()).backward()
    whole[np.hstack(asked)].sin().mean().backward()
    assert torch.equal(found.cpu(), case.x[asked[graph.rank]])
    assert difference(1000 * own.grad, 1000 * whole.grad[graph.node_ids.cpu()]) < 1e-5
    assert graph.rows(graph.y, [7, 2, 7]).tolist() == case.y[[7, 2, 7]].tolist()
    gathered = graph.gather(graph.x)
    assert torch.equal(gathered, case.x) if graph.rank == 0 else gathered is None
    assert graph.mean(graph.train_mask).item() == pytest.approx(case.train.float().mean())
    with pytest.raises(snimpi.InputError, match="node ids from 0 to"):
        graph.rows(graph.x, [len(case.x) * (graph.rank == 0)])


@check(2)
def penalties_and_accumulated_gradients_count_once(case):
    graph = case.load()
    model, alone = both(gcn, graph)
    for each, loss in [(model, lambda: loss_of(model, graph)), (alone, lambda: case.loss(alone))]:
        (loss() + sum(weight.square().sum() for weight in each.parameters())).backward()
        (loss() * loss()).backward()
    assert_same_gradients(model, alone)
    loss, expected = loss_of(model, graph), case.loss(alone)
    assert f"{loss:.3f}" == f"{expected:.3f}"
    found = torch.autograd.grad(loss, list(model.parameters()))
    for pair in zip(found, torch.autograd.grad(expected, list(alone.parameters())), strict=True):
        assert difference(*pair) < 1e-5
    assert_same_gradients(model, alone)

    twin = copy.deepcopy(model)
    for each in (twin, alone):
        each.zero_grad()
    loss_of(twin, graph).backward()
    case.loss(alone).backward()
    assert_same_gradients(twin, alone)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GCNConv(FEATURES, CLASSES)

    def encode(self, x, edge_index):
        rows = self.conv(x, edge_index)
        return rows / rows.std(0)

    def forward(self, data):
        return self.encode(data.x, data.edge_index)


class Holding(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.graph, self.edges, self.conv = graph, graph.edge_index, pyg.GCNConv(FEATURES, CLASSES)

    def forward(self, x):
        rows = self.conv(self.graph.aggregate(x, "sum"), self.edges)
        return rows - self.graph.mean(rows)


@check(2)
def models_may_be_called_in_other_ways(case):
    graph = case.load()
    model, alone = both(Encoder, graph)
    ids, expected = graph.node_ids.cpu(), alone.encode(case.x, case.edges)
    data = Data(x=graph.x, edge_index=graph.edge_index)
    for found in (model.encode(graph.x, graph.edge_index), model(graph), model(data)):
        assert difference(found, expected[ids]) < 1e-5
    assert (
        difference(model.conv(graph.x, graph.edge_index), alone.conv(case.x, case.edges)[ids])
        < 1e-5
    )

    holding = st.distribute(Holding(graph), graph)
    holding.load_state_dict(alone.state_dict())
    rows = alone.conv(pyg.SimpleConv()(case.x, case.edges), case.edges)
    graph.mean(holding(graph.x).sin()).backward()
    (rows - rows.mean()).sin().mean().backward()
    assert_same_gradients(holding, alone)

    graph.close()
    graph = case.load()
    graph.mean(st.distribute(model, graph)(graph).sin()).backward()
    alone.zero_grad()
    alone.encode(case.x, case.edges).sin().mean().backward()
    assert_same_gradients(model, alone)


@check(2)
def edges_may_change_from_step_to_step(case):
    graph = case.load()
    model, alone = both(gcn, graph)
    ends = graph.node_ids[graph.edge_index]
    for step in range(3):
        own, whole = ((each.sum(0) + step) % 3 > 0 for each in (ends, case.edges))
        graph.mean(model(graph.x, graph.edge_index[:, own]).sin()).backward()
        alone(case.x, case.edges[:, whole]).sin().mean().backward()
        assert_same_gradients(model, alone)
    dropping = Net(
        pyg.GCNConv(WIDTH, WIDTH), lambda f, h, d: f(h, dropout_edge(d["edge_index"])[0])
    )
    assert loss_of(st.distribute(dropping, graph), graph).isfinite()


class Typed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kinds, self.first = torch.nn.Embedding(2, FEATURES), pyg.GCNConv(FEATURES, WIDTH)
        self.second = pyg.RGCNConv(WIDTH, WIDTH, 3)
        self.third = pyg.GINEConv(torch.nn.Linear(WIDTH, CLASSES), edge_dim=2)

    def forward(self, x, node_type, edge_index, edge_weight, edge_type, edge_attr):
        x = self.first(x + self.kinds(node_type), edge_index, edge_weight).tanh()
        return self.third(self.second(x, edge_index, edge_type), edge_index, edge_attr)


@check(2)
def types_attributes_and_parallel_edges_arrive(case):
    torch.manual_seed(0)
    edges = torch.cat([case.edges, case.edges[:, ::3]], dim=1)
    count, nodes = edges.shape[1], len(case.x)
    whole = {
        "x": case.x,
        "node_type": torch.arange(nodes) % 2,
        "edge_index": edges,
        "edge_weight": 0.5 + torch.rand(count),
        "edge_type": torch.where(torch.arange(count) < case.edges.shape[1], edges[0] % 2, 2),
        "edge_attr": torch.randn(count, 2),
    }
    graph = case.load(folder=case.partition("typed", Data(**whole), directed=True))
    assert graph.y is None

    with mock.patch("snimpi.torch.steps.log") as log:
        both(gcn, graph)[0](graph.x, graph.edge_index)
    assert ("`edge_attr`" in str(log.warning.call_args)) == (graph.rank == 0)

    model, alone = both(Typed, graph)
    graph.mean(model(*(getattr(graph, name) for name in whole)).sin()).backward()
    alone(**whole).sin().mean().backward()
    assert_same_gradients(model, alone)
    weights = to_dense_adj(edges, edge_attr=whole["edge_weight"], max_num_nodes=nodes)[0].T
    expected = torch.nn.functional.normalize(weights, p=1) @ case.x
    assert difference(graph.aggregate(graph.x, "mean"), expected[graph.node_ids.cpu()]) < 1e-5


@check(2)
def dropout_keeps_its_rate_and_its_mask(case):
    graph = case.load()
    model = st.distribute(torch.nn.Dropout(0.25), graph)
    ones = torch.ones(graph.num_nodes, 400, device=graph.device, requires_grad=True)
    first, second = model(ones), model(ones)
    first.sum().backward()
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert graph.mean(first).item() == pytest.approx(1, abs=0.02)
    assert graph.mean(first != second).item() == pytest.approx(2 * 0.25 * 0.75, abs=0.02)
    assert torch.equal(ones.grad, first)


@check(2)
def unfit_models_are_refused_by_distribute(case):
    graph = case.load()
    with pytest.raises(snimpi.InputError, match=r"layers.1 \(Function\) cannot be distributed"):
        st.distribute(Ranked(), graph)
    with pytest.raises(snimpi.InputError, match="weight of this Embedding differs in shape"):
        st.distribute(torch.nn.Embedding(5 + graph.rank, 2), graph)
    unchecked = st.distribute(Ranked(), graph, check=False)
    assert len(unchecked(graph.x, graph.edge_index)) == graph.num_nodes


class Ranked(Plain):
    def __init__(self):
        super().__init__(pyg.GCNConv(FEATURES, WIDTH), models.Function(lambda x, _: x.sort(0)[0]))

    def forward(self, x, edge_index):
        return super().forward(x, edge_index)


@check(2)
def every_policy_learns_and_resumes(case):
    def start(policy):
        warmup = 3 if policy in ("sni", "stale") else None
        graph = case.load(policy, halo_scope="all", warmup=warmup)
        torch.manual_seed(0)
        model = st.distribute(mixed(), graph, check=False)
        return model, graph, torch.optim.Adam(model.parameters(), 0.03)

    sent = {}
    for policy in POLICIES:
        run, file = start(policy), io.BytesIO()
        first = train(*run, range(7))
        torch.save([each.state_dict() for each in run], file)
        unbroken = train(*run, range(7, 12))
        sent[policy] = run[1].mean(torch.tensor([run[1].bytes["halo"]], device=run[1].device))
        assert unbroken[-1] < first[0] - 0.02, policy

        model, graph, _ = run = start(policy)
        for each, state in zip(run, torch.load(io.BytesIO(file.getvalue())), strict=True):
            each.load_state_dict(state)
        resumed = train(*run, range(7, 9))
        alone = mixed().eval()  # an evaluation in between is exact, and moves no state
        alone.load_state_dict(model.state_dict())
        assert difference(loss_of(model.eval(), graph), case.loss(alone)) < 1e-5, policy
        assert resumed + train(*run, range(9, 12)) == pytest.approx(unbroken, abs=1e-5), policy
    assert all(sent[name] < sent["exact"] for name in ("corrected", "sni", "sampled", "local"))

    other = start("corrected")
    other[1].load_state_dict(graph.state_dict())  # of another policy
    assert np.isfinite(train(*other, range(2))).all()


@check(2)
def gradients_of_low_rank_arrive_whole_in_fewer_bytes(case):
    def linear():
        return torch.nn.Sequential(torch.nn.Linear(FEATURES, 64), torch.nn.Linear(64, 64))

    sent = {}
    for rank in (2, "off"):
        graph = case.load(gradient_rank=rank)
        model, alone = both(linear, graph)
        loss, before = graph.mean(model(graph.x).sum(1)), graph.bytes["weights"]
        loss.backward()  # each weight's gradient has rank 1
        alone(case.x).sum(1).mean().backward()
        assert_same_gradients(model, alone, 1e-4)
        sent[rank] = graph.bytes["weights"] - before
    assert sent[2] < sent["off"] / 4, sent


class Summing(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j.abs()


@check(2)
def sampled_sums_are_unbiased_and_attention_skips_absent_rows(case):
    graph = case.load("sampled", ratio=0.5)
    ones = torch.ones(graph.num_nodes, 1, device=graph.device, requires_grad=True)
    edges = case.edges.shape[1] / len(case.x)
    changing = models.Function(lambda x, e: graph_sum(x, e.clone()))
    changing.layer = graph_sum = pyg.SimpleConv()
    for layer in (pyg.SimpleConv(), changing, Summing()):
        model, means = st.distribute(layer, graph, check=False), []
        for _ in range(30):
            means.append(graph.mean(model(ones, graph.edge_index)))
            means[-1].backward()
        means = torch.stack(means).detach()
        assert means.std() > 0
        assert means.mean().item() == pytest.approx(edges, rel=0.03)
    attention = st.distribute(pyg.GATConv(1, 1, bias=False), graph)
    assert difference(attention(ones, graph.edge_index), ones * attention.lin.weight) < 1e-5


@check(2)
def plain_sums_run_on_routes_and_the_last_is_marked(case):
    graph = case.load("corrected")
    layers = (
        pyg.SAGEConv(FEATURES, WIDTH),
        pyg.GINConv(torch.nn.Tanh()),
        pyg.GCNConv(WIDTH, CLASSES),
    )
    loss_of(st.distribute(Plain(*layers), graph), graph).backward()
    roles = [each.role for each in graph._steps.streams.opened if not each.role.backward]
    assert [(role.linear, role.last) for role in roles] == [(True, False), (True, True)]


@check(1, 2)
def a_gcn_sums_constant_features_once_unless_its_product_is_watched(case):
    graph, seen = case.load(), []
    model, alone = both(gcn, graph)

    def sites_after_a_step():
        loss_of(model, graph).backward()
        case.loss(alone).backward()
        assert_same_gradients(model, alone)
        return len(graph._steps.sites)

    assert sites_after_a_step() == 1
    first, theirs = (next(x for x in m.modules() if type(x) is pyg.GCNConv) for m in (model, alone))
    first.lin.register_forward_hook(lambda _, __, rows: seen.append(rows.detach()))
    assert sites_after_a_step() == 2
    assert difference(seen[-1], theirs.lin(case.x)[graph.node_ids.cpu()]) < 1e-5


@check(1)
def pooled_relus_and_sums_keep_torchs_values_and_slopes(case):
    def act(x, _):
        return (torch.relu(x) + x[0].detach().nan_to_num()).relu() * x + functional.relu(x + x)

    graph, found = case.load(), []
    rows = torch.randn(graph.num_nodes, WIDTH, device=graph.device)
    rows[1, :3] = torch.tensor([0, torch.nan, -torch.inf])
    for model in (st.distribute(models.Function(act), graph), models.Function(act)):
        out = model(x := rows.clone().requires_grad_(), graph.edge_index)
        (slopes,) = torch.autograd.grad(out.sum(), x, create_graph=True)
        found.append([out, slopes, *torch.autograd.grad(slopes.square().sum() + out.sum(), x)])
    torch.testing.assert_close(found[0], found[1], equal_nan=True)


@check(2)
def threads_stay_as_they_were(case):
    def blas():
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    with threadpool_limits(2, "blas"):
        before = blas()
        case.load(threads=2)
        assert (blas(), torch.get_num_threads()) == (before, 2)
    torch.set_num_threads(1)


@check(2)
def a_penalty_on_the_gradient_is_differentiated_again(case):
    def squared_slopes(model, x, edges):
        x = x.clone().requires_grad_()
        out = model(x, edge_index=edges)
        return torch.autograd.grad(out.square().sum(), x, create_graph=True)[0].square()

    graph = case.load()
    model, alone = both(
        lambda: Plain(pyg.SAGEConv(FEATURES, WIDTH), pyg.GCNConv(WIDTH, CLASSES)), graph
    )
    graph.mean(squared_slopes(model, graph.x, graph.edge_index)).backward()
    squared_slopes(alone, case.x, case.edges).mean().backward()
    assert_same_gradients(model, alone)


@check(2)
def autocast_still_narrows_a_linear_layer(case):
    graph = case.load()
    model = st.distribute(pyg.SAGEConv(FEATURES, CLASSES), graph)
    with torch.autocast(graph.device.type, torch.bfloat16):
        assert model(graph.x, graph.edge_index).dtype == torch.bfloat16
