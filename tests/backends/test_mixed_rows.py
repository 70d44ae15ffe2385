"""The CPU's kernels on bf16 and on factored matrices."""

import numpy as np
import pytest
from scipy import sparse

from snimpi.backends.base import BF16
from snimpi.backends.cpu import panels
from snimpi.backends.factored import Factored
from tests.backends import mixed_rows
from tests.backends.test_cpu_kernels import backend, close, running, thinned  # noqa: F401
from tests.support.bf16 import widened

SHAPES = [(0, 3, 20), (1, 1, 1), (1300, 47, 130), (513, 300, 16), (259, 131, 90), (130, 65, 356)]


@pytest.mark.parametrize("width", [1, 5, 9, 47, 128, 145, 1100])
def test_rows_are_rounded_to_the_nearest_and_worked_on_as_floats(width):
    mixed_rows.check_conversion(backend, width)
    mixed_rows.check_row_kernels(backend, width, normed=False)
    mixed_rows.check_row_kernels(backend, width + 3, normed=True)


@pytest.mark.parametrize("width", [1, 5, 9, 47, 128, 145])
def test_factored_spmm_in_any_types(width):
    mixed_rows.check_spmm(backend, width, nodes=2200)


@pytest.mark.parametrize("width", [1, 16, 47, 64, 145])
@pytest.mark.parametrize("dtype", mixed_rows.TYPES)
@pytest.mark.parametrize("seed", range(4))
def test_spmm_by_panels(width, dtype, seed, monkeypatch):
    """Rows are scaled by powers of two, so that a panel of bf16 holds them exactly."""
    monkeypatch.setattr(panels, "pay", lambda *_: True)
    rng, weighted, add, nodes = np.random.default_rng(seed), seed // 2, seed % 2, 2200
    dense = thinned(0, 0.004, nodes, nodes)
    dense[3], dense[4], dense[-50:] = 1, 0, 0
    dense = dense if weighted else (dense != 0).astype(np.float32)
    scales = rng.choice(np.float32([0, 0.5, 1, -4]), (2, nodes))
    scales[0, 3], scales[0, 1000:1100], present = 1, 0, rng.random(nodes) < 0.9
    scales[0] *= 0.7
    matrix = Factored.of(sparse.csr_array(dense)).with_loops().scaled(*scales)
    rows, out = (mixed_rows.stored(thinned(each, 1, nodes, width), dtype) for each in (1, 2))
    whole = scales[0][:, None] * (dense + np.eye(nodes)) * scales[1] * present
    expected = whole @ widened(rows) + add * widened(out)
    rows[~present | (scales[1] == 0)] = mixed_rows.stored(np.float32([np.nan]), dtype)
    backend.spmm(backend.resident(matrix), rows, out, add=add, present=present.view(np.uint8))
    mixed_rows.agrees(backend, out, expected)


@pytest.fixture
def in_bytes(monkeypatch):
    monkeypatch.setattr(panels, "pay", lambda *_: True)
    monkeypatch.setattr(backend, "sums_in_bytes", True)


def summed(matrix, rows):
    out = np.empty((matrix.shape[0], rows.shape[1]), BF16)
    backend.spmm(backend.resident(matrix), mixed_rows.stored(np.float32(rows), BF16), out)
    return widened(out)


@pytest.mark.parametrize("width", [1, 47, 64, 128, 145, 330])
@pytest.mark.parametrize("add", [False, True])
@pytest.mark.usefixtures("in_bytes")
def test_bytes_sum_whole_steps_exactly_in_rows_too_long_for_16_bits(width, add):
    rng, nodes = np.random.default_rng(width), 2200
    dense = np.float32(rng.random((nodes, nodes)) < 0.004)
    dense[3], dense[4], dense[-50:] = 1, 0, 0
    scales, present = rng.choice(np.float32([0, 0.5, 1, -4]), (2, nodes)), rng.random(nodes) < 0.9
    scales[:, :4], present[:4] = 1, True
    levels = rng.integers(-127, 128, (nodes, width))
    levels[0], levels[:, 0], steps = -127, 127, 2.0 ** rng.integers(-20, 20, width)
    rows = np.float32(levels * steps / np.where(scales[1], scales[1], 1)[:, None])
    out = mixed_rows.stored(np.float32(thinned(2, 1, nodes, width) * steps), BF16)
    whole = scales[0][:, None] * (dense + np.eye(nodes)) * scales[1] * present
    expected = whole @ rows + add * widened(out)
    rows[~present | (scales[1] == 0)] = np.nan
    matrix = backend.resident(Factored.of(sparse.csr_array(dense)).with_loops().scaled(*scales))
    given = mixed_rows.stored(rows, BF16)
    assert panels.byte_steps(matrix, given, present.view(np.uint8), 2) is not None
    backend.spmm(matrix, given, out, add=add, present=present.view(np.uint8))
    np.testing.assert_allclose(widened(out) / steps, expected / steps, 2**-8, 1e-3)


@pytest.mark.usefixtures("in_bytes")
def test_bytes_round_at_random_without_bias_even_where_rows_are_alike():
    nodes, row = 20000, np.arange(-32, 32) / 8
    rows = np.vstack([np.full(64, 127), np.tile(row, (nodes - 1, 1))])
    rounded = summed(Factored.of(sparse.eye_array(nodes, dtype="f", format="csr")), rows)[1:]
    assert ((rounded == np.floor(row)) | (rounded == np.ceil(row))).all()
    np.testing.assert_allclose(rounded.mean(0), row, atol=4 * 0.5 / nodes**0.5)


@pytest.mark.parametrize("outlier", [1e6, 3e38, np.inf, np.nan])
@pytest.mark.parametrize("every", [7, 3000])
@pytest.mark.usefixtures("in_bytes")
def test_outliers_keep_all_rows_in_bf16(outlier, every):
    rows = widened(mixed_rows.stored(thinned(0, 1, 3000, 70), BF16))
    rows[1::every] = outlier
    identity = Factored.of(sparse.eye_array(3000, dtype="f", format="csr"))
    expected = widened(mixed_rows.stored(np.float32(rows), BF16))
    np.testing.assert_array_equal(summed(identity, rows), expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("share", [1, 0.25])
def test_dense_products(shape, share):
    mixed_rows.check_products(backend, *shape, share)


@pytest.mark.parametrize("width", [64, 77, 130, 256])
def test_spmm_skips_rows_that_are_scaled_by_zero_in_a_long_row_too(width):
    dense, rows = thinned(0, 0.02, 500, 9000), thinned(1, 0.25, 9000, width)
    dense[3], rows[5], rows[6], scale = 1, 0, 1, thinned(2, 0.8, 9000)
    matrix = backend.resident(Factored.of(sparse.csr_array(dense)).scaled(columns=scale))
    expected, out = dense * scale @ rows.astype(float), np.empty((500, width), np.float32)
    rows[scale == 0, 0] = np.nan
    for add in (False, True):
        backend.spmm(matrix, rows, out, add=add)
        close(out, (1 + add) * expected)


@pytest.mark.parametrize("weight", [1, 1.0001])
def test_scales_replace_the_values_only_if_they_give_them_all(weight):
    rows, columns = thinned(0, 1, 30), thinned(1, 1, 50)
    dense = (thinned(2, 0.2, 30, 50) != 0) * rows[:, None] * columns
    dense[tuple(np.argwhere(dense)[7])] *= weight
    matrix = Factored.under_scales(sparse.csr_array(dense), rows, columns)
    for each, expected in [(matrix, dense), (matrix.transposed(), dense.T)]:
        assert each.weighted == (weight != 1)
        np.testing.assert_array_equal(each.whole.toarray(), expected)
