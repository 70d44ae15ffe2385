"""The CPU's kernels on bf16 and on factored matrices."""

import numpy as np
import pytest
from scipy import sparse

from snimpi.backends.factored import Factored
from tests.backends import mixed_rows
from tests.backends.test_cpu_kernels import backend, close, running, thinned  # noqa: F401


@pytest.mark.parametrize("width", [1, 5, 9, 47, 128, 145, 1100])
def test_rows_are_rounded_to_the_nearest_and_worked_on_as_floats(width):
    mixed_rows.check_conversion(backend, width)
    mixed_rows.check_row_kernels(backend, width, normed=False)
    mixed_rows.check_row_kernels(backend, width + 3, normed=True)


@pytest.mark.parametrize("width", [1, 5, 9, 47, 128, 145])
def test_factored_spmm_in_any_types(width):
    mixed_rows.check_spmm(backend, width, nodes=2200)


@pytest.mark.parametrize("shape", [(0, 3, 20), (1, 1, 1), (1300, 47, 130), (513, 300, 16)])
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
