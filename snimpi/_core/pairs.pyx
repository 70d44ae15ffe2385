# distutils: extra_compile_args = -fno-trapping-math
"""Pairs of a query and a row, as a CSR pattern: their draws, scores, losses and ranks."""

from cython.parallel cimport prange, threadid
from libc.math cimport fabsf, log1pf, logf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from snimpi._core.simd cimport Level, simd_detect, threads_for

import numpy as np


cdef extern from "cpu/random.h" nogil:
    uint64_t random_row(uint64_t key, int64_t node)

cdef extern from "cpu/pairs.h" nogil:
    float exp_nonpositive(float)
    void dot_products(
        Level, const float *, const float *, size_t, const int32_t *, int64_t, int64_t, int64_t,
        float *,
    )
    float exponentials(Level, float *, int64_t, float *)
    int32_t halves_above(Level, const float *, int64_t, float, float)

cdef enum:
    SOFTMAX, BPR, BCE

cdef Level level = simd_detect()


def tickets(const int64_t[::1] first, const int64_t[::1] second, uint64_t key):
    """Return a number from 0 to 1 for each two ids, whichever of the two comes first."""
    cdef double[::1] out = np.empty(first.shape[0])
    cdef int64_t i
    for i in range(first.shape[0]):
        out[i] = random_row(random_row(key, min(first[i], second[i])), max(first[i], second[i]))
    return np.asarray(out) / 2.0**64


def scores(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[:, ::1] queries,
    const float[:, ::1] rows, float[::1] out, int threads,
):
    cdef int64_t i, entries = columns.shape[0], width = rows.shape[1]
    threads = threads_for(entries * width, threads)
    for i in prange(queries.shape[0], nogil=True, schedule="guided", num_threads=threads):
        dot_products(
            level, &queries[i, 0], &rows[0, 0], width, &columns[0], starts[i], starts[i + 1],
            entries, &out[0],
        )


cdef inline float softplus(float x, float *slope) noexcept nogil:
    cdef float small = exp_nonpositive(-fabsf(x))
    slope[0] = (<float> 1 if x > 0 else small) / (1 + small)
    return (x if x > 0 else 0) + log1pf(small)


cdef float query_loss(
    int kind, float *edges, int count, float *drawn, int negatives, float scale, float *pulls
) noexcept nogil:
    """Overwrite the scores of a query's edges and of its negatives with their slopes."""
    cdef float top, total = 0, loss = 0, pull = 0, slope = 0, mean = 1.0 / negatives
    cdef int i, j
    if kind == SOFTMAX:  # an edge against the logarithm of the negatives' summed exponentials
        top = exponentials(level, drawn, negatives, &total)
        top += logf(total)
        for i in range(count):
            loss += softplus(top - edges[i], &slope)
            edges[i], pull = -scale * slope, pull + scale * slope
        pull /= total
        for j in range(negatives):
            drawn[j] *= pull
    elif kind == BCE:
        for i in range(count):
            loss += softplus(-edges[i], &slope)
            edges[i] = -scale * slope
        for j in range(negatives):
            loss += count * mean * softplus(drawn[j], &slope)
            drawn[j] = count * mean * scale * slope
    else:
        memset(pulls, 0, negatives * sizeof(float))
        for i in range(count):
            pull = 0
            for j in range(negatives):
                loss += mean * softplus(drawn[j] - edges[i], &slope)
                pulls[j], pull = pulls[j] + mean * scale * slope, pull + mean * scale * slope
            edges[i] = -pull
        memcpy(drawn, pulls, negatives * sizeof(float))
    return loss


def loss(
    const int64_t[::1] starts, float[::1] edges, float[:, ::1] drawn, int kind, float scale,
    float[::1] out, int threads,
):
    cdef int64_t i, negatives = drawn.shape[1]
    cdef float[:, ::1] pulls = np.empty((threads, negatives), np.float32)
    threads = threads_for(drawn.shape[0] * negatives, threads)
    for i in prange(drawn.shape[0], nogil=True, schedule="guided", num_threads=threads):
        out[i] = query_loss(
            kind, &edges[starts[i]], starts[i + 1] - starts[i], &drawn[i, 0], negatives, scale,
            &pulls[threadid(), 0],
        )


def count_above(
    const float[:, ::1] scores, const int32_t[::1] queries, const float[:, ::1] bounds,
    int64_t[::1] halves, int threads,
):
    cdef int64_t i, width = scores.shape[1]
    threads = threads_for(queries.shape[0] * width, threads)
    for i in prange(queries.shape[0], nogil=True, num_threads=threads):
        halves[i] += halves_above(level, &scores[queries[i], 0], width, bounds[i, 0], bounds[i, 1])


def keep_best(
    const float[:, ::1] scores, const int64_t[::1] names, float[:, ::1] best, int64_t[:, ::1] named
):
    """Merge each row of `scores` into the falling row of `best`, and its `names` into `named`."""
    cdef int64_t i, j, at, last = best.shape[1] - 1
    with nogil:
        for i in range(scores.shape[0]):
            for j in range(scores.shape[1]):
                if scores[i, j] > best[i, last]:
                    at = last
                    while at and scores[i, j] > best[i, at - 1]:
                        best[i, at], named[i, at] = best[i, at - 1], named[i, at - 1]
                        at -= 1
                    best[i, at], named[i, at] = scores[i, j], names[j]
