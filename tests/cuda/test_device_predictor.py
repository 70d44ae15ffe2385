"""The forecasters on the GPU against those in C."""

from contextlib import closing

import numpy as np
import pytest

from snimpi._core.forecaster import HEADER_BYTES, Forecaster
from snimpi.errors import InputError
from snimpi.predictor.base import FORECASTERS


@pytest.fixture
def predictor(cuda):
    from snimpi.predictor.device import DevicePredictor

    with closing(DevicePredictor(cuda)) as opened:
        yield opened


def forecast(cuda, history, epoch):
    history.request(epoch)
    return cuda.download(history.collect())


@pytest.mark.parametrize("name", FORECASTERS)
@pytest.mark.parametrize("shape", [(0, 8), (1, 1), (33, 7), (40, 16)])
def test_forecasts_and_states_are_the_hosts(cuda, predictor, name, shape):
    rng = np.random.default_rng(0)
    start, slope = rng.standard_normal((2, *shape))
    history, host = predictor.open(*shape, name), Forecaster(*shape, name)
    tolerance = 1e-4 if name == "auto" else 0  # only its sums of products run in another order
    assert not forecast(cuda, history, 3).any()
    for epoch in [0, 1, 2, 5, 9, 10, 15, 4, 6, 7, 12]:  # going back starts the history afresh
        rows = (start + np.sqrt(epoch) * slope + 0.1 * rng.random(shape)).astype(np.float32)
        history.push(cuda.upload(rows), epoch)
        host.push(rows, epoch)
        for later in (epoch, epoch + 3, epoch + 3):
            found = forecast(cuda, history, later)
            np.testing.assert_allclose(found, host.forecast(later), rtol=0, atol=tolerance)
        exact_from = HEADER_BYTES if tolerance else 0
        assert (history.export_state() == host.export_state())[exact_from:].all()

    swapped = history.export_state(), host.export_state()
    expected = forecast(cuda, history, 14), host.forecast(14)
    host.load_state(swapped[0])
    history.load_state(swapped[1])
    np.testing.assert_array_equal(host.forecast(14), expected[0])
    np.testing.assert_array_equal(forecast(cuda, history, 14), expected[1])


def test_calls_take_effect_in_order_and_collected_rows_last(cuda, predictor):
    history = predictor.open(2, 3, "hold")
    one, two, three = (cuda.upload(np.full((2, 3), n, np.float32)) for n in (1, 2, 3))
    history.push(one, 0)
    history.request(1)
    first = history.collect()
    history.push(two, 1)
    history.request(2)
    history.push(three, 2)
    assert (cuda.download(first) == 1).all()
    assert (cuda.download(history.collect()) == 2).all()


def test_another_forecasters_state_is_refused(predictor):
    with pytest.raises(InputError, match="another forecaster"):
        predictor.open(2, 3, "auto").load_state(Forecaster(2, 3, "trend").export_state())
