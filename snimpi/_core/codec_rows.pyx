# distutils: extra_compile_args = -ffp-contract=off -fno-trapping-math
"""What `quantized` and `sampled` do to rows."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from snimpi._core.rows cimport Rows, as_rows
from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for

import numpy as np


cdef extern from "codec/quantize.h" nogil:
    struct Quantized "quantized":
        const uint8_t *bits
        const int64_t *places
        uint8_t *message
        int width

    void quantize_rows(
        Level, const float *, const int32_t *, Quantized, uint64_t, int64_t, int64_t, int32_t *
    )
    void dequantize_rows(Level, Quantized, int64_t, int64_t, float *, int32_t *)


cdef extern from "simd/rows.h" nogil:
    float widened(uint16_t)


cdef enum:
    PADDING = 32  # values after each thread's row: room to pack, and a cache line

cdef Level level = simd_detect()


def quantize(
    const float[:, ::1] rows, const int32_t[::1] index, const uint8_t[::1] bits,
    const int64_t[::1] places, uint64_t key, uint8_t[::1] message, int threads,
):
    cdef Quantized job = Quantized(&bits[0], &places[0], &message[0], rows.shape[1])
    cdef Py_ssize_t count = index.shape[0]
    cdef int share, shares = threads_for(count * job.width, threads)
    cdef int32_t[:, ::1] work = np.empty((shares, job.width + PADDING), np.int32)
    for share in prange(shares, nogil=True, num_threads=shares):
        quantize_rows(
            level, &rows[0, 0], &index[0], job, key, share_start(count, share, shares),
            share_start(count, share + 1, shares), &work[share, 0],
        )


def dequantize(
    uint8_t[::1] message, const uint8_t[::1] bits, const int64_t[::1] places, float[:, ::1] out,
    int threads,
):
    cdef Quantized job = Quantized(&bits[0], &places[0], &message[0], out.shape[1])
    cdef Py_ssize_t count = out.shape[0]
    cdef int share, shares = threads_for(count * job.width, threads)
    cdef int32_t[:, ::1] work = np.empty((shares, job.width + PADDING), np.int32)
    for share in prange(shares, nogil=True, num_threads=shares):
        dequantize_rows(
            level, job, share_start(count, share, shares), share_start(count, share + 1, shares),
            &out[0, 0], &work[share, 0],
        )


def pick(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[::1] values,
    const int32_t[::1] index, const float[::1] scales, rows, float[:, ::1] out, int threads,
):
    cdef Rows own = as_rows(rows, False)
    cdef Py_ssize_t i, e, j, width = out.shape[1]
    cdef float weight
    cdef float *total
    threads = threads_for(index.shape[0] * width, threads)
    for i in prange(index.shape[0], nogil=True, schedule="guided", num_threads=threads):
        total = &out[i, 0]
        for j in range(width):
            total[j] = 0
        for e in range(starts[index[i]], starts[index[i] + 1]):
            weight = scales[i] * values[e]
            if own.bf16:
                for j in range(width):
                    total[j] += weight * widened((<uint16_t *>own.values)[columns[e] * width + j])
            else:
                for j in range(width):
                    total[j] += weight * (<float *>own.values)[columns[e] * width + j]
