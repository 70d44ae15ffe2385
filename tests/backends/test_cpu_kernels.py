"""The CPU's kernels against float64, at awkward sizes and at every vector level."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, special

from snimpi._core.kernels import simd_level
from snimpi.backends.base import Dropout, Norm
from snimpi.backends.cpu import CpuBackend
from tests.support.launch import ROOT, finish, start

WIDTHS = [1, 3, 4, 7, 8, 9, 16, 17, 33, 47, 64, 65, 72, 128, 130, 145, 602]
SHAPES = [(0, 3, 20), (1, 1, 1), (1300, 47, 130), (513, 300, 16), *((70, 97, w) for w in WIDTHS)]
backend = CpuBackend(threads=2)


@pytest.fixture(autouse=True, scope="module")
def running():
    with backend.running():
        yield


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def thinned(seed, share, *shape):
    return normal(seed, *shape) * (np.random.default_rng(seed + 100).random(shape) < share)


def close(found, expected, tolerance=2e-5):
    np.testing.assert_allclose(
        found, expected, atol=tolerance * max(1, abs(expected).max(initial=0))
    )


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("share", [0.01, 0.5])  # at the second, wide rows go by panels
def test_spmm_overwrites_adds_and_skips_absent_rows(width, share):
    rng, dense = np.random.default_rng(width), thinned(0, share, 300, 700)
    dense[5], dense[6], dense[-1] = 0, 1, 0
    matrix, rows, before = (
        backend.sparse(sparse.csr_array(dense)),
        normal(1, 700, width),
        normal(2, 300, width),
    )
    present = (rng.random(700) < 0.6).astype(np.uint8)
    for add in (False, True):
        out = before.copy()
        backend.spmm(matrix, rows, out, add=add)
        close(out, dense @ rows.astype(float) + add * before)
        out = before.copy()
        backend.spmm(
            matrix, np.where(present[:, None], rows, np.nan), out, add=add, present=present
        )
        close(out, (dense * present) @ rows.astype(float) + add * before)


@pytest.mark.parametrize(("count", "inner", "width"), SHAPES)
@pytest.mark.parametrize(("left_share", "right_share"), [(1, 1), (0.25, 1), (1, 0.25), (0, 0.02)])
def test_dense_products_of_full_and_thin_rows(count, inner, width, left_share, right_share):
    rows, before = thinned(0, left_share, count, inner), thinned(2, right_share, count, width)
    weight = normal(1, inner, width)
    out = before.copy()
    backend.matmul(rows, weight, out, add=True)
    close(out, before + rows.astype(float) @ weight)
    back = np.full_like(rows, np.nan)
    backend.matmul(before, weight, back, transpose=True)
    close(back, before.astype(float) @ weight.T)
    gradient = np.full_like(weight, np.nan)
    backend.transposed_matmul(rows, before, gradient)
    close(gradient, rows.astype(float).T @ before)


@pytest.mark.parametrize("width", [2, 7, 47, 130])
@pytest.mark.parametrize("normed", [False, True])
def test_activation_and_its_gradient_by_finite_differences(width, normed):
    rows, upstream = normal(0, 900, width), normal(1, 900, width)
    point = [rows.astype(float), *normal(2, 3, width).astype(float)]
    dropout, mask = Dropout(0.3, 11, np.arange(900)), np.empty_like(rows)
    backend.dropout(np.ones_like(rows), dropout, mask)

    def reference(rows, bias, gain, shift):
        z = rows + bias
        if normed:
            z = (z - z.mean(1, keepdims=True)) / np.sqrt(
                z.var(1, keepdims=True) + 1e-5
            ) * gain + shift
        return np.maximum(z, 0) * mask

    bias, gain, shift = normal(2, 3, width)
    found = np.zeros((3, width), np.float32)
    norm = (
        Norm(gain, shift, found[1], found[2], np.empty_like(rows), normal(0, 900))
        if normed
        else None
    )
    backend.activate(rows, bias, norm, dropout)
    close(rows, reference(*point), 1e-4)
    gradient = upstream.copy()
    backend.activate_backward(gradient, rows, 0.3, norm, found[0])
    for index, slope in enumerate([gradient, *found]):
        step = normal(3, *slope.shape).astype(float) * 1e-8
        moved = [each + step * (i == index) for i, each in enumerate(point)]
        change = ((reference(*moved) - reference(*point)) * upstream).sum()
        assert (slope * step).sum() == pytest.approx(change, rel=2e-3, abs=1e-10)


def test_dropout_is_fair_uncorrelated_and_keyed_by_node():
    ones, ids = np.ones((4000, 130), np.float32), np.arange(4000) + 2**40
    mask, other, shuffled = np.empty((3, *ones.shape), np.float32)
    backend.dropout(ones, Dropout(0.3, 1, ids), mask)
    backend.dropout(ones, Dropout(0.3, 2, ids), other)
    backend.dropout(ones, Dropout(0.3, 1, ids[::-1].copy()), shuffled)
    np.testing.assert_array_equal(shuffled[::-1], mask)
    assert mask.mean() == pytest.approx(1, abs=0.004)
    assert abs(np.corrcoef(mask.T) - np.eye(130)).max() < 0.08
    for a, b in [(mask, other), (mask[1:], mask[:-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.006


@pytest.mark.parametrize("transposed", [False, True])
def test_sparse_dropout_draws_the_dense_mask(transposed):
    dense = np.maximum(normal(0, 50, 37) - 1, 0)
    dropout, expected = Dropout(0.5, 3, np.arange(50) * 7), np.empty_like(dense)
    backend.dropout(dense, dropout, expected)
    matrix, out = (sparse.csr_array(dense.T if transposed else dense) for _ in range(2))
    backend.sparse_dropout(
        backend.sparse(matrix), dropout, backend.sparse(out), transposed=transposed
    )
    np.testing.assert_array_equal(out.toarray(), expected.T if transposed else expected)


@pytest.mark.parametrize("width", [1, 2, 47, 300])
@pytest.mark.parametrize("size", [1, 1000])
def test_losses_and_their_gradients(width, size):
    rng, loss = np.random.default_rng(0), np.zeros(1, np.float32)
    logits, labels = normal(0, 500, width) * size, rng.integers(-1, width, 500).astype(np.int32)
    exact, counted = logits.astype(float), labels >= 0
    gradient = np.where(counted[:, None], logits, np.nan)
    backend.softmax_loss(gradient, labels, 0.5, loss)
    assert loss[0] == pytest.approx(
        -0.5 * special.log_softmax(exact, 1)[counted, labels[counted]].sum(), rel=1e-6
    )
    close(
        gradient, 0.5 * counted[:, None] * (special.softmax(exact, 1) - np.eye(width)[labels]), 1e-6
    )

    truth, gradient = (rng.random(logits.shape) < 0.4).astype(np.uint8), logits.copy()
    backend.sigmoid_loss(gradient, truth, counted.astype(np.uint8), 0.5, loss)
    assert loss[0] == pytest.approx(
        0.5 * (np.logaddexp(0, exact) - exact * truth)[counted].sum(), rel=1e-6
    )
    close(gradient, 0.5 * counted[:, None] * (special.expit(exact) - truth), 1e-6)


def test_a_nan_reaches_the_loss():
    rows, loss = normal(0, 4, 20), np.zeros(1, np.float32)
    rows[2, 13] = np.nan
    backend.activate(rows, normal(1, 20), None, None)
    backend.softmax_loss(rows, np.zeros(4, np.int32), 1, loss)
    assert np.isnan(loss[0])


def test_a_nan_among_zeros_is_not_skipped():
    rows, out, gradient = np.zeros((9, 70), np.float32), normal(0, 9, 20), normal(0, 70, 20)
    rows[4, 66] = np.nan
    backend.transposed_matmul(rows, out, gradient)
    backend.matmul(rows, normal(1, 70, 20), out)
    assert np.flatnonzero(np.isnan(out).all(1)).tolist() == [4]
    assert np.flatnonzero(np.isnan(gradient).all(1)).tolist() == [66]


def test_mismatched_shapes_never_reach_a_kernel():
    with pytest.raises(ValueError, match="shapes"):
        backend.spmm(
            backend.sparse(sparse.eye_array(3, format="csr")), normal(0, 2, 4), normal(0, 3, 4)
        )


@pytest.mark.parametrize("level", ["baseline", "avx2"])
def test_lower_vector_levels_pass_too(level):
    if simd_level() not in {"baseline": ("avx2", "avx512"), "avx2": ("avx512",)}[level]:
        pytest.skip(f"{level} is not below this CPU's best level")
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).parent]
    command += ["-k", "not lower_vector and not neon"]
    done = finish(start(command, env={"SNIMPI_SIMD": level}, cwd=ROOT))
    assert done.returncode == 0, done.stdout
