"""The weighted losses and those of regression against float64, on the GPU and on the CPU."""

import numpy as np
import pytest
from scipy import special

from snimpi.backends.cpu import CpuBackend
from tests.backends.test_cpu_kernels import close, normal

SHAPES = [(0, 3), (90, 1), (40, 47), (9, 300)]


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return CpuBackend() if request.param == "cpu" else request.getfixturevalue("cuda")


def check(backend, loss, values, counted, losses, slopes):
    """Rows that do not count hold NaN, which must not be read."""
    rows, out = backend.upload(np.where(counted[:, None], values, np.nan)), backend.zeros(1)
    loss(rows, out)
    assert backend.download(out)[0] == pytest.approx(0.5 * losses[counted].sum(), rel=2e-6)
    close(backend.download(rows), 0.5 * counted[:, None] * slopes, 1e-6)


@pytest.mark.parametrize(("count", "width"), SHAPES)
def test_class_weights(backend, count, width):
    rng, put, logits = np.random.default_rng(0), backend.upload, 30 * normal(0, count, width)
    labels, weights = rng.integers(-1, width, count, np.int32), rng.random((2, width), np.float32)
    exact, counted, chosen = logits.astype(float), labels >= 0, np.eye(width)[labels]
    factors = weights[0, labels, None]
    check(
        backend,
        lambda rows, out: backend.softmax_loss(rows, put(labels), 0.5, out, put(weights[0])),
        *(logits, counted, -factors * chosen * special.log_softmax(exact, 1)),
        factors * (special.softmax(exact, 1) - chosen),
    )
    truth = (rng.random(logits.shape) < 0.4).astype(np.uint8)
    given, factors = (put(truth), put(counted.view(np.uint8))), np.where(truth, *weights[::-1])
    check(
        backend,
        lambda rows, out: backend.sigmoid_loss(rows, *given, 0.5, out, put(weights)),
        *(logits, counted, factors * (np.logaddexp(0, exact) - exact * truth)),
        factors * (special.expit(exact) - truth),
    )


@pytest.mark.parametrize(("count", "width"), SHAPES)
@pytest.mark.parametrize("absolute", [False, True])
def test_regression(backend, count, width, absolute):
    values, targets, counted = (
        normal(0, count, width),
        normal(1, count, width),
        np.arange(count) % 3 > 0,
    )
    targets[1::4] = values[1::4]
    errors, given = (
        values.astype(float) - targets,
        map(backend.upload, (targets, counted.view("u1"))),
    )
    check(
        backend,
        lambda rows, out: backend.regression_loss(rows, *given, 0.5, out, absolute=absolute),
        *(values, counted),
        *((abs(errors), np.sign(errors)) if absolute else (errors**2, 2 * errors)),
    )


@pytest.mark.parametrize("absolute", [False, True])
def test_a_nan_reaches_the_regression_loss(backend, absolute):
    values, out = backend.upload(np.float32([[1, np.nan]])), backend.zeros(1)
    counted = backend.upload(np.ones(1, np.uint8))
    backend.regression_loss(values, backend.zeros((1, 2)), counted, 1, out, absolute=absolute)
    assert np.isnan(backend.download(out)[0])
