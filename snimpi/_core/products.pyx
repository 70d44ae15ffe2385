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

    struct Product "spmm":
        const int64_t *starts
        const int32_t *columns
        const float *values
        const float *row_scale
        const float *column_scale
        bint loops
        Rows rows
        Rows out
        const uint8_t *present
        bint add

    void spmm_rows(Level level, const Product *job, int64_t first, int64_t last)

cdef extern from "cpu/panels.h" nogil:
    enum:
        PANEL_BLOCK
        LINE_BYTES

    struct Panel "panel":
        uint32_t *values
        size_t column, count, words
        const float *steps

    void raise_tops(Level level, const Product *job, int64_t first, int64_t last, uint32_t *tops)
    void fill_panel(Level level, const Product *job, Panel panel, int64_t first, int64_t last)
    void sum_panel(Level level, const Product *job, Panel panel, int64_t first, int64_t last)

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

cdef extern from "cpu/tiles.h" nogil:
    enum:
        TILE_COLUMNS
        TILED_BLOCK

    bint multiplies_words(Level level, bint bf16)
    void lay_out(Rows rows, int64_t first, int64_t count, uint32_t *panels)
    void tiled_matmul(
        Rows, int64_t, int64_t, uint32_t *, const uint32_t *, Rows, float *, bint, bint
    )
    void tiled_transposed_matmul(
        Rows, Rows, int64_t, int64_t, uint32_t *, uint32_t *, float *, bint
    )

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
TILED_TYPES = [np.dtype(each) for each in "fH" if multiplies_words(level, each == "H")]

# Taken at import, so that building needs no SciPy and any SciPy will do afterwards.
capsule = cython_blas.__pyx_capi__["sgemm"]
cdef Sgemm sgemm = <Sgemm> PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef const float *start_of(const float[::1] values) noexcept:
    if values is None:
        return NULL
    return &values[0]


cdef rows_in_use(scale, present):
    """A row that is scaled by 0 may hold anything, as an absent one may."""
    if scale is None or np.all(scale):
        return present
    kept = np.not_equal(scale, 0).view(np.uint8)
    return kept if present is None else np.minimum(kept, present)


def column_tops(rows, const float[::1] scale, const uint8_t[::1] present, int threads):
    """Return each column's largest size among the scaled bf16 rows, or NaN if it has one."""
    cdef Rows given = as_rows(rows, False)
    cdef Product job = Product(
        NULL, NULL, NULL, NULL, start_of(scale), False, given, given, NULL, False
    )
    cdef int share
    present = rows_in_use(scale, present)
    if present is not None:
        job.present = &present[0]
    cdef int64_t count = job.rows.count
    cdef uint32_t[:, ::1] tops = np.zeros((threads, job.rows.width + LINE_BYTES), np.uint32)
    for share in prange(threads, nogil=True, num_threads=threads):
        raise_tops(
            level, &job, share_start(count, share, threads), share_start(count, share + 1, threads),
            &tops[share, 0],
        )
    return np.max(tops, 0)[: job.rows.width].view(np.float32)


def spmm(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[::1] values, bint loops,
    const float[::1] row_scale, const float[::1] column_scale, rows, const uint8_t[::1] present,
    out, bint add, int threads, span=slice(None), uint32_t[:, ::1] panel=None,
    const float[::1] steps=None,
):
    """`out` may be some adjacent columns of a wider array. Only its rows in `span` change.

    Given a `panel` of one or two cache lines for each of the `rows`, the sum goes by way of that.
    Given `steps` for all columns too, padded by a line, the panel holds bytes.
    """
    cdef Product job = Product(
        &starts[0], &columns[0], start_of(values), start_of(row_scale), start_of(column_scale),
        loops, as_rows(rows, False), as_rows(out, True), NULL, add,
    )
    cdef Py_ssize_t first, start, stop, count = job.out.count
    cdef int step = SPARSE_BLOCK
    start, stop, _ = span.indices(count)
    present = rows_in_use(column_scale, present)
    if present is not None:
        job.present = &present[0]
    threads = threads_for((columns.shape[0] + count) * job.out.width, threads)
    if panel is not None:
        by_panels(&job, &panel[0, 0], panel.shape[1], start_of(steps), threads)
        return
    for first in prange(start, stop, step, nogil=True, schedule="dynamic", num_threads=threads):
        spmm_rows(level, &job, first, min(first + step, stop))


cdef void by_panels(
    const Product *job, uint32_t *values, size_t words, const float *steps, int threads
) noexcept nogil:
    cdef int64_t first, sources = job.rows.count, targets = job.out.count
    cdef size_t size = 1 if steps else 2 if job.rows.bf16 else 4
    cdef int step = PANEL_BLOCK
    cdef Panel panel = Panel(values, 0, 0, 0, steps)
    while panel.column < job.rows.width:
        panel.count = min(4 * words // size, job.rows.width - panel.column)
        panel.words = (panel.count * size + LINE_BYTES - 1) // LINE_BYTES * LINE_BYTES // 4
        for first in prange(0, sources, step, schedule="static", num_threads=threads):
            fill_panel(level, job, panel, first, min(first + step, sources))
        for first in prange(0, targets, step, schedule="dynamic", num_threads=threads):
            sum_panel(level, job, panel, first, min(first + step, targets))
        panel.column += panel.count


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


cdef uint32_t[:, ::1] word_buffers(int count, size_t rows, Rows like):
    """Each has room for so many rows, laid out, and starts on a cache line."""
    depth = (rows + 1) // 2 if like.bf16 else rows
    size = depth * ((like.width + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS)
    memory = np.zeros(count * size + 16, np.uint32)
    return memory[(64 - memory.ctypes.data % 64) // 4 :][: count * size].reshape(count, size)


def matmul_by_tiles(rows, weight, out, bint add, bint skip_zeros, int threads):
    """As `matmul`, for operands of one type among `TILED_TYPES`. Only bf16 may skip zeros."""
    cdef Rows a = as_rows(rows, False), b = as_rows(weight, False), c = as_rows(out, False)
    cdef int step = TILED_BLOCK
    threads = threads_for(a.count * (a.width + c.width), threads)
    cdef uint32_t[:, ::1] panels = word_buffers(1, b.count, b)
    cdef uint32_t[:, ::1] a_buffers = word_buffers(threads, step, a)
    cdef float[:, :, ::1] c_buffers = buffers(c, threads)
    cdef Py_ssize_t first, count
    cdef float *sums
    lay_out(b, 0, b.count, &panels[0, 0])
    for first in prange(0, a.count, step, nogil=True, schedule="guided", num_threads=threads):
        count = min(step, a.count - first)
        sums = load_block(level, c, first, count * add, &c_buffers[threadid(), 0, 0])
        tiled_matmul(
            a, first, count, &a_buffers[threadid(), 0], &panels[0, 0], c, sums, add, skip_zeros
        )
        store_block(level, c, first, count, sums)


def transposed_matmuls_by_tiles(left, right, float[:, :, ::1] shares, bint skip_zeros):
    """As `transposed_matmuls`, for operands of one type among `TILED_TYPES`."""
    cdef Rows a = as_rows(left, False), b = as_rows(right, False)
    cdef int share, threads = shares.shape[0], step = TILED_BLOCK
    cdef uint32_t[:, ::1] a_buffers = word_buffers(threads, step, a)
    cdef uint32_t[:, ::1] b_buffers = word_buffers(threads, step, b)
    cdef Py_ssize_t first, last
    for share in prange(threads, nogil=True, num_threads=threads):
        first = share_start(a.count, share, threads)
        last = share_start(a.count, share + 1, threads)
        while first < last:
            tiled_transposed_matmul(
                a, b, first, min(step, last - first), &a_buffers[share, 0], &b_buffers[share, 0],
                &shares[share, 0, 0], skip_zeros,
            )
            first = first + step
