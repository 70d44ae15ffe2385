"""The sampler's kernels, against counts and dense products."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from snimpi._core import sampling

NODES, OWN = 60, 40


def weighted_edges(seed):
    """Own rows × all nodes, with degrees from none to nearly all."""
    rng = np.random.default_rng(seed)
    present = rng.random((OWN, NODES)) < np.linspace(0, 0.95, OWN)[:, None]
    return np.float32(present * rng.uniform(0.5, 2, present.shape))


def drawn(edges, fanout, key, ids=None, own=OWN, threads=1):
    """Return the sampled matrix, when the first `own` columns are local and the rest remote."""
    ids = np.arange(NODES) if ids is None else ids
    targets, sides = np.arange(len(edges), dtype=np.int32), np.split(edges, [own], axis=1)
    arrays = [(m.indptr.astype(np.int64), m.indices, m.data) for m in map(csr_array, sides)]
    *chosen, boosts = sampling.choose(
        *arrays[0][:2], *arrays[1][:2], ids[:own], ids[own:], targets, fanout, key, threads
    )
    taken = [
        sampling.take(*each, False, None, None, targets, picks, boosts, threads)
        for each, picks in zip(arrays, chosen, strict=True)
    ]
    pairs = zip(taken, sides, strict=True)
    return np.hstack([csr_array(each, shape=side.shape).toarray() for each, side in pairs])


@pytest.mark.parametrize("fanout", [1, 3, 10, 100])
def test_each_node_draws_its_fanout_of_its_own_edges(fanout):
    edges = weighted_edges(fanout)
    sample, degrees = drawn(edges, fanout, 5), np.count_nonzero(edges, axis=1)
    counts = np.minimum(degrees, fanout)
    assert np.count_nonzero(sample, axis=1).tolist() == counts.tolist()
    boosted = edges * (degrees / np.maximum(counts, 1))[:, None]
    np.testing.assert_allclose(sample, boosted * (sample != 0), rtol=1e-6)


def test_sampled_sum_is_unbiased():
    edges, rows = weighted_edges(0), np.random.default_rng(1).standard_normal(NODES) + 1
    sums = np.array([drawn(edges, 3, key) @ rows for key in range(1500)])
    errors, spread = sums.mean(0) - edges @ rows, sums.std(0) / np.sqrt(len(sums))
    assert (abs(errors) <= 4 * spread + 1e-4).all()
    assert spread.max() < 0.02 * abs(edges @ rows).max()  # so that the check can tell


def test_draw_depends_on_the_ids_and_not_on_the_layout():
    edges, rng = weighted_edges(2), np.random.default_rng(3)
    order = np.append(rng.permutation(OWN), OWN + rng.permutation(NODES - OWN))
    moved = drawn(edges[order[:OWN]][:, order], 4, 9, ids=order, own=50, threads=2)
    np.testing.assert_array_equal(moved, drawn(edges, 4, 9)[order[:OWN]][:, order])


@pytest.mark.parametrize("count", [1, 2, 5, 64, 65, 1000])
def test_shuffle_is_a_permutation_that_can_be_read_in_pieces(count):
    whole = sampling.shuffled(0, count, count, 7)
    assert sorted(whole) == list(range(count))
    assert sampling.shuffled(count // 3, count, count, 7).tolist() == whole[count // 3 :].tolist()


def test_every_node_is_as_likely_to_come_first():
    firsts = np.bincount([sampling.shuffled(0, 1, 20, key)[0] for key in range(8000)])
    assert abs(firsts - 400).max() < 80
