"""PowerSGD on one rank, against NumPy's singular value decomposition."""

from types import SimpleNamespace

import numpy as np
import pytest

from snimpi.backends.cpu import CpuBackend
from snimpi.transport.low_rank import LowRankSum

SHAPE, RANK, BEFORE, AFTER = (40, 24), 3, 4, 6
MATRICES = {"weight": (BEFORE, *SHAPE)}


def summed(low_rank, gradient):
    values = np.float32([*range(BEFORE), *gradient.ravel(), *range(AFTER)])
    low_rank.allreduce(values, MATRICES, RANK)
    assert [*values[:BEFORE], *values[-AFTER:]] == [*range(BEFORE), *range(AFTER)]
    return values[BEFORE:-AFTER].reshape(SHAPE)


@pytest.fixture
def low_rank():
    return LowRankSum(CpuBackend(), SimpleNamespace(allreduce=lambda values: None), seed=0)


@pytest.mark.parametrize("seed", range(3))
def test_what_is_left_out_is_sent_later(low_rank, seed):
    gradients = np.random.default_rng(seed).standard_normal((5, *SHAPE))
    sent = [summed(low_rank, each) for each in [*gradients, *np.zeros((40, *SHAPE))]]
    assert {np.linalg.matrix_rank(each, 1e-4) for each in sent[:5]} == {RANK}
    np.testing.assert_allclose(sum(sent), gradients.sum(0), atol=1e-3)


def test_a_gradient_of_that_rank_arrives_whole_even_after_zeros(low_rank):
    left, values, right = np.linalg.svd(np.random.default_rng(0).standard_normal(SHAPE))
    gradient = left[:, :RANK] * values[:RANK] @ right[:RANK]
    assert not summed(low_rank, 0 * gradient).any()
    np.testing.assert_allclose(summed(low_rank, gradient), gradient, atol=1e-4)
