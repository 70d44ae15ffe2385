"""The kernels for pairs give on a GPU what they give on the CPU."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from snimpi.backends.base import PAIR_LOSSES
from snimpi.backends.cpu import CpuBackend


@pytest.mark.parametrize("kind", PAIR_LOSSES)
def test_scores_and_slopes_match_beyond_one_warp(cuda, kind):
    rng, negatives = np.random.default_rng(0), 35
    starts = np.cumsum([0, *np.add([1, 40, 3], negatives)])
    columns = rng.integers(20, size=starts[-1])
    queries, targets = (2 * rng.standard_normal((n, 37), np.float32) for n in (3, 20))
    results = []
    for backend in (CpuBackend(), cuda):
        pairs = backend.sparse(csr_array((np.zeros(len(columns), "f"), columns, starts), (3, 20)))
        backend.score_pairs(pairs, backend.upload(queries), backend.upload(targets))
        scores, loss = backend.download(pairs.values), backend.pair_loss(pairs, negatives, kind, 2)
        results.append([*scores, loss, *backend.download(pairs.values)])
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)
