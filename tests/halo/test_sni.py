"""`stale` and `sni`: their schedules, forecasts and drift summaries."""

from unittest.mock import patch

import numpy as np
import pytest

from snimpi.halo.operations import Aggregate
from snimpi.halo.policies.sni.sample import most_important
from snimpi.halo.policy import Epoch
from tests.halo.rig import OFFSETS, WIDTH, cut, error, matrix, noise, observe, rig

EDGES = matrix()
LOCAL, REMOTE = cut(EDGES)
NOISE = [noise(epoch) for epoch in range(12)]
EVERY_THIRD = {"warmup": 3, "interval": 3}
LAST_EXCHANGE = [0, 1, 2, 2, 2, 5, 5, 5, 8, 8, 8, 11]
TURN = np.float32(np.eye(WIDTH) + 0.1 * noise(20)[:WIDTH, :2] @ noise(21)[:2])  # in two directions
PATHS = {
    "shifting": [NOISE[0] + epoch * NOISE[1][0] for epoch in range(12)],
    "turning": [NOISE[0] @ np.linalg.matrix_power(TURN, epoch) for epoch in range(12)],
    "straight": [NOISE[0] + 0.1 * epoch * NOISE[1] for epoch in range(12)],
}


def run(blocks, **options):
    with rig(**{"halo": "sni"} | options) as r:
        return r.run(blocks)


def schedules():
    return {
        "stale": run(NOISE, halo="stale", **EVERY_THIRD),
        "sni": run(NOISE, halo="sni", forecaster="hold", drift="none", **EVERY_THIRD),
        "every epoch": run(NOISE, halo="sni", warmup=0, interval=1),
        "exact": run(NOISE, halo="exact"),
    }


def drifts():
    return {
        (path, drift, forecaster, summed): run(
            PATHS[path], drift=drift, forecaster=forecaster, preaggregate=summed, **EVERY_THIRD
        )[0]
        for path in ("shifting", "turning")
        for drift in ("none", "mean", "linear")
        for forecaster in ("hold", "trend")
        for summed in (False, True)
    }


def forecast_rows():
    with rig(halo="sni", forecaster="trend-reuse", drift="none", warmup=4, ratio=0.25) as r:
        aggregate, halos = r.aggregate(), []
        stream = r.streams.opened[0]
        stream.observer = lambda rows, halo, epoch: halos.append((halo.rows.copy(), halo.exact))
        for epoch in range(5):
            r.product(aggregate.forward, PATHS["straight"][epoch], epoch)
        ids = stream.route.spread(np.arange(len(EDGES))[r.own], r.comm)
        return ids, halos


def logits():
    with rig(halo="sni", **EVERY_THIRD) as r:
        forward = Aggregate(r.streams, r.operator, WIDTH, 1, last=True).forward
        return [r.product(forward, rows, epoch) for epoch, rows in enumerate(NOISE)]


def importance_of_sums():
    with rig(halo="sni", preaggregate=True) as r:
        r.aggregate()
        return r.streams.opened[0].policy.channel.halo_edges.sum()


def events():
    from snimpi.backends.cpu import CpuBackend
    from snimpi.predictor.pipeline import PipelinedHistory

    def logged(kind, name, label):
        real = getattr(kind, name)

        def call(self, *arguments, **keywords):
            log.append(label(*arguments))
            return real(self, *arguments, **keywords)

        return patch.object(kind, name, call)

    log = []
    with (
        rig(halo="sni", warmup=2, interval=2, drift="none") as r,
        logged(PipelinedHistory, "request", lambda epoch: f"request {epoch}"),
        logged(PipelinedHistory, "collect", lambda: "collect"),
        logged(CpuBackend, "spmm", lambda m, *_: "local" if m is local else "halo"),
    ):
        local = r.streams.backend.resident(r.operator.forward.local)
        r.run(NOISE[:3])
    return log


def auto_intervals():
    """Only rank 0's rows move, under noise that is larger than the tolerance."""
    moving = np.float32(np.arange(len(EDGES)) < OFFSETS[1])[:, None]
    blocks = [5 + NOISE[epoch] + moving * epoch for epoch in range(12)]
    options = {"interval": "auto", "warmup": 1, "max_age": 5, "tolerance": 0.15}
    return {halo: (blocks, *run(blocks, halo=halo, **options)) for halo in ("stale", "sni")}


def auto_ratios():
    chosen = {}
    for seconds in (1e-9, 1e3):
        with rig(halo="sni", ratio="auto", warmup=7) as r:
            aggregate = r.aggregate()
            for epoch in range(9):
                r.product(aggregate.forward, NOISE[epoch], epoch)
                r.streams.end_epoch(Epoch(epoch, None, seconds if r.comm.rank == 1 else 1e3, 0))
            chosen[seconds] = r.streams.findings()["chosen_ratio"]
    return chosen


@pytest.fixture(scope="module")
def seen():
    return observe(
        logits,
        importance_of_sums,
        schedules,
        drifts,
        forecast_rows,
        events,
        auto_intervals,
        auto_ratios,
    )


@pytest.mark.parametrize("halo", ["stale", "sni"])
def test_the_last_exchange_stands_in_and_nothing_travels_between(seen, halo):
    products, sent = seen["schedules"][0][halo]
    expected = [LOCAL @ NOISE[now] + REMOTE @ NOISE[then] for now, then in enumerate(LAST_EXCHANGE)]
    assert error(products, np.array(expected)) < 1e-6
    assert np.flatnonzero(sent).tolist() == sorted(set(LAST_EXCHANGE))


def test_sni_at_interval_one_equals_exact(seen):
    results = seen["schedules"][0]
    for found, expected in zip(results["every epoch"], results["exact"], strict=True):
        assert (found == expected).all()


@pytest.mark.parametrize("forecaster", ["hold", "trend"])
@pytest.mark.parametrize(("path", "drift"), [("shifting", "mean"), ("turning", "linear")])
@pytest.mark.parametrize("summed", [False, True])
def test_a_summary_follows_its_move_and_counts_it_once(seen, path, drift, forecaster, summed):
    results, truth = seen["drifts"][0], EDGES @ np.array(PATHS[path])
    weaker = {"mean": "none", "linear": "mean"}[drift]
    left, before = (
        error(results[path, each, forecaster, summed], truth) for each in (drift, weaker)
    )
    assert left < (1e-3 if drift == "mean" else 0.1 * before)
    assert before > 0.05


def test_the_logits_get_fresh_rows_in_every_epoch(seen):
    assert 1e-5 < error(np.array(seen["logits"][0]), EDGES @ np.array(NOISE)) < 0.01


def test_only_the_rows_with_most_edges_are_forecast(seen):
    ids, halos = seen["forecast_rows"][0]
    (held, was_exact), (rows, is_exact) = halos[-2:]
    edges, moved = (EDGES[: OFFSETS[1], ids] != 0).sum(0), (rows != held).any(axis=1)
    assert (was_exact, is_exact) == (True, False)
    assert moved.sum() == round(0.25 * len(ids))
    assert edges[moved].min() >= edges[~moved].max()
    truth = PATHS["straight"][4][ids][moved]
    assert error(rows[moved], truth) < 0.3 * error(held[moved], truth)
    assert not most_important(edges[:0], 0.5).size


def test_a_sum_ranks_as_the_edges_that_it_stands_for(seen):
    assert sum(seen["importance_of_sums"]) == np.count_nonzero(REMOTE)


def test_the_local_product_runs_between_a_request_and_its_collect(seen):
    assert seen["events"][0][-6:] == ["local", "request 2", "halo", "local", "collect", "halo"]


@pytest.mark.parametrize("halo", ["stale", "sni"])
def test_interval_auto_resends_moving_rows_early_and_noisy_ones_at_the_cap(seen, halo):
    sent = [of_rank[halo][2] for of_rank in seen["auto_intervals"]]
    moving, *resting = (np.flatnonzero(each > each[0] / 2).tolist() for each in sent)
    assert resting == [[0, 5, 10]] * 2
    assert np.diff(moving).max() < 5


def test_interval_auto_gives_each_owner_its_own_age(seen):
    blocks, products, _ = seen["auto_intervals"][0]["stale"]
    held = blocks[0].copy()
    for epoch, rows in enumerate(blocks[:3]):  # until here, an owner treats its peers alike
        for rank, of_rank in enumerate(seen["auto_intervals"]):
            sent, own = of_rank["stale"][2], slice(*OFFSETS[rank : rank + 2])
            held[own] = rows[own] if sent[epoch] >= sent[0] else held[own]
        assert error(products[epoch], LOCAL @ rows + REMOTE @ held) < 1e-6
    truth = EDGES @ np.array(blocks)
    assert error(seen["auto_intervals"][0]["sni"][1], truth) < error(products, truth)


def test_ratio_auto_takes_what_the_rank_with_least_time_can_hide(seen):
    assert seen["auto_ratios"] == [{1e-9: 0.01, 1e3: 1}] * 3
