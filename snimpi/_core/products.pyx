# distutils: depends = snimpi/_core/cpu/spmm.h snimpi/_core/cpu/spmm_body.h
"""Sparse and dense matrix products."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for

from scipy.linalg import cython_blas


cdef extern from "cpu/spmm.h" nogil:
    struct Product "spmm":
        const int64_t *starts
        const int32_t *columns
        const float *values
        int64_t entries
        const float *rows
        const uint8_t *present
        float *out
        size_t width
        size_t out_stride
        bint add

    void spmm_rows(Level level, const Product *job, int64_t first, int64_t last)


ctypedef void (*Sgemm)(
    const char *, const char *, int *, int *, int *, float *, const float *, int *,
    const float *, int *, float *, float *, int *,
) noexcept nogil

cdef enum:
    SPARSE_BLOCK = 64
    DENSE_BLOCK = 512  # rows whose product is still in cache when BLAS returns to add to it

cdef Level level = simd_detect()

# Taken at import, so that building needs no SciPy and any SciPy will do afterwards.
capsule = cython_blas.__pyx_capi__["sgemm"]
cdef Sgemm sgemm = <Sgemm> PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


def spmm(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[::1] values,
    const float[:, ::1] rows, const uint8_t[::1] present, float[:, :] out, bint add, int threads,
):
    """`out` may be some adjacent columns of a wider array."""
    cdef Py_ssize_t block, first, count = out.shape[0]
    cdef Py_ssize_t blocks = (count + SPARSE_BLOCK - 1) // SPARSE_BLOCK
    cdef Product job = Product(
        &starts[0], &columns[0], &values[0], columns.shape[0], &rows[0, 0], NULL, &out[0, 0],
        out.shape[1], out.strides[0] // sizeof(float), add,
    )
    if present is not None:
        job.present = &present[0]
    threads = threads_for((job.entries + count) * out.shape[1], threads)
    for block in prange(blocks, nogil=True, schedule="dynamic", num_threads=threads):
        first = block * SPARSE_BLOCK
        spmm_rows(level, &job, first, min(first + SPARSE_BLOCK, count))


def copy_columns(const float[:, ::1] rows, Py_ssize_t first, float[:, ::1] out, int threads):
    cdef Py_ssize_t i
    threads = threads_for(out.shape[0] * out.shape[1], threads)
    for i in prange(out.shape[0], nogil=True, schedule="static", num_threads=threads):
        memcpy(&out[i, 0], &rows[i, first], out.shape[1] * sizeof(float))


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


# BLAS is held to one thread and called from ours, so that two thread pools never compete.

def matmul(
    const float[:, ::1] rows, const float[:, ::1] weight, float[:, ::1] out, bint add,
    bint transpose, int threads,
):
    cdef Py_ssize_t block, first, count = out.shape[0]
    cdef Py_ssize_t blocks = (count + DENSE_BLOCK - 1) // DENSE_BLOCK
    threads = threads_for(count * (rows.shape[1] + out.shape[1]), threads)
    for block in prange(blocks, nogil=True, schedule="dynamic", num_threads=threads):
        first = block * DENSE_BLOCK
        gemm(
            False, transpose, min(<Py_ssize_t> DENSE_BLOCK, count - first), out.shape[1],
            rows.shape[1], &rows[first, 0], &weight[0, 0], add, &out[first, 0],
        )


def transposed_matmuls(const float[:, ::1] left, const float[:, ::1] right, float[:, :, ::1] shares):
    """Overwrite each of `shares` with `left.T @ right` over one thread's share of the rows."""
    cdef int share, threads = shares.shape[0]
    cdef Py_ssize_t first, count = left.shape[0]
    for share in prange(threads, nogil=True, num_threads=threads):
        first = share_start(count, share, threads)
        gemm(
            True, False, left.shape[1], right.shape[1],
            share_start(count, share + 1, threads) - first, &left[first, 0], &right[first, 0], 0,
            &shares[share, 0, 0],
        )
