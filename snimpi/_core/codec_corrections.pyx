# distutils: extra_compile_args = -ffp-contract=off -fno-trapping-math
"""The codec of `corrected`. No multiply-add is fused, so that every CPU decodes the same bits."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from snimpi._core.rows cimport Rows, as_rows
from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for

import numpy as np


cdef extern from "codec/corrections.h" nogil:
    struct Layout "layout":
        const int64_t *rows
        const int64_t *slots
        const int64_t *marks
        const int64_t *places
        const int64_t *ids

    struct Code "code":
        int width
        int padded
        int bits
        int rounds
        int stages
        float step
        float gain
        float use
        bint tracking
        uint64_t key

    struct Moves "moves":
        const int64_t *places
        const int32_t *peers
        const float *masses
        const float *shapes
        const int64_t *starts
        uint64_t key

    void move_rows(
        Level, Rows, const int32_t *, uint16_t *, Moves, const float *, int, int64_t, int64_t,
        uint8_t *, float *,
    )
    void score_rows(Level, Rows, const int32_t *, Rows, const float *, int64_t, int64_t, float *)
    void choose_rows(Level, const float *, Layout, int64_t, uint64_t, bint, uint8_t *, int32_t *)
    void read_marks(Layout, int64_t, const uint8_t *, int32_t *)
    void encode_slots(
        Level, Rows, const int32_t *, uint16_t *, const int32_t *, Layout, Code, int64_t,
        int64_t, uint8_t *, float *,
    )
    void decode_slots(
        Level, const uint8_t *, const int32_t *, Layout, Code, int64_t, int64_t, uint16_t *,
        uint16_t *, float *,
    )


cdef Level level = simd_detect()


cdef Layout as_layout(layout) except *:
    cdef const int64_t[::1] rows = layout.rows, slots = layout.slots, marks = layout.marks
    cdef const int64_t[::1] places = layout.places, ids = layout.ids
    return Layout(&rows[0], &slots[0], &marks[0], &places[0], &ids[0])


cdef Code as_code(code, uint64_t key) except *:
    return Code(
        code.width, code.padded, code.bits, code.rounds, code.stages, code.step, code.gain,
        code.use, code.tracking, key,
    )


cdef float[:, ::1] work_rows(Code code, int shares):
    """Two batches of 16 padded rows per thread, on cache lines of their own."""
    memory = np.empty(shares * 32 * code.padded + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + shares * 32 * code.padded].reshape(shares, -1)


def score(
    rows, const int32_t[::1] index, forecast, const float[::1] weights, float[::1] out, int threads
):
    cdef Rows own = as_rows(rows, False), guesses = as_rows(forecast, False)
    cdef Py_ssize_t count = out.shape[0], width = own.width
    cdef int share, shares = threads_for(count * width, threads)
    for share in prange(shares, nogil=True, num_threads=shares):
        score_rows(
            level, own, &index[0], guesses, &weights[0], share_start(count, share, shares),
            share_start(count, share + 1, shares), &out[0],
        )


def move(
    rows, const int32_t[::1] index, uint16_t[:, ::1] forecast, moves, uint64_t key,
    const float[:, ::1] shapes, const float[::1] weights, uint8_t[::1] message, float[::1] scores,
    int threads,
):
    cdef const int64_t[::1] places = moves.places, starts = moves.shapes
    cdef const int32_t[::1] peers = moves.peers
    cdef const float[::1] masses = moves.masses
    cdef Moves c_moves = Moves(&places[0], &peers[0], &masses[0], &shapes[0, 0], &starts[0], key)
    cdef Rows own = Rows(NULL, 0, 0, 0, False) if rows is None else as_rows(rows, False)
    cdef Py_ssize_t count = forecast.shape[0], width = forecast.shape[1]
    cdef int share, shares = threads_for(count * width, threads)
    for share in prange(shares, nogil=True, num_threads=shares):
        move_rows(
            level, own, &index[0], &forecast[0, 0], c_moves, &weights[0], width,
            share_start(count, share, shares), share_start(count, share + 1, shares), &message[0],
            &scores[0],
        )


def choose(
    const float[::1] scores, layout, uint64_t key, bint tracking, uint8_t[::1] message,
    int32_t[::1] chosen, int threads,
):
    cdef Layout c_layout = as_layout(layout)
    cdef Py_ssize_t peer, peers = len(layout.marks)
    threads = threads_for(16 * scores.shape[0], threads)
    for peer in prange(peers, nogil=True, schedule="dynamic", num_threads=threads):
        choose_rows(level, &scores[0], c_layout, peer, key, tracking, &message[0], &chosen[0])


def encode(
    rows, const int32_t[::1] index, uint16_t[:, ::1] forecast, const int32_t[::1] chosen, layout,
    code, uint64_t key, uint8_t[::1] message, int threads,
):
    cdef Rows own = as_rows(rows, False)
    cdef Layout c_layout = as_layout(layout)
    cdef Code c_code = as_code(code, key)
    cdef Py_ssize_t count = chosen.shape[0]
    cdef int share, shares = threads_for(8 * count * c_code.padded, threads)
    cdef float[:, ::1] work = work_rows(c_code, shares)
    for share in prange(shares, nogil=True, num_threads=shares):
        encode_slots(
            level, own, &index[0], &forecast[0, 0], &chosen[0], c_layout, c_code,
            share_start(count, share, shares), share_start(count, share + 1, shares), &message[0],
            &work[share, 0],
        )


def decode(
    const uint8_t[::1] message, layout, code, uint64_t key, uint16_t[:, ::1] rows,
    int32_t[::1] chosen, uint16_t[:, ::1] renewed, int threads,
):
    cdef Layout c_layout = as_layout(layout)
    cdef Code c_code = as_code(code, key)
    cdef Py_ssize_t peer, peers = len(layout.marks), count = chosen.shape[0]
    cdef int share, shares = threads_for(8 * count * c_code.padded, threads)
    cdef float[:, ::1] work = work_rows(c_code, shares)
    cdef uint16_t *kept = NULL if renewed is None else &renewed[0, 0]
    for peer in prange(peers, nogil=True, schedule="dynamic", num_threads=shares):
        read_marks(c_layout, peer, &message[0], &chosen[0])
    for share in prange(shares, nogil=True, num_threads=shares):
        decode_slots(
            level, &message[0], &chosen[0], c_layout, c_code, share_start(count, share, shares),
            share_start(count, share + 1, shares), &rows[0, 0], kept, &work[share, 0],
        )
