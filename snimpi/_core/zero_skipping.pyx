# distutils: depends = snimpi/_core/cpu/zero_skipping.h snimpi/_core/cpu/zero_skipping_body.h
"""Dense products that skip the zeros of their first operand."""

from cython.parallel cimport prange

from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for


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


cdef Level level = simd_detect()

LEAST_FULL_WIDTH = LEAST_WIDTH


cdef Block block(const float[:, ::1] rows, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return Block(&rows[first, 0], min(last, rows.shape[0]) - first, rows.shape[1])


def matmul(
    const float[:, ::1] sparse, const float[:, ::1] full, float[:, ::1] out, bint add, int threads
):
    cdef Py_ssize_t first, count = out.shape[0]
    cdef int step = ROW_BLOCK
    cdef Block whole = block(full, 0, full.shape[0])
    threads = threads_for(count * (sparse.shape[1] + out.shape[1]), threads)
    for first in prange(0, count, step, nogil=True, schedule="guided", num_threads=threads):
        sparse_matmul(level, block(sparse, first, first + step), whole, &out[first, 0], add)


def transposed_matmuls(const float[:, ::1] sparse, const float[:, ::1] full, float[:, :, ::1] shares):
    """Overwrite each of `shares` with `sparse.T @ full` over one thread's share of the rows."""
    cdef int share, threads = shares.shape[0]
    cdef Py_ssize_t first, last
    for share in prange(threads, nogil=True, num_threads=threads):
        first = share_start(sparse.shape[0], share, threads)
        last = share_start(sparse.shape[0], share + 1, threads)
        sparse_transposed_matmul(
            level, block(sparse, first, last), block(full, first, last), &shares[share, 0, 0]
        )
