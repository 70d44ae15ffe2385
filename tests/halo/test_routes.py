"""Every kind of route computes the product that the dense matrix gives."""

from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csr_array

from snimpi.halo.cover import covering_sources
from snimpi.halo.route import Route, gathering
from snimpi.halo.segments import Segments
from tests.halo.rig import NODES, OFFSETS, WIDTH, error, matrix, noise, observe, rig

EDGES, ROWS, WANTED = matrix(), noise(1), np.arange(NODES) % 7 == 0
TWO_NODES = [0, 0, 1]


def products():
    results = {}
    for preaggregate in (False, True):
        with rig(halo="exact", preaggregate=preaggregate) as r:
            forward, backward = r.streams.pair(r.operator, WIDTH, 1)
            scoring = r.streams.exact(r.operator.forward, WIDTH, WANTED[r.own], summed=True)
            results[preaggregate] = {
                "products": [r.product(each, ROWS, 0) for each in (forward, backward, scoring)],
                "rows": forward.route.outgoing.counts + backward.route.outgoing.counts,
                "bytes": (r.sent, r.streams.bytes_if_exact),
                "scoring": r.team.ledger.by_kind["evaluation"],
            }
    return results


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
            results[scope] = r.run([ROWS])[0][0], r.team.ledger.halo_by_peer.tolist()
    return results


def joined_halo():
    with rig(halo="sampled", ratio=0.5, node_of=TWO_NODES) as r:
        stream, seen = r.streams.nonlinear_pair(r.operator.forward, WIDTH, 1)[0], []
        stream.observer = lambda rows, halo, epoch: seen.append(halo.rows.copy())
        stream.start(ROWS[r.own], 0)
        halo = stream.finish()
        ids = stream.route.spread(np.arange(NODES)[r.own], r.team)
        return ids, halo.rows.copy(), halo.present, seen[0]


def to_itself():
    with rig(halo="quantized") as r:
        everyone = Segments((2, 2, 2))
        picks = gathering(np.arange(6, dtype=np.int32), 6)
        route = Route(picks, everyone, everyone, csr_array((6, 6), dtype=np.float32), picks)
        out, own = np.empty((6, WIDTH), np.float32), slice(2 * r.team.rank, 2 * r.team.rank + 2)
        r.streams.open(route, WIDTH, 1).aggregate(ROWS[:6], out, 0)
        return out[own], ROWS[own], r.sent, r.streams.bytes_if_exact


@pytest.fixture(scope="module")
def seen():
    return observe(products, returned_gradients, scopes, joined_halo, to_itself)


@pytest.mark.parametrize("preaggregate", [False, True])
def test_routes_give_the_product_its_transpose_and_the_wanted_rows(seen, preaggregate):
    expected = EDGES @ ROWS, EDGES.T @ ROWS, WANTED[:, None] * EDGES @ ROWS
    np.testing.assert_allclose(seen["products"][0][preaggregate]["products"], expected, atol=1e-4)


def test_gradients_returned_over_the_transposed_route_give_the_transpose(seen):
    np.testing.assert_allclose(seen["returned_gradients"][0], [EDGES.T @ ROWS] * 2, atol=1e-4)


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
    ids, rows, present, observed = seen["joined_halo"][0]
    near, present = ids < OFFSETS[2], present.astype(bool)
    assert present[near].all()
    assert present[~near].sum() == -(-(~near).sum() // 2)
    assert (rows[present] == ROWS[ids][present]).all()  # and so they are not rescaled
    assert (observed[present] == rows[present]).all()


def test_rows_to_oneself_are_exact_and_free(seen):
    for received, own, sent, if_exact in seen["to_itself"]:
        assert (received == own).all()
        assert (sent, if_exact) == (4 * (4 + 2), 4 * WIDTH * 4)
