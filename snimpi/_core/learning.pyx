# distutils: extra_compile_args = -fno-trapping-math
"""Losses and the optimiser's step."""

from cython.parallel cimport prange
from libc.math cimport fabsf, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t

from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for

import numpy as np


cdef extern from "cpu/learning.h" nogil:
    double softmax_rows(
        Level, float *, int, int64_t, int64_t, const int32_t *, const float *, float
    )
    double sigmoid_rows(
        Level, float *, int, int64_t, int64_t, const uint8_t *, const uint8_t *, const float *,
        float,
    )


cdef Level level = simd_detect()


def softmax_loss(
    float[:, ::1] logits, const int32_t[::1] labels, const float[::1] weights, float scale,
    int threads,
):
    cdef const float *weighting = NULL
    if weights is not None:
        weighting = &weights[0]
    cdef Py_ssize_t count = logits.shape[0]
    cdef int share, shares = threads_for(count * logits.shape[1], threads)
    cdef double[::1] losses = np.zeros(shares)
    for share in prange(shares, nogil=True, num_threads=shares):
        losses[share] = softmax_rows(
            level, &logits[0, 0], logits.shape[1], share_start(count, share, shares),
            share_start(count, share + 1, shares), &labels[0], weighting, scale,
        )
    return scale * sum(losses)


def sigmoid_loss(
    float[:, ::1] logits, const uint8_t[:, ::1] labels, const uint8_t[::1] counted,
    const float[:, ::1] weights, float scale, int threads,
):
    cdef const float *weighting = NULL
    if weights is not None:
        weighting = &weights[0, 0]
    cdef Py_ssize_t count = logits.shape[0]
    cdef int share, shares = threads_for(count * logits.shape[1], threads)
    cdef double[::1] losses = np.zeros(shares)
    for share in prange(shares, nogil=True, num_threads=shares):
        losses[share] = sigmoid_rows(
            level, &logits[0, 0], logits.shape[1], share_start(count, share, shares),
            share_start(count, share + 1, shares), &labels[0, 0], &counted[0], weighting, scale,
        )
    return scale * sum(losses)


def regression_loss(
    float[:, ::1] values, const float[:, ::1] targets, const uint8_t[::1] counted, bint absolute,
    float scale,
):
    cdef double loss = 0
    cdef float error
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(values.shape[0]):
            for j in range(values.shape[1]):
                error = values[i, j] - targets[i, j] if counted[i] else 0
                if absolute:
                    loss += fabsf(error)
                    values[i, j] = scale if error > 0 else -scale if error < 0 else 0
                else:
                    loss += error * error
                    values[i, j] = 2 * scale * error
    return scale * loss


def adam(
    float[::1] weights, const float[::1] gradient, float[::1] mean, float[::1] square,
    double rate, float weight_decay, long number,
):
    cdef float step = rate / (1 - 0.9**number), correction = 1 / sqrt(1 - 0.999**number)
    cdef float slope, mean_rate = 0.1, square_rate = 0.001, epsilon = 1e-8
    cdef Py_ssize_t i
    with nogil:
        for i in range(weights.shape[0]):
            slope = gradient[i] + weight_decay * weights[i]
            mean[i] += mean_rate * (slope - mean[i])
            square[i] += square_rate * (slope * slope - square[i])
            weights[i] -= step * mean[i] / (sqrtf(square[i]) * correction + epsilon)
