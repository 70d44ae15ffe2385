"""`NeighborLoader` against the whole graph in one process."""

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.utils import degree, k_hop_subgraph

import snimpi
import snimpi.torch as st
from tests.pytorch.checking import assert_same_gradients, both, check
from tests.pytorch.graphs import difference, with_edge_values
from tests.pytorch.models import CLASSES, FEATURES, WIDTH


def pairs(edges):
    return sorted(map(tuple, edges.T.tolist()))


def seeds_of(batch, case):
    """Return all ranks' seeds."""
    return torch.cat(case.comm.allgather(batch.n_id[: batch.batch_size].cpu()))


@check(1, 2, 3)
def batches_hold_what_pygs_do(case):
    whole = Data(
        case.x, y=case.y, train_mask=case.train, **with_edge_values(case.edges, case.edges)
    )
    graph = case.load(folder=case.partition("valued", whole, dealt=True, directed=True))
    degrees, known = degree(case.edges[1], 90), set(pairs(case.edges))
    loader = st.NeighborLoader(graph, [3, 2], graph.train_mask, batch_size=8, shuffle=True)
    assert (len(loader), len(loader.dataset)) == (-(-case.train.sum() // 8), case.train.sum())
    orders = []
    for _ in range(2):
        orders.append([])
        for batch in (each.cpu() for each in loader):
            ids, ends = batch.n_id, batch.n_id[batch.edge_index]
            assert batch.validate()
            assert len(ids.unique()) == len(ids) == sum(batch.num_sampled_nodes)
            assert torch.equal(batch.input_id, ids[: batch.batch_size])
            for name in ("x", "y", "train_mask"):
                assert torch.equal(batch[name], whole[name][ids])
            for name, values in with_edge_values(batch.edge_index, ends).items():
                assert torch.allclose(batch[name], values)
            assert len(known & set(pairs(ends))) == batch.num_edges
            hops = torch.arange(len(ids)).split(batch.num_sampled_nodes)
            targets = batch.edge_index[1].split(batch.num_sampled_edges)
            for fanout, nodes, found in zip([3, 2], hops, targets, strict=False):
                counts = degrees[ids[nodes]].clamp(max=fanout).long()
                assert torch.equal(found, nodes.repeat_interleave(counts))
            orders[-1].append(seeds_of(batch, case).sort()[0])
    for order in orders:
        assert {len(each) for each in order[:-1]} == {8}
        assert torch.equal(torch.cat(order).sort()[0], case.train.nonzero()[:, 0])
    assert not torch.equal(*map(torch.cat, orders))


@check(1, 2, 3)
def all_neighbours_give_one_processs_steps(case):
    graph = case.load()
    loader = st.NeighborLoader(graph, [-1, -1], graph.train_mask, batch_size=14, num_workers=2)
    for kind in (pyg.GraphSAGE, pyg.GAT):
        model, alone = both(lambda kind=kind: kind(FEATURES, WIDTH, 2, CLASSES), graph)
        optimisers = [torch.optim.SGD(each.parameters(), 0.5) for each in (model, alone)]
        sizes = []
        for batch, seeds in zip(loader, case.train.nonzero()[:, 0].split(14), strict=True):
            batch = batch.to(graph.device)
            out = model(batch.x, batch.edge_index)
            loss = cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])
            expected = cross_entropy(alone(case.x, case.edges)[seeds], case.y[seeds])
            for each, optimiser in zip((loss, expected), optimisers, strict=True):
                optimiser.zero_grad()
                each.backward()
                optimiser.step()
            assert difference(loss, expected) < 1e-5
            assert_same_gradients(model, alone)
            nodes = k_hop_subgraph(batch.input_id.cpu(), 2, case.edges, num_nodes=90)[0]
            assert torch.equal(batch.n_id.cpu().sort()[0], nodes)
            sizes.append(batch.batch_size)
        assert (0 in sizes) == (graph.ranks > 1)
        expected = alone(case.x, case.edges)[graph.node_ids.cpu()]
        assert difference(model(graph.x, graph.edge_index), expected) < 1e-5


@check(2)
def a_model_with_norms_and_dropout_learns_from_batches(case):
    graph = case.load("corrected")
    torch.manual_seed(0)
    model = pyg.GCN(FEATURES, WIDTH, 2, CLASSES, dropout=0.1, norm="batch_norm")
    optimiser = torch.optim.Adam(st.distribute(model, graph).parameters(), 0.05)
    loader = st.NeighborLoader(graph, [4, 4], graph.train_mask, batch_size=16, shuffle=True)
    for _ in range(6):
        for batch in loader:
            optimiser.zero_grad()
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            cross_entropy(out, batch.y[: batch.batch_size]).backward()
            optimiser.step()
    right = model.eval()(graph.x, graph.edge_index).argmax(1) == graph.y
    assert graph.mean(right[graph.train_mask]) > 0.6
    assert torch.equal(*case.comm.allgather(model.norms[0].module.running_var.cpu()))


@check(2)
def draws_are_uniform_and_alike_on_any_partition(case):
    def drawn(graph, epoch):
        loader = st.NeighborLoader(graph, [2], batch_size=50, shuffle=True)
        loader.epoch = epoch
        own = [each.n_id[each.edge_index].cpu() for each in loader]
        return [pairs(torch.hstack(case.comm.allgather(each))) for each in own]

    dealt = case.partition("by turns", Data(case.x, case.edges), dealt=True)
    graph = case.load()
    assert drawn(graph, 3) == drawn(case.load(folder=dealt), 3) != drawn(graph, 4)
    assert drawn(graph, 3) != drawn(case.load(seed=1), 3)

    loader, counts = st.NeighborLoader(graph, [2], batch_size=90), torch.zeros(90, 90)
    for _ in range(40):
        (batch,) = loader
        counts[tuple(batch.n_id[batch.edge_index].cpu())] += 1
    sources, targets = case.edges[:, torch.isin(case.edges[1], graph.node_ids.cpu())]
    expected = 40 * (2 / degree(case.edges[1], 90)[targets]).clamp(max=1)
    errors = (counts[sources, targets] - expected) / (expected * (1 - expected / 40) + 1e-9).sqrt()
    assert 0.8 < errors.square().mean() < 1.2


@check(2)
def the_cache_holds_the_likeliest_nodes_and_follows_the_graph(case):
    nodes = torch.arange(90)
    hubs = torch.tensor([40, 41, 42, 85, 86, 87])  # every node's neighbours, beside a ring
    ring = torch.stack([(nodes + 45) % 90, nodes])
    edges = torch.hstack([torch.cartesian_prod(hubs, nodes).T, ring])
    graph = case.load(folder=case.partition("hubs", Data(case.x, edges), directed=True))
    rates, sent = [], []
    for cache in (0, 3 / 45, 1):
        loader = st.NeighborLoader(graph, [-1], batch_size=2, shuffle=True, cache=cache)
        before, remote = graph.bytes["halo"], []
        for batch in loader:
            remote += batch.n_id[~torch.isin(batch.n_id, graph.node_ids)].tolist()
        rates.append((loader.hit_rate, np.isin(remote, hubs).mean()))
        sent.append(graph.bytes["halo"] - before)
    assert [found for found, _ in rates] == [0, pytest.approx(rates[1][1]), 1]
    assert sent[0] > sent[1] > sent[2]
    graph.x.mul_(2)
    batch = next(iter(loader)).cpu()
    assert torch.equal(batch.x, 2 * case.x[batch.n_id])


@check(2)
def seeds_may_be_ids_and_bad_settings_are_named(case):
    graph, listed = case.load(), torch.tensor([80, 3, 3, 50, 7])
    for batch, seeds in zip(
        st.NeighborLoader(graph, [1], listed, batch_size=3), listed.split(3), strict=True
    ):
        assert sorted(seeds_of(batch, case)) == sorted(seeds)
        assert torch.equal(listed[batch.input_id.cpu()], batch.n_id[: batch.batch_size].cpu())
    own = graph.node_ids[[4, 1, 4]]
    (batch,) = st.NeighborLoader(graph, [1], own, batch_size=6)
    assert torch.equal(own[batch.input_id], batch.n_id[:3])
    assert len(st.NeighborLoader(graph, [1], batch_size=50, drop_last=True)) == 1

    for settings, told in [
        ({"num_neighbors": [5, 0]}, "`num_neighbors` is"),
        ({"num_neighbors": 5}, "one number for each hop"),
        ({"batch_size": 0}, "`batch_size` is 0"),
        ({"batch_size": 4 + graph.rank}, "the same"),
        ({"cache": -1}, "`cache` is -1"),
        ({"disjoint": True}, "no `disjoint`"),
        ({"input_nodes": case.train}, "mask of this rank's 45 nodes"),
        ({"input_nodes": [90]}, "has node 90"),
        ({"input_nodes": [graph.rank]}, "does not own it"),
        ({"input_nodes": graph.y < -1}, "holds no node"),
    ]:
        with pytest.raises(snimpi.InputError, match=told):
            st.NeighborLoader(graph, **{"num_neighbors": [2]} | settings)
