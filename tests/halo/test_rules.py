"""`sampled`, `pipelined`, `quantized` and `corrected` each follow their own rule."""

import numpy as np
import pytest

from tests.halo.rig import NODES, cut, error, matrix, noise, observe, rig

EDGES, ROWS = matrix(), noise(1) * (noise(2) > 0.5)
LOCAL, REMOTE = cut(EDGES)
NOISE = [noise(epoch) for epoch in range(8)]
BF16_DIGIT = 2.0**-8  # of a value, in which `corrected` holds its forecasts
RANDOM = {
    "sampled": {"halo": "sampled", "ratio": 0.8},
    "quantized": {"halo": "quantized", "bits": "auto"},
    "corrected": {"halo": "corrected", "ratio": 0.8, "bits": 2, "preaggregate": True},
}


def means():
    """Of the error. Flipping the rows each epoch leaves a forecast nothing to learn."""
    results = {}
    for name, options in RANDOM.items():
        with rig(**options) as r:
            aggregate, total = r.aggregate(), np.zeros(ROWS[r.own].shape)
            multiply = aggregate.backward if name == "corrected" else aggregate.forward
            for epoch in range(1000):
                total += (-1) ** epoch * multiply((-1) ** epoch * ROWS[r.own], epoch)
            results[name] = total / 1000
    return results


def draws():
    """Multiplying the identity shows the very matrix that each stream applies."""
    identity = np.eye(NODES, dtype=np.float32)
    with rig(halo="sampled", ratio=0.3) as r:
        first, second = r.aggregate(NODES), r.aggregate(NODES, 2)
        streams = first.forward, first.backward, second.forward
        return [[r.product(stream, identity, epoch) for stream in streams] for epoch in (0, 1)]


def delays():
    results = {}
    for smoothing, backward in [(0, False), (0, True), (0.75, False)]:
        with rig(halo="pipelined", smoothing=smoothing) as r:
            results[smoothing, backward] = r.run(NOISE[:3], backward)[0]
    return results


def restarts():
    results = {}
    for halo in ("corrected", "pipelined"):
        with rig(halo=halo) as r:
            aggregate = r.aggregate()
            r.streams.load_state(None)
            both = aggregate.forward, aggregate.backward
            results[halo] = [[r.product(each, ROWS, epoch) for each in both] for epoch in (50, 51)]
    return results


def following():
    """Rows that all move along one direction, each at its own pace, and by a common step."""
    blocks = [ROWS + epoch * (NOISE[1][:, :1] * NOISE[2][0] + NOISE[3][0]) for epoch in range(40)]
    results = {}
    for summed in (False, True):
        with rig(halo="corrected", ratio=0.1, preaggregate=summed) as r:
            results[summed] = r.run(blocks)[0][-1], EDGES @ blocks[-1], EDGES @ blocks[-2]
    return results


def settling():
    with rig(halo="corrected") as r:
        products, sent = r.run([ROWS] * 200)
        state, route = r.streams.export_state(), r.operator.forward
        kept = route.tell_owners(state["layer1-forward/receiver"], r.comm)
        return products[[0, -1]], sent, kept, state["layer1-forward/owner"]


@pytest.fixture(scope="module")
def seen():
    return observe(means, draws, delays, restarts, settling, following)


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_policy_gives_the_halo_aggregate_on_average(seen, name):
    mean = np.concatenate([of_rank[name] for of_rank in seen["means"]])
    local, remote = (LOCAL.T, REMOTE.T) if name == "corrected" else (LOCAL, REMOTE)  # gradients
    assert 1e-4 < error(mean - local @ ROWS, remote @ ROWS) < 0.02


def test_sampled_makes_one_draw_an_epoch_for_all_layers_and_both_directions(seen):
    (forward, backward, deeper), (later, _, _) = seen["draws"][0]
    assert error(backward.T, forward) < 1e-6
    assert (deeper == forward).all()
    assert (later != forward).any()
    scales = forward[REMOTE != 0] / REMOTE[REMOTE != 0]
    assert scales[scales != 0] == pytest.approx(1 / 0.3, rel=0.06)


def test_pipelined_uses_the_rows_and_gradients_of_the_epoch_before(seen):
    results, late = seen["delays"][0], np.array([0 * ROWS, *NOISE[:2]])
    assert error(results[0, False], LOCAL @ NOISE[:3] + REMOTE @ late) < 1e-6
    assert error(results[0, True], LOCAL.T @ NOISE[:3] + REMOTE.T @ late) < 1e-6
    smoothed = 0.75 * NOISE[0] + 0.25 * NOISE[1]
    assert error(results[0.75, False][2], LOCAL @ NOISE[2] + REMOTE @ smoothed) < 1e-6


@pytest.mark.parametrize(("halo", "rounding"), [("corrected", BF16_DIGIT), ("pipelined", 1e-6)])
def test_a_restart_is_seeded_with_every_row(seen, halo, rounding):
    expected = [[EDGES @ ROWS, EDGES.T @ ROWS]] * 2
    assert error(np.array(seen["restarts"][0][halo]), np.array(expected)) < rounding


@pytest.mark.parametrize("summed", [False, True])
def test_tracking_follows_a_common_move_with_far_less_than_an_epochs_lag(seen, summed):
    found, now, an_epoch_before = seen["following"][0][summed]
    assert error(found, now) < 0.25 * error(an_epoch_before, now)


def test_corrected_settles_on_resting_rows_with_both_ends_in_step(seen):
    for (first, last), sent, receivers, owners in seen["settling"]:
        assert error(last, EDGES @ ROWS) < BF16_DIGIT < 0.1 < error(first, EDGES @ ROWS)
        assert len(set(sent)) == 1
        assert receivers.tobytes() == owners.tobytes()
