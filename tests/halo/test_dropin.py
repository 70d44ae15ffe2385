"""HaloExchange serves trainers that are not snimpi's."""

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

IDS = np.random.default_rng(0).choice(10**12, 90, replace=False)
EDGES = random_graph(90)["edge_index"]
OWNER = np.arange(90) % 2 * 2  # rank 1 owns nothing
ROWS = np.random.default_rng(1).standard_normal((90, 5)).astype(np.float32)


def exchange_rows():
    from mpi4py import MPI

    own = MPI.COMM_WORLD.rank == OWNER
    edges = IDS[EDGES[:, own[EDGES[1]]]]
    with snimpi.HaloExchange(IDS[own], edges, halo="stale", warmup=1) as exchange:
        layer, found = exchange.add_layer(5), {"own": own, "edges": edges}
        for epoch in range(2):
            exchange.start(layer, ROWS[own] + epoch, epoch)
            found[epoch] = exchange.finish()
        exchange.start(layer, found[0], 1, backward=True)
        found |= {"returned": exchange.finish(), "fetched": exchange.fetch(ROWS[own] + 1)}
        second = exchange.add_layer(5)
        exchange.start(second, ROWS[own] + 2, 2)
        exchange.start(layer, found[0], 2, backward=True)
        with pytest.raises(snimpi.InputError, match="`finish` that one first"):
            exchange.start(second, ROWS[own], 2)
        found["together"] = exchange.finish(layer, backward=True), exchange.finish()
        with pytest.raises(snimpi.InputError, match="float32 rows of shape"):
            exchange.start(layer, ROWS[own].astype(np.float64), 2)
        found |= {"halo_ids": exchange.halo_ids, "numbered": exchange.edge_index}
    for own_ids, cause in [(IDS, "twice"), (IDS[own], "no rank owns")]:
        with pytest.raises(snimpi.InputError, match=cause):
            snimpi.HaloExchange(own_ids, np.stack([edges[0] + 1, edges[1]]))
    return found


def test_rows_arrive_under_the_callers_ids_and_gradients_return():
    place = {node: i for i, node in enumerate(IDS)}
    cut = EDGES[:, OWNER[EDGES[0]] != OWNER[EDGES[1]]]
    for found in on_ranks(3, exchange_rows):
        own, halo = found["own"], [place[node] for node in found["halo_ids"]]
        assert sorted(halo) == sorted(set(cut[0, own[cut[1]]]))
        np.testing.assert_array_equal(
            np.append(IDS[own], found["halo_ids"])[found["numbered"]], found["edges"]
        )
        np.testing.assert_array_equal(found[0], ROWS[halo])
        np.testing.assert_array_equal(found[1], ROWS[halo])  # held
        np.testing.assert_array_equal(found["fetched"], ROWS[halo] + 1)
        np.testing.assert_array_equal(found["together"][0], found["returned"])
        np.testing.assert_array_equal(found["together"][1], ROWS[halo] + 2)
        needed = np.isin(np.arange(90), cut[0])
        np.testing.assert_array_equal(found["returned"], (ROWS * needed[:, None])[own])
