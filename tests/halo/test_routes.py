"""Every kind of route computes the product that the dense matrix gives."""

from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csr_array

from snimpi.backends.factored import Factored
from snimpi.halo.channel import Role
from snimpi.halo.operations import GatherHalo
from snimpi.halo.operator import expanding
from snimpi.halo.placement.cover import _split, covering_sources
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from tests.halo.rig import NODES, OFFSETS, WIDTH, error, matrix, noise, observe, rig

EDGES, ROWS, WANTED = matrix(), noise(1), np.arange(NODES) % 7 == 0
TWO_NODES = [0, 0, 1]


def products():
    results = {}
    for preaggregate in (False, True):
        with rig(halo="exact", preaggregate=preaggregate) as r:
            whole, scoring = r.aggregate(), r.aggregate(wanted=WANTED[r.own], exact=True)
            multiplies = whole.forward, whole.backward, scoring.forward
            results[preaggregate] = {
                "products": [r.product(each, ROWS, 0) for each in multiplies],
                "rows": [stream.route.outgoing.counts for stream in r.streams.opened],
                "bytes": (r.sent, r.streams.plain_bytes()["halo_if_exact"]),
                "scoring": r.comm.counter.by_kind["evaluation"],
            }
    return results


def edges_anywhere():
    """Each edge is multiplied on a rank drawn at random, which may own neither of its ends."""
    with rig(halo="exact") as r:
        places = np.random.default_rng(4).integers(len(OFFSETS) - 1, size=EDGES.shape)
        held = EDGES * (places == r.comm.rank)
        targets = np.flatnonzero(held.any(1))
        expand = expanding(csr_array(held[targets]), OFFSETS, r.comm)
        fold = expanding(gathering(targets, NODES), OFFSETS, r.comm).transpose()
        first, second = (r.streams.open(route, WIDTH, Role(1)) for route in (expand, fold))
        return r.product(lambda rows, _: second.aggregate(first.aggregate(rows, 0), 0), ROWS, 0)


def returned_gradients():
    results = []
    for preaggregate in (False, True):
        with rig(halo="sampled", ratio=1, preaggregate=preaggregate) as r:
            results.append(r.run([ROWS], backward=True)[0][0])
    return results


def scopes():
    results = {}
    for scope in ("auto", "inter-node", "all"):
        with rig(halo="local", halo_scope=scope, node_of=TWO_NODES) as r:
            results[scope] = r.run([ROWS])[0][0], r.comm.counter.halo_by_peer.tolist()
    return results


def merged_halo():
    with rig(halo="sampled", ratio=0.5, node_of=TWO_NODES) as r:
        gather, seen = GatherHalo(r.streams, r.operator, WIDTH, 1), []
        r.streams.opened[0].observer = lambda rows, halo, epoch: seen.append(halo.rows.copy())
        halo = gather.forward(ROWS[r.own], 0)()
        ids = gather.route.spread(np.arange(NODES)[r.own], r.comm)
        return ids, halo.rows.copy(), halo.present, seen[0]


def to_itself():
    with rig(halo="quantized") as r:
        everyone = Segments((2, 2, 2))
        picks = gathering(np.arange(6, dtype=np.int32), 6)
        route = Route(picks, everyone, everyone, Factored(csr_array((6, 6))), picks)
        own = slice(2 * r.comm.rank, 2 * r.comm.rank + 2)
        out = r.streams.open(route, WIDTH, Role(1)).aggregate(ROWS[:6], 0)
        return out[own], ROWS[own], r.sent, r.streams.plain_bytes()["halo_if_exact"]


def few_wanted():
    results = {}
    for halo in ("exact", "pipelined"):
        with rig(halo=halo) as r:
            aggregate = r.aggregate(wanted=WANTED[r.own])
            for epoch in range(2):
                products = [
                    r.product(each, ROWS, epoch) for each in (aggregate.forward, aggregate.backward)
                ]
            received = [stream.route.incoming.rows for stream in r.streams.opened]
            results[halo] = products, received, r.sent, r.streams.plain_bytes()
    return results


def several_at_once():
    """Three exchanges of one shape, ended in another order than they were begun."""
    results = {}
    for halo, settings in [("exact", {}), ("quantized", {"bits": 16}), ("sampled", {"ratio": 1})]:
        with rig(halo=halo, node_of=TWO_NODES, **settings) as r:
            gathers = [GatherHalo(r.streams, r.operator, WIDTH, layer) for layer in range(3)]
            ends = [each.forward(ROWS[r.own] + n, 0) for n, each in enumerate(gathers)]
            halos = [ends[n]().rows - n for n in (2, 0, 1)]
            results[halo] = halos, ROWS[gathers[0].route.spread(np.arange(NODES)[r.own], r.comm)]
    return results


def uploads_across_nodes():
    counts = []
    for layers in (1, 4):
        with rig(halo="quantized", node_of=TWO_NODES) as r:
            for aggregate in (kept := [r.aggregate(layer=layer) for layer in range(layers)]):
                r.product(aggregate.forward, ROWS, 0), r.product(aggregate.backward, ROWS, 0)
            counts.append((len(r.streams.backend._resident), len(kept)))
    return counts


def slopes_along_the_scale():
    """Of a linear loss, as all rows grow alike: by the own rows' gradient, and by the used halo."""
    results = []
    for node_of in (None, TWO_NODES):
        with rig(halo="corrected", halo_backward="exact", node_of=node_of) as r:
            gather = GatherHalo(r.streams, r.operator, WIDTH, 1, last=True)
            used = gather.forward(rows := ROWS[r.own], 0)().rows
            gradient = used - ROWS[gather.route.spread(np.arange(NODES)[r.own], r.comm)]
            gather.backward(gradient, 0)(out := np.zeros_like(rows))
            results.append((np.vdot(out, rows), np.vdot(gradient, used)))
    return results


@pytest.fixture(scope="module")
def seen():
    return observe(
        edges_anywhere,
        slopes_along_the_scale,
        few_wanted,
        several_at_once,
        uploads_across_nodes,
        products,
        returned_gradients,
        scopes,
        merged_halo,
        to_itself,
    )


@pytest.mark.parametrize("preaggregate", [False, True])
def test_routes_give_the_product_its_transpose_and_the_wanted_rows(seen, preaggregate):
    expected = EDGES @ ROWS, EDGES.T @ ROWS, WANTED[:, None] * EDGES @ ROWS
    np.testing.assert_allclose(seen["products"][0][preaggregate]["products"], expected, atol=1e-4)


def test_gradients_returned_over_the_transposed_route_give_the_transpose(seen):
    np.testing.assert_allclose(seen["returned_gradients"][0], [EDGES.T @ ROWS] * 2, atol=1e-4)


def test_the_gradient_sees_that_the_noise_of_coded_logits_grows_with_them(seen):
    """The loss follows the noise itself, so a gradient that left it out would be far off."""
    found, expected = np.sum(seen["slopes_along_the_scale"], 0).T
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_preaggregation_sends_no_peer_more_and_keeps_the_plain_figure(seen):
    for plain, summed in (of_rank.values() for of_rank in seen["products"]):
        assert np.less_equal(summed["rows"], plain["rows"]).all()
        assert summed["bytes"][0] < plain["bytes"][0] == plain["bytes"][1] == summed["bytes"][1]


def test_evaluation_sends_no_more_than_a_sum_per_wanted_row(seen):
    for rank, of_rank in enumerate(seen["products"]):
        elsewhere = WANTED.sum() - WANTED[OFFSETS[rank] : OFFSETS[rank + 1]].sum()
        assert 0 < of_rank[False]["scoring"] <= elsewhere * WIDTH * 4


@pytest.mark.parametrize("seed", range(30))
def test_the_cover_is_as_small_as_any_found_by_trying_all(seed):
    edges = np.random.default_rng(seed).random((6, 7)) < 0.1 + seed / 100

    def size(sources):
        return len(sources) + np.delete(edges, sources, axis=0).any(axis=0).sum()

    least = min(size(list(some)) for n in range(7) for some in combinations(range(6), n))
    assert size(np.flatnonzero(covering_sources(csr_array(np.float32(edges))))) == least


@pytest.mark.parametrize("scope", ["auto", "inter-node", "all"])
def test_peers_on_one_node_exchange_exactly_unless_the_scope_is_all(seen, scope):
    group = np.repeat([0, 1, 2] if scope == "all" else TWO_NODES, np.diff(OFFSETS))
    product, sent = seen["scopes"][0][scope]
    assert error(product, (EDGES * (group[:, None] == group)) @ ROWS) < 1e-6
    assert (sent[1] > 0, sent[2]) == (scope != "all", 0)


def test_a_split_stream_hands_over_one_halo_with_its_absent_rows_flagged(seen):
    ids, rows, present, observed = seen["merged_halo"][0]
    near, present = ids < OFFSETS[2], present.astype(bool)
    assert present[near].all()
    assert present[~near].sum() == -(-(~near).sum() // 2)
    assert (rows[present] == ROWS[ids][present]).all()  # and so they are not rescaled
    assert not rows[~present].any()
    assert (observed[present] == rows[present]).all()


def test_only_the_rows_that_wanted_rows_use_travel_in_both_directions(seen):
    used = WANTED[:, None] * EDGES
    for rank, of_rank in enumerate(seen["few_wanted"]):
        own = np.repeat(np.arange(3), np.diff(OFFSETS)) == rank
        needed = [matrix[own][:, ~own].any(0).sum() for matrix in (used, used.T)]
        assert of_rank["exact"][1] == needed
        assert of_rank["pipelined"][1][0] == needed[0]
        for products, *_ in of_rank.values():
            np.testing.assert_allclose(products, [used @ ROWS, used.T @ ROWS], atol=1e-4)
        *_, sent, plain = of_rank["exact"]
        assert sent == plain["halo_under_exact"] < plain["halo_if_exact"] / 2


def test_several_exchanges_may_be_open_at_once(seen):
    for halos, expected in (
        each for of_rank in seen["several_at_once"] for each in of_rank.values()
    ):
        np.testing.assert_allclose(halos, [expected] * 3, atol=1e-3)


def test_layers_share_their_matrices_on_the_device_across_nodes_too(seen):
    for (of_one_layer, _), (of_four, _) in seen["uploads_across_nodes"]:
        assert of_four == of_one_layer > 0


def test_a_sum_knows_its_terms_and_costs_nothing_per_own_row():
    """10,000 peers' worth of this would take minutes if each looked at all own rows."""
    entries = np.float32([1, 2, 3, 4]), np.int32([7, 7, 7, 10**9]), np.arange(5)
    spread, _, sums = _split(csr_array(entries, shape=(4, 2 * 10**9)))
    assert spread.indices.tolist() == [10**9, 7]
    assert (sums.terms.tolist(), sums.weights.tolist()) == ([1, 3], [1, 6])


def test_rows_to_oneself_are_exact_and_free(seen):
    for received, own, sent, if_exact in seen["to_itself"]:
        assert (received == own).all()
        assert (sent, if_exact) == (4 * (4 + 2), 4 * WIDTH * 4)


def test_expanding_and_folding_multiplies_edges_that_lie_on_any_rank(seen):
    assert error(seen["edges_anywhere"][0], EDGES @ ROWS) < 1e-6
