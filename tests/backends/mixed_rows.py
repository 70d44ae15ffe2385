"""Checks for any backend: rows in bf16, and factored matrices, against float64."""

from itertools import product

import numpy as np
from scipy import sparse

from snimpi.backends.base import BF16, Dropout, Norm
from snimpi.backends.factored import Factored
from tests.backends.test_cpu_kernels import close, normal, thinned
from tests.support.bf16 import narrowed, widened

TYPES = np.float32, BF16


def stored(array, dtype):
    return narrowed(array) if dtype == BF16 else array.copy()


def agrees(backend, found, expected):
    """Sums are in float32, so a result in bf16 is rounded just once."""
    error = 2**-8 if found.dtype == BF16 else 0
    atol = 2e-5 * max(1, abs(expected).max(initial=0))
    np.testing.assert_allclose(widened(backend.download(found)), expected, rtol=error, atol=atol)


def check_conversion(backend, width):
    rows = normal(0, 9, width)
    odd = np.array([0x3F808000, 0x3F818000, 0x7F800000, 0x80000000, 0x3F808001], np.uint32)
    rows[:5, -1] = odd.view(np.float32)  # ties down and up, infinity, -0, just past a tie
    half = backend.cast(backend.upload(rows), BF16)
    np.testing.assert_array_equal(backend.download(half), narrowed(rows))
    np.testing.assert_array_equal(backend.download(backend.cast(half)), widened(narrowed(rows)))
    nans = np.full((1, width), 0x7FFFFFFF, np.uint32).view(np.float32)
    assert np.isnan(widened(backend.download(backend.cast(backend.upload(nans), BF16)))).all()


def check_spmm(backend, width, nodes):
    rng = np.random.default_rng(width)
    pattern = rng.random((nodes, nodes)) < 3 / nodes
    pattern[5], pattern[6], pattern[7] = False, True, True  # an empty row, and long ones
    np.fill_diagonal(pattern, False)
    scales = normal(0, 2, nodes) * (rng.random((2, nodes)) < 0.7)
    scales[0, 5:8] = 1, 0.5, 0
    for number, (given, made) in enumerate(product(TYPES, TYPES)):
        edges = sparse.csr_array(pattern * (normal(1, nodes) if number % 3 else np.float32(1)))
        add, loops = number % 2 == 0, number != 1
        matrix = Factored.of(edges).with_loops() if loops else Factored.of(edges)
        whole = sparse.diags_array(scales[0]) @ (edges + loops * sparse.eye_array(nodes))
        rows, before = stored(normal(2, nodes, width), given), stored(normal(3, nodes, width), made)
        expected = whole @ (scales[1][:, None] * widened(rows).astype(float))
        rows[scales[1] == 0] = stored(np.float32([np.nan]), given)
        out, matrix = backend.upload(before.copy()), matrix.scaled(*scales)
        backend.spmm(backend.resident(matrix), backend.upload(rows), out, add=add)
        agrees(backend, out, expected + add * widened(before))


def check_products(backend, count, inner, width, share):
    rows, other = narrowed(thinned(0, share, count, inner)), narrowed(normal(1, count, width))
    weight = widened(narrowed(normal(2, inner, width)))  # which a GPU would round
    left, right = (widened(each).astype(float) for each in (rows, other))
    for made in TYPES:
        out = backend.upload(stored(widened(other), made))
        backend.matmul(backend.upload(rows), backend.upload(weight), out, add=True)
        agrees(backend, out, right + left @ weight)
        back = backend.empty(rows.shape, made)
        backend.matmul(backend.upload(other), backend.upload(weight), back, transpose=True)
        agrees(backend, back, right @ weight.T)
    backend.transposed_matmul(
        *map(backend.upload, (rows, other)), out := backend.empty(weight.shape)
    )
    agrees(backend, out, left.T @ right)


def check_row_kernels(backend, width, normed):
    """Against the float32 kernels on the same values; those are held against float64."""
    up, ids, results = backend.upload, backend.upload(np.arange(40)), []
    x, y = (narrowed(normal(seed, 40, width)) for seed in (0, 1))
    for dtype in TYPES:
        rows, gradient, out = (up(stored(widened(each), dtype)) for each in (x, y, y))
        backend.combine(0.3, rows, 2, up(widened(y)), out)
        backend.dropout(rows, Dropout(0.3, 5, ids), dropped := backend.empty(x.shape, dtype))
        (bias, gain, shift), sums = map(up, normal(2, 3, width)), backend.zeros((3, width))
        kept = backend.empty(x.shape, dtype), backend.empty(40)
        norm = Norm(gain, shift, sums[1], sums[2], *kept) if normed else None
        backend.activate(
            rows, bias, norm, Dropout(0.3, 7, ids), apart := backend.empty(x.shape, dtype)
        )
        backend.activate(rows, bias, norm, Dropout(0.3, 7, ids))
        assert np.array_equal(backend.download(apart), backend.download(rows))
        backend.activate_backward(gradient, rows, 0.3, norm, sums[0])
        results.append((out, dropped, rows, gradient, sums))
    exact = [backend.download(each) for each in results[0]]
    for found, expected in zip(results[1][:3], exact, strict=False):
        agrees(backend, found, expected)
    for found, expected in zip(results[1][3:], exact[3:], strict=True):
        close(widened(backend.download(found)), expected, 0.01)
