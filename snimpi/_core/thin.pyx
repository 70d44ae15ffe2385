# distutils: depends = snimpi/_core/cpu/thin.h snimpi/_core/cpu/thin_body.h
"""Dense products that skip the zeros of their first operand."""

from cython.parallel cimport prange

from snimpi._core.simd cimport Level, share_start, simd_detect, threads_for


cdef extern from "cpu/thin.h" nogil:
    enum:
        THIN_BLOCK
        LEAST_WIDTH

    struct Block "block":
        const float *values
        size_t count
        size_t width

    void thin_times(Level level, Block thin, Block full, float *out, bint add)
    void thin_outer_sum(Level level, Block thin, Block full, float *out)


cdef Level level = simd_detect()

LEAST_FULL_WIDTH = LEAST_WIDTH


cdef Block block(const float[:, ::1] rows, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return Block(&rows[first, 0], min(last, rows.shape[0]) - first, rows.shape[1])


def matmul(
    const float[:, ::1] thin, const float[:, ::1] full, float[:, ::1] out, bint add, int threads
):
    cdef Py_ssize_t first, count = out.shape[0]
    cdef int step = THIN_BLOCK
    cdef Block whole = block(full, 0, full.shape[0])
    threads = threads_for(count * (thin.shape[1] + out.shape[1]), threads)
    for first in prange(0, count, step, nogil=True, schedule="guided", num_threads=threads):
        thin_times(level, block(thin, first, first + step), whole, &out[first, 0], add)


def outer_sums(const float[:, ::1] thin, const float[:, ::1] full, float[:, :, ::1] shares):
    """Overwrite each of `shares` with `thin.T @ full` over one thread's share of the rows."""
    cdef int share, threads = shares.shape[0]
    cdef Py_ssize_t first, last
    for share in prange(threads, nogil=True, num_threads=threads):
        first = share_start(thin.shape[0], share, threads)
        last = share_start(thin.shape[0], share + 1, threads)
        thin_outer_sum(
            level, block(thin, first, last), block(full, first, last), &shares[share, 0, 0]
        )
