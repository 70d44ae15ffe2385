# distutils: extra_compile_args = -fno-trapping-math
"""Kernels that work row by row."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from snimpi._core.rows cimport Rows, as_rows
from snimpi._core.simd cimport Level, share_start, simd_detect, simd_name, threads_for

import numpy as np


cdef extern from "cpu/rows.h" nogil:
    struct Dropout "dropout":
        uint64_t key
        const int64_t *node_ids
        int32_t threshold
        float scale

    struct Norm "norm":
        const float *gain
        const float *shift
        Rows standardised
        float *inverse_deviation

    uint64_t random_row(uint64_t key, int64_t node)
    float dropout_factor(Dropout dropout, uint64_t row, uint32_t column)
    void activate_rows(Level, Rows, Rows, int64_t, int64_t, const float *, Norm, Dropout)
    void activate_backward_rows(Level, Rows, Rows, int64_t, int64_t, float, Norm, float *)
    void dropout_rows(Level, Rows, Rows, int64_t, int64_t, Dropout)
    void combine_rows(Level, float, Rows, float, Rows, Rows, int64_t, int64_t)
    void copy_rows(Level, Rows, const int32_t *, Rows, const int32_t *, int64_t, int64_t)


cdef enum:
    SUM_BLOCK = 256  # rows summed in float32 before they join a float64 total
    PADDING = 16  # values between two threads' sums, to keep them on separate cache lines

cdef Level level = simd_detect()


def simd_level():
    return simd_name(level).decode()


cdef Dropout as_dropout(draw) except *:
    if draw is None:
        return Dropout(0, NULL, 0, 1)
    cdef const int64_t[::1] node_ids = draw.node_ids
    return Dropout(draw.key, &node_ids[0], int(draw.rate * 2**24), 1 / (1 - draw.rate))


cdef Norm as_norm(norm) except *:
    if norm is None:
        return Norm(NULL, NULL, Rows(NULL, 0, 0, 0, False), NULL)
    cdef float[::1] gain = norm.gain, shift = norm.shift, inverse = norm.inverse_deviation
    return Norm(&gain[0], &shift[0], as_rows(norm.standardised, False), &inverse[0])


def copy(rows, const int32_t[::1] sources, out, const int32_t[::1] targets, int threads):
    """Row `sources[i]` goes to row `targets[i]`; one or both lists are None, for row i."""
    cdef Rows given = as_rows(rows, True), result = as_rows(out, False)
    cdef const int32_t *source = NULL
    cdef const int32_t *target = NULL
    if sources is not None:
        source = &sources[0]
    if targets is not None:
        target = &targets[0]
    cdef Py_ssize_t count = result.count if targets is None else given.count
    cdef int share, shares = threads_for(count * result.width, threads)
    for share in prange(shares, nogil=True, num_threads=shares):
        copy_rows(
            level, given, source, result, target, share_start(count, share, shares),
            share_start(count, share + 1, shares),
        )


def combine(float a, x, float b, y, out, int threads):
    cdef Rows xs = as_rows(x, False), ys = as_rows(y, False), result = as_rows(out, False)
    cdef int share, shares = threads_for(result.count * result.width, threads)
    for share in prange(shares, nogil=True, num_threads=shares):
        combine_rows(
            level, a, xs, b, ys, result, share_start(result.count, share, shares),
            share_start(result.count, share + 1, shares),
        )


def add_row(const float[::1] row, float[:, ::1] out, int threads):
    cdef Py_ssize_t i, j
    threads = threads_for(out.shape[0] * out.shape[1], threads)
    for i in prange(out.shape[0], nogil=True, schedule="static", num_threads=threads):
        for j in range(out.shape[1]):
            out[i, j] += row[j]


def column_sums(const float[:, ::1] rows, int threads):
    cdef Py_ssize_t i, j, count = rows.shape[0], width = rows.shape[1]
    cdef int share, shares = threads_for(count * width, threads)
    totals = np.zeros((shares, width + PADDING))
    cdef double[:, ::1] total = totals
    for share in prange(shares, nogil=True, num_threads=shares):
        for i in range(share_start(count, share, shares), share_start(count, share + 1, shares)):
            for j in range(width):
                total[share, j] += rows[i, j]
    return totals.sum(0)[:width]


def activate(rows, const float[::1] bias, norm, draw, out, int threads):
    cdef Norm c_norm = as_norm(norm)
    cdef Dropout c_draw = as_dropout(draw)
    cdef Rows given = as_rows(rows, False), results = as_rows(out, False)
    cdef int share, shares = threads_for(given.count * given.width, threads)
    for share in prange(shares, nogil=True, num_threads=shares):
        activate_rows(
            level, given, results, share_start(given.count, share, shares),
            share_start(given.count, share + 1, shares), &bias[0], c_norm, c_draw,
        )


def activate_backward(gradient, rows, float scale, norm, int threads):
    """Return the gradients of the bias, the gain and the shift, one row each."""
    cdef Norm c_norm = as_norm(norm)
    cdef Rows gradients = as_rows(gradient, False), given = as_rows(rows, False)
    cdef Py_ssize_t first, last, j, count = given.count, width = given.width
    cdef int share, shares = threads_for(count * width, threads)
    totals = np.zeros((shares, 3 * width + PADDING))
    cdef double[:, ::1] total = totals
    cdef float[:, ::1] block = np.zeros_like(totals, np.float32)
    for share in prange(shares, nogil=True, num_threads=shares):
        first = share_start(count, share, shares)
        last = share_start(count, share + 1, shares)
        while first < last:
            activate_backward_rows(
                level, gradients, given, first, min(first + SUM_BLOCK, last), scale, c_norm,
                &block[share, 0],
            )
            for j in range(3 * width):
                total[share, j] += block[share, j]
                block[share, j] = 0
            first = first + SUM_BLOCK
    return totals.sum(0)[: 3 * width].reshape(3, width)


def dropout(rows, draw, out, int threads):
    cdef Dropout c_draw = as_dropout(draw)
    cdef Rows given = as_rows(rows, False), result = as_rows(out, False)
    cdef int share, shares = threads_for(given.count * given.width, threads)
    for share in prange(shares, nogil=True, num_threads=shares):
        dropout_rows(
            level, given, result, share_start(given.count, share, shares),
            share_start(given.count, share + 1, shares), c_draw,
        )


def sparse_dropout(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[::1] values, draw,
    float[::1] out, bint transposed, int threads,
):
    cdef Dropout c_draw = as_dropout(draw)
    cdef Py_ssize_t i, e, node, column
    threads = threads_for(values.shape[0], threads)
    for i in prange(starts.shape[0] - 1, nogil=True, schedule="guided", num_threads=threads):
        for e in range(starts[i], starts[i + 1]):
            node = columns[e] if transposed else i
            column = i if transposed else columns[e]
            out[e] = values[e] * dropout_factor(
                c_draw, random_row(c_draw.key, c_draw.node_ids[node]), column
            )
