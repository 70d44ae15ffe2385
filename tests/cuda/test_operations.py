"""The CUDA backend's operations against float64, at awkward sizes and addresses."""

import numpy as np
import pytest
from scipy import sparse, special

from snimpi.backends.base import AdamStep, Dropout, Norm
from snimpi.backends.columns import columns_of
from snimpi.backends.cpu import CpuBackend
from tests.backends.test_cpu_kernels import close, normal
from tests.cuda.gpu import REAL, misaligned
from tests.models.attention_check import Problem, check


@pytest.fixture(params=["aligned", "misaligned"])
def put(request, cuda):
    return cuda.upload if request.param == "aligned" else lambda array: misaligned(cuda, array)


def cpu_mask(rate, key, ids, width):
    mask = np.ones((len(ids), width), np.float32)
    CpuBackend().dropout(mask, Dropout(rate, key, ids), mask)
    return mask


@pytest.mark.parametrize("width", [1, 3, 4, 47, 100, 126, 128, 602 if REAL else 260])
def test_spmm_overwrites_adds_splits_long_rows_and_skips_absent_ones(cuda, put, width):
    rng = np.random.default_rng(width)
    dense = normal(0, 60, 1100) * (rng.random((60, 1100)) < 0.01)
    for row, length in {0: 1100, 5: 0, 6: 512, 7: 513, 8: 1024, 59: 0}.items():
        dense[row] = normal(row, 1100) * (np.arange(1100) < length)
    matrix = cuda.sparse(sparse.csr_array(dense))
    rows, before = normal(1, 1100, width), normal(2, 60, width)
    present = (rng.random(1100) < 0.6).astype(np.uint8)
    holed = put(np.where(present[:, None], rows, np.nan))
    for add in (False, True):
        out = put(before)
        cuda.spmm(matrix, put(rows), out, add=add)
        close(cuda.download(out), dense @ rows.astype(float) + add * before)
        out = put(before)
        cuda.spmm(matrix, holed, out, add=add, present=cuda.upload(present))
        close(cuda.download(out), (dense * present) @ rows.astype(float) + add * before)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0), (5, 5)])
def test_spmm_without_entries_gives_zeros(cuda, shape):
    out = cuda.upload(normal(0, shape[0], 8))
    cuda.spmm(cuda.sparse(sparse.csr_array(shape)), cuda.zeros((shape[1], 8)), out)
    np.testing.assert_array_equal(cuda.download(out), np.zeros(out.shape))


@pytest.mark.parametrize("width", [1, 6, 47])
def test_spmm_keeps_out_the_neighbours_that_its_aligned_loads_bring_in(cuda, put, width):
    rows = np.where(np.arange(30)[:, None] % 3 == 1, normal(0, 30, width), np.nan)
    out, matrix = cuda.zeros((10, width)), sparse.csr_array(np.eye(30)[1::3])
    cuda.spmm(cuda.sparse(matrix), put(rows), out)
    np.testing.assert_array_equal(cuda.download(out), rows[1::3])


def test_attention_shares_a_hub_out_among_warps(cuda):
    problem = Problem.draw(2, 20, own=3, halo=1100, absent=0.3)
    problem.edges[:] = 0
    problem.edges[1] = 1
    assert cuda.sparse(sparse.csr_array(problem.edges)).pieces == 3
    check(cuda, problem)


def test_column_slices_are_cut_and_joined(cuda, put):
    rows, columns = normal(0, 50, 23), columns_of(cuda)
    slices, out = cuda.zeros((3, 50, 7)), put(0 * rows)
    columns.split(put(rows), 2, slices)
    np.testing.assert_array_equal(cuda.download(slices), np.split(rows[:, 2:], 3, axis=1))
    columns.join(slices, 2, out)
    np.testing.assert_array_equal(cuda.download(out), rows * (np.arange(23) >= 2))


@pytest.mark.skipif(not REAL, reason="it needs 9 GB on a GPU")
def test_rows_past_32_bit_offsets_are_reached(cuda):
    count = 2**24 + 3
    rows, out, last = cuda.zeros((count, 128)), cuda.zeros((1, 128)), normal(0, 1, 128)
    cuda.scatter(cuda.upload(last), cuda.upload(np.array([count - 1], np.int32)), rows)
    cuda.spmm(cuda.sparse(sparse.csr_array(([2.0], ([0], [count - 1])))), rows, out)
    close(cuda.download(out), 2 * last)
    cuda.column_sums(rows, out[0])
    close(cuda.download(out), last)


@pytest.mark.parametrize(("count", "inner", "width"), [(0, 3, 2), (1, 1, 1), (300, 47, 130)])
def test_dense_products(cuda, put, count, inner, width):
    rows, weight, before = normal(0, count, inner), normal(1, inner, width), normal(2, count, width)
    out, back, gradient = put(before), put(rows * np.nan), put(weight * np.nan)
    cuda.matmul(put(rows), put(weight), out, add=True)
    close(cuda.download(out), before + rows.astype(float) @ weight)
    cuda.matmul(put(before), put(weight), back, transpose=True)
    close(cuda.download(back), before.astype(float) @ weight.T)
    cuda.transposed_matmul(put(rows), put(before), gradient)
    close(cuda.download(gradient), rows.astype(float).T @ before)


@pytest.mark.parametrize(("count", "width"), [(0, 4), (1, 1), (700, 7), (90, 132)])
def test_rows_are_moved_combined_and_summed(cuda, put, count, width):
    x, y, row = normal(0, count, width), normal(1, count, width), normal(2, width)
    index = np.random.default_rng(0).permutation(count)[: count // 2].astype(np.int32)
    picked, out, sums = put(y[index]), put(y), put(row)
    cuda.gather(put(x), put(index), picked)
    cuda.scatter(picked, put(index), out)
    y[index] = x[index]
    np.testing.assert_array_equal(cuda.download(out), y)
    cuda.combine(2, put(x), -0.5, out, out)
    cuda.add_row(put(row), out)
    cuda.column_sums(out, sums)
    expected = 2 * x.astype(float) - 0.5 * y + row
    close(cuda.download(out), expected)
    close(cuda.download(sums), expected.sum(0))


@pytest.mark.parametrize("width", [3, 47, 132])
@pytest.mark.parametrize("normed", [False, True])
def test_activation_and_its_gradient_by_finite_differences(cuda, put, width, normed):
    ids, upstream = np.arange(150) * 3, normal(1, 150, width)
    mask = cpu_mask(0.3, 11, ids, width)
    point = [normal(0, 150, width).astype(float), *normal(2, 3, width).astype(float)]

    def reference(rows, bias, gain, shift):
        z = rows + bias
        if normed:
            z = (z - z.mean(1)[:, None]) / np.sqrt(z.var(1)[:, None] + 1e-5) * gain + shift
        return np.maximum(z, 0) * mask

    rows, bias, gain, shift = (put(each.astype(np.float32)) for each in point)
    gradient, sums = put(upstream), cuda.zeros((3, width))
    kept = put(upstream), cuda.zeros(150)
    norm = Norm(gain, shift, sums[1], sums[2], *kept) if normed else None
    cuda.activate(rows, bias, norm, Dropout(0.3, 11, cuda.upload(ids)))
    close(cuda.download(rows), reference(*point), 1e-4)
    cuda.activate_backward(gradient, rows, 0.3, norm, sums[0])
    for index, slope in enumerate([cuda.download(gradient), *cuda.download(sums)]):
        step = normal(3, *slope.shape).astype(float) * 1e-8
        moved = [each + step * (i == index) for i, each in enumerate(point)]
        change = ((reference(*moved) - reference(*point)) * upstream).sum()
        assert (slope * step).sum() == pytest.approx(change, rel=2e-3, abs=1e-10)


@pytest.mark.parametrize("width", [37, 64])
def test_dense_and_sparse_dropout_draw_the_cpus_mask(cuda, put, width):
    dense, ids, key = np.maximum(normal(0, 50, width), 0), np.arange(50) * 7 + 2**40, 2**64 - 5
    expected, dropout = dense * cpu_mask(0.4, key, ids, width), Dropout(0.4, key, cuda.upload(ids))
    out = put(dense * np.nan)
    cuda.dropout(put(dense), dropout, out)
    np.testing.assert_array_equal(cuda.download(out), expected)
    for transposed in (False, True):
        matrix = sparse.csr_array(dense.T if transposed else dense)
        out = cuda.sparse(matrix)
        cuda.sparse_dropout(cuda.sparse(matrix), dropout, out, transposed=transposed)
        matrix.data = cuda.download(out.values)
        np.testing.assert_array_equal(matrix.toarray(), expected.T if transposed else expected)


@pytest.mark.parametrize(("count", "width"), [(0, 3), (200, 1), (200, 47), (50, 300)])
@pytest.mark.parametrize("size", [1, 1000])
def test_losses_and_their_gradients(cuda, count, width, size):
    rng, loss = np.random.default_rng(0), cuda.upload(np.ones(1, np.float32))
    logits, labels = normal(0, count, width) * size, rng.integers(-1, width, count, np.int32)
    exact, counted = logits.astype(float), labels >= 0
    gradient = cuda.upload(np.where(counted[:, None], logits, np.nan))
    cuda.softmax_loss(gradient, cuda.upload(labels), 0.5, loss)
    expected = -0.5 * special.log_softmax(exact, 1)[counted, labels[counted]].sum()
    assert cuda.download(loss)[0] == pytest.approx(expected, rel=2e-6)
    slopes = special.softmax(exact, 1) - np.eye(width)[labels]
    close(cuda.download(gradient), 0.5 * counted[:, None] * slopes, 1e-6)

    truth = (rng.random(logits.shape) < 0.4).astype(np.uint8)
    gradient = cuda.upload(np.where(counted[:, None], logits, np.nan))
    cuda.sigmoid_loss(gradient, *map(cuda.upload, (truth, counted.view(np.uint8))), 0.5, loss)
    expected = 0.5 * (np.logaddexp(0, exact) - exact * truth)[counted].sum()
    assert cuda.download(loss)[0] == pytest.approx(expected, rel=2e-6)
    close(cuda.download(gradient), 0.5 * counted[:, None] * (special.expit(exact) - truth), 1e-6)


def test_adam_follows_its_formula(cuda):
    weights, mean, square = normal(0, 301).astype(float), 0, 0
    state = cuda.upload(normal(0, 301)), cuda.zeros(301), cuda.zeros(301)
    for number in range(1, 6):
        gradient = normal(number, 301)
        cuda.adam(state[0], cuda.upload(gradient), *state[1:], AdamStep(0.01, 0.1, number))
        slope = gradient + 0.1 * weights
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        weights -= 0.01 * mean / (1 - 0.9**number) / (np.sqrt(square / (1 - 0.999**number)) + 1e-8)
    close(cuda.download(state[0]), weights, 1e-6)


def test_a_nan_reaches_the_loss(cuda):
    rows, loss = normal(0, 4, 20), cuda.zeros(1)
    rows[2, 13] = np.nan
    rows = cuda.upload(rows)
    cuda.activate(rows, cuda.upload(normal(1, 20)), None, None)
    cuda.softmax_loss(rows, cuda.zeros(4, np.int32), 1, loss)
    assert np.isnan(cuda.download(loss)[0])


def test_wrong_arrays_never_reach_a_kernel(cuda):
    rows = cuda.zeros((3, 4))
    with pytest.raises(TypeError, match="`from` must be an array on the GPU"):
        cuda.gather(rows, np.zeros(3, np.int32), rows)
    with pytest.raises(TypeError, match="`from` must be"):
        cuda.gather(rows, cuda.zeros(3, np.int64), rows)
    with pytest.raises(ValueError, match="shapes"):
        cuda.spmm(cuda.sparse(sparse.eye_array(3, format="csr")), rows[:2], rows)
