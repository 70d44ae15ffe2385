# distutils: depends = snimpi/_core/cpu/spmm.h snimpi/_core/cpu/spmm_body.h
"""Sparse and dense matrix products."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from snimpi._core.rows cimport Rows, as_rows
from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for

import numpy as np
from scipy.linalg import cython_blas


cdef extern from "cpu/spmm.h" nogil:
    enum:
        SPARSE_BLOCK
        LINE_BYTES

    struct Packed "packed":
        const int32_t *slots
        char *lines
        int typical

    struct Product "spmm":
        const int64_t *starts
        const int32_t *columns
        int64_t entries
        const float *values
        const float *row_scale
        const float *column_scale
        bint loops
        Rows rows
        Rows out
        const uint8_t *present
        bint add
        Packed packed

    int32_t count_lines(Level level, Rows rows, int64_t i)
    void pack_row(Level level, Rows rows, int64_t i, float scale, char *slot)
    void spmm_rows(Level level, const Product *job, int64_t first, int64_t last)

cdef extern from "cpu/zero_skipping.h" nogil:
    enum:
        ROW_BLOCK
        LEAST_WIDTH

    struct Block "block":
        const float *values
        size_t count
        size_t width

    void sparse_matmul(Level level, Block sparse, Block full, float *out, bint add)
    void sparse_transposed_matmul(Level level, Block sparse, Block full, float *out)

cdef extern from "cpu/pairs.h" nogil:
    enum:
        PAIR_PANEL
        PAIR_DEPTH

    bint multiplies_pairs(Level level)
    void pair_rows(Rows rows, int64_t first, int64_t count, uint32_t *panels)
    void pair_matmul(Rows, int64_t, int64_t, uint32_t *, const uint32_t *, size_t, float *, bint)
    void pair_transposed_matmul(Rows, Rows, int64_t, int64_t, uint32_t *, uint32_t *, float *)

cdef extern from "cpu/blocks.h" nogil:
    float *load_block(Level level, Rows rows, int64_t first, int64_t count, float *buffer)
    void store_block(Level level, Rows rows, int64_t first, int64_t count, const float *place)


ctypedef void (*Sgemm)(
    const char *, const char *, int *, int *, int *, float *, const float *, int *,
    const float *, int *, float *, float *, int *,
) noexcept nogil

cdef enum:
    DENSE_BLOCK = 512  # rows whose product is still in cache when BLAS returns to add to it

cdef Level level = simd_detect()

LEAST_FULL_WIDTH = LEAST_WIDTH  # for skipping zeros
MULTIPLIES_PAIRS = multiplies_pairs(level)
PACKED_PANEL = (0, 64, 128)[level]  # columns that the registers hold; 0 if they cannot expand

# Taken at import, so that building needs no SciPy and any SciPy will do afterwards.
capsule = cython_blas.__pyx_capi__["sgemm"]
cdef Sgemm sgemm = <Sgemm> PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef const float *start_of(const float[::1] values) noexcept:
    if values is None:
        return NULL
    return &values[0]


cdef tuple pack(Product *job, empty, int threads):
    cdef int32_t[::1] slots = empty(job.rows.count + 1, np.int32)
    cdef Py_ssize_t i, count = job.rows.count
    slots[0] = 0
    for i in prange(count, nogil=True, schedule="static", num_threads=threads):
        slots[i + 1] = count_lines(level, job.rows, i)
        if job.column_scale and job.column_scale[i] == 0:
            slots[i + 1] = 0
    np.cumsum(slots, out=np.asarray(slots))
    cdef Py_ssize_t size = slots[count] + 1  # whole vectors are loaded, past the last value too
    cdef char[::1] lines = empty(size * LINE_BYTES, np.int8)
    for i in prange(count, nogil=True, schedule="static", num_threads=threads):
        if slots[i + 1] > slots[i]:
            pack_row(
                level, job.rows, i, job.column_scale[i] if job.column_scale else 1,
                &lines[<Py_ssize_t> slots[i] * LINE_BYTES],
            )
    job.packed = Packed(&slots[0], &lines[0], (slots[count] + count * 3 // 4) // count)
    return slots, lines


def spmm(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[::1] values, bint loops,
    const float[::1] row_scale, const float[::1] column_scale, rows, const uint8_t[::1] present,
    out, bint add, int threads, empty=None, span=slice(None),
):
    """`out` may be some adjacent columns of a wider array. Only its rows in `span` change.

    With a way to get `empty` buffers it packs `rows` first, which may then be such columns too.
    """
    cdef Product job = Product(
        &starts[0], &columns[0], columns.shape[0], start_of(values), start_of(row_scale),
        start_of(column_scale), loops, as_rows(rows, empty is not None), as_rows(out, True), NULL,
        add, Packed(NULL, NULL, 0),
    )
    cdef Py_ssize_t first, start, stop, count = job.out.count
    cdef int step = SPARSE_BLOCK
    start, stop, _ = span.indices(count)
    if present is not None:
        job.present = &present[0]
    threads = threads_for((job.entries + count) * job.out.width, threads)
    if empty is not None:
        _buffers = pack(&job, empty, threads)
    for first in prange(start, stop, step, nogil=True, schedule="dynamic", num_threads=threads):
        spmm_rows(level, &job, first, min(first + step, stop))


cdef void gemm(
    bint flip_a, bint flip_b, int m, int n, int k, const float *a, const float *b, float kept,
    float *out,
) noexcept nogil:
    """Row-major `out = kept * out + a @ b`, m × n, which column-major BLAS sees transposed."""
    cdef float one = 1
    cdef int a_stride = max(1, m if flip_a else k), b_stride = max(1, k if flip_b else n)
    cdef const char *forms = b"NT"
    if m and n:
        sgemm(
            forms + flip_b, forms + flip_a, &n, &m, &k, &one, b, &b_stride, a, &a_stride, &kept,
            out, &n,
        )


cdef float[:, :, ::1] buffers(Rows rows, int threads):
    """For each thread, room to widen a block."""
    return np.empty((threads, min(<int64_t> DENSE_BLOCK, rows.count) * rows.bf16, rows.width), "f")


# BLAS is held to one thread and called from ours, so that two thread pools never compete.

def matmul(
    rows, const float[:, ::1] weight, out, bint add, bint transpose, bint skip_zeros, int threads
):
    """The zeros are those of `rows`. Skipping them rules `transpose` out."""
    cdef Rows a = as_rows(rows, False), c = as_rows(out, False)
    threads = threads_for(a.count * (a.width + c.width), threads)
    cdef float[:, :, ::1] a_buffers = buffers(a, threads), c_buffers = buffers(c, threads)
    cdef Py_ssize_t first, count
    cdef int step = ROW_BLOCK if skip_zeros else <int> DENSE_BLOCK
    cdef float *left
    cdef float *sums
    for first in prange(0, a.count, step, nogil=True, schedule="guided", num_threads=threads):
        count = min(step, a.count - first)
        left = load_block(level, a, first, count, &a_buffers[threadid(), 0, 0])
        sums = load_block(level, c, first, count * add, &c_buffers[threadid(), 0, 0])
        if skip_zeros:
            sparse_matmul(
                level, Block(left, count, a.width), Block(&weight[0, 0], a.width, c.width),
                sums, add,
            )
        else:
            gemm(False, transpose, count, c.width, a.width, left, &weight[0, 0], add, sums)
        store_block(level, c, first, count, sums)


def transposed_matmuls(left, right, float[:, :, ::1] shares, bint skip_zeros):
    """Add `left.T @ right` over one thread's share of the rows to each of `shares`."""
    cdef Rows a = as_rows(left, False), b = as_rows(right, False)
    cdef int share, threads = shares.shape[0]
    cdef float[:, :, ::1] a_buffers = buffers(a, threads), b_buffers = buffers(b, threads)
    cdef Py_ssize_t first, last, count
    cdef Py_ssize_t step = <int64_t> DENSE_BLOCK if a.bf16 or b.bf16 else a.count
    cdef float *x
    cdef float *y
    for share in prange(threads, nogil=True, num_threads=threads):
        first = share_start(a.count, share, threads)
        last = share_start(a.count, share + 1, threads)
        while first < last:
            count = min(step, last - first)
            x = load_block(level, a, first, count, &a_buffers[share, 0, 0])
            y = load_block(level, b, first, count, &b_buffers[share, 0, 0])
            if skip_zeros:
                sparse_transposed_matmul(
                    level, Block(x, count, a.width), Block(y, count, b.width), &shares[share, 0, 0]
                )
            else:
                gemm(True, False, a.width, b.width, count, x, y, 1, &shares[share, 0, 0])
            first = first + count


cdef uint32_t[:, ::1] pair_buffers(int count, size_t rows, size_t width):
    """Each has room for so many rows in pairs, and starts on a cache line."""
    size = (rows + 1) // 2 * ((width + PAIR_PANEL - 1) // PAIR_PANEL * PAIR_PANEL)
    memory = np.zeros(count * size + 16, np.uint32)
    return memory[(64 - memory.ctypes.data % 64) // 4 :][: count * size].reshape(count, size)


def matmul_of_pairs(rows, weight, out, bint add, int threads):
    """As `matmul`, if `MULTIPLIES_PAIRS`. Both operands are bf16."""
    cdef Rows a = as_rows(rows, False), b = as_rows(weight, False), c = as_rows(out, False)
    cdef int step = 2 * PAIR_DEPTH
    threads = threads_for(a.count * (a.width + c.width), threads)
    cdef uint32_t[:, ::1] paired = pair_buffers(1, b.count, b.width)
    cdef uint32_t[:, ::1] a_buffers = pair_buffers(threads, step, a.width + 1)
    cdef float[:, :, ::1] c_buffers = buffers(c, threads)
    cdef Py_ssize_t first, count
    cdef float *sums
    pair_rows(b, 0, b.count, &paired[0, 0])
    for first in prange(0, a.count, step, nogil=True, schedule="guided", num_threads=threads):
        count = min(step, a.count - first)
        sums = load_block(level, c, first, count * add, &c_buffers[threadid(), 0, 0])
        pair_matmul(a, first, count, &a_buffers[threadid(), 0], &paired[0, 0], c.width, sums, add)
        store_block(level, c, first, count, sums)


def transposed_matmuls_of_pairs(left, right, float[:, :, ::1] shares):
    """As `transposed_matmuls`, if `MULTIPLIES_PAIRS`. Both operands are bf16."""
    cdef Rows a = as_rows(left, False), b = as_rows(right, False)
    cdef int share, threads = shares.shape[0], step = 2 * PAIR_DEPTH
    cdef uint32_t[:, ::1] a_buffers = pair_buffers(threads, step, a.width)
    cdef uint32_t[:, ::1] b_buffers = pair_buffers(threads, step, b.width)
    cdef Py_ssize_t first, last
    for share in prange(threads, nogil=True, num_threads=threads):
        first = share_start(a.count, share, threads)
        last = share_start(a.count, share + 1, threads)
        while first < last:
            pair_transposed_matmul(
                a, b, first, min(step, last - first), &a_buffers[share, 0], &b_buffers[share, 0],
                &shares[share, 0, 0],
            )
            first = first + step
