"""The kernels for pairs give on a GPU what they give on the CPU."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from snimpi.backends.base import PAIR_LOSSES
from snimpi.backends.cpu import CpuBackend


@pytest.mark.parametrize("kind", PAIR_LOSSES)
def test_scores_and_slopes_match_beyond_one_warp(cuda, kind):
    rng, starts = np.random.default_rng(0), np.cumsum([0, 1, 40, 3])
    columns, drawn = rng.integers(20, size=starts[-1]), 9 * rng.standard_normal((3, 35), np.float32)
    queries, targets = (2 * rng.standard_normal((n, 37), np.float32) for n in (3, 20))
    results = []
    for backend in (CpuBackend(), cuda):
        pairs = backend.sparse(csr_array((np.zeros(len(columns), "f"), columns, starts), (3, 20)))
        backend.score_pairs(pairs, backend.upload(queries), backend.upload(targets))
        scores, negatives = backend.download(pairs.values), backend.upload(drawn.copy())
        backend.pair_loss(pairs.starts, pairs.values, negatives, kind, 2, out := backend.empty(3))
        written = (backend.download(each).ravel() for each in (out, pairs.values, negatives))
        results.append(np.concatenate([scores, *written]))
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)
