import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snimpi._core.forecaster import NAMES, Forecaster
from snimpi.errors import InputError
from snimpi.predictor.base import FORECASTERS
from tests.predictor.formulas import FORMULAS

EPOCHS = [0, 1, 2, 3, 8, 13, 15, 20, 25]


def trajectory(shape, noise, seed=0):
    """A function from the epoch to rows that curve smoothly, with fresh noise on top."""
    random = np.random.default_rng(seed)
    start, swing, phase = random.normal(size=(3, *shape))

    def rows(epoch):
        smooth = start + swing * np.sin(epoch / 30 + phase)
        return (smooth + noise * random.normal(size=shape)).astype(np.float32)

    return rows


def trained(name, shape=(9, 7), threads=1, epochs=EPOCHS):
    forecaster, rows = Forecaster(*shape, name, threads), trajectory(shape, 0.1)
    for epoch in epochs:
        forecaster.push(rows(epoch), epoch)
    return forecaster


def test_the_flag_offers_every_forecaster():
    assert NAMES == FORECASTERS == tuple(FORMULAS)


@pytest.mark.parametrize("noise", [0, 0.05, 1])
@pytest.mark.parametrize("name", NAMES)
def test_forecast_follows_its_formula_at_uneven_exchanges(name, noise):
    forecaster, rows, pushes = Forecaster(301, 47, name), trajectory((301, 47), noise), []
    for epoch in EPOCHS:
        pushes.append((epoch, rows(epoch).astype(np.float64)))
        forecaster.push(pushes[-1][1].astype(np.float32), epoch)
        # Few pushes leave auto's candidates dependent, and its best mixture not unique.
        if name == "auto" and len(pushes) in (3, 4):
            continue
        for ahead in (1, 4):
            expected, tolerance = FORMULAS[name](pushes, ahead), 2e-3 if name == "auto" else 1e-5
            np.testing.assert_allclose(forecaster.forecast(epoch + ahead), expected, atol=tolerance)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_auto_is_within_five_percent_of_the_best_fixed_forecaster(noise):
    rows = trajectory((200, 16), noise)
    forecasters = {name: Forecaster(200, 16, name) for name in NAMES}
    errors = dict.fromkeys(NAMES, 0.0)
    for epoch in range(100):
        true = rows(epoch)
        for name, forecaster in forecasters.items():
            if epoch < 20 or epoch % 5 == 0:
                forecaster.push(true, epoch)
            else:
                errors[name] += np.linalg.norm(forecaster.forecast(epoch) - true)
    assert errors.pop("auto") <= 1.05 * min(errors.values())


@pytest.mark.parametrize("name", NAMES)
def test_thread_count_changes_no_bit(name):
    one, three = (trained(name, (1031, 67), threads) for threads in (1, 3))
    assert np.array_equal(one.export_state(), three.export_state())
    assert np.array_equal(one.forecast(27), three.forecast(27))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(NAMES), st.integers(0, 5), st.integers(1, 9), st.integers(0, len(EPOCHS)))
def test_loaded_state_goes_on_bit_for_bit(name, count, width, stop):
    rows = trajectory((count, width), 0.3, seed=1)
    unbroken = trained(name, (count, width), epochs=EPOCHS[:stop])
    resumed = trained(name, (count, width), epochs=[40, 41])
    resumed.load_state(unbroken.export_state())
    for epoch in EPOCHS[stop:]:
        true = rows(epoch)
        unbroken.forecast(epoch)
        unbroken.push(true, epoch)
        resumed.push(true, epoch)
    assert np.array_equal(resumed.forecast(29), unbroken.forecast(29))
    assert np.array_equal(resumed.export_state(), unbroken.export_state())


def test_state_has_its_documented_layout():
    forecaster = Forecaster(2, 3, "trend")
    for epoch in (4, 9):
        forecaster.push(np.full((2, 3), epoch, np.float32), epoch)
    state = forecaster.export_state()
    assert struct.unpack_from("<8s4IQ4I", state) == (b"SNIHIST\0", 1, 1, 2, 3, 2, 9, 4, 0, 0)
    assert state[320:].view(np.float32).reshape(4, 6)[:, 0].tolist() == [0, 4, 9, 0]


@pytest.mark.parametrize(
    ("offset", "written", "reason"),
    [
        (0, b"X", "not a forecaster's state"),
        (8, b"\2", "format version"),
        (12, b"\1", "another forecaster"),
        (16, b"\1", "another shape"),
        (24, b"\xff" * 8, "damaged"),
        (36, b"\x19", "damaged"),
        (48, struct.pack("<d", -1), "damaged"),
        (56, struct.pack("<d", np.nan), "damaged"),
    ],
)
def test_foreign_or_damaged_state_is_refused_and_changes_nothing(offset, written, reason):
    forecaster = trained("auto")
    before, state = forecaster.export_state(), forecaster.export_state()
    state[offset : offset + len(written)] = list(written)
    with pytest.raises(InputError, match=reason):
        forecaster.load_state(state)
    assert np.array_equal(forecaster.export_state(), before)


@pytest.mark.parametrize("length", [0, 100, -4])
def test_truncated_state_is_refused(length):
    forecaster = trained("holt")
    with pytest.raises(InputError, match="wrong length"):
        forecaster.load_state(forecaster.export_state()[:length])


@pytest.mark.parametrize("name", NAMES)
def test_going_back_in_time_starts_afresh(name):
    rewound, fresh, rows = trained(name), Forecaster(9, 7, name), trajectory((9, 7), 1)
    for epoch in (25, 26, 30):
        true = rows(epoch)
        rewound.push(true, epoch)
        fresh.push(true, epoch)
    assert np.array_equal(rewound.forecast(32), fresh.forecast(32))


@pytest.mark.parametrize("value", [0, 1, 1e30])
def test_auto_stays_finite_on_still_and_huge_rows(value):
    forecaster = Forecaster(3, 5, "auto")
    for epoch in EPOCHS:
        rows = np.full((3, 5), value * (epoch + 1) if value > 1 else value, np.float32)
        forecaster.push(rows, epoch)
    assert np.array_equal(forecaster.forecast(27), rows)
