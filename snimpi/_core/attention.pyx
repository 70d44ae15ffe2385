# distutils: extra_compile_args = -fno-trapping-math
"""Graph attention and its gradients. See snimpi.backends.attention for what each computes."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t

from snimpi._core.rows cimport Rows, as_rows
from snimpi._core.simd cimport Level, simd_detect, threads_for


cdef extern from "cpu/attention.h" nogil:
    struct Neighbours "neighbours":
        const int64_t *starts
        const int32_t *columns
        const float *values
        int64_t entries
        const uint8_t *present
        Rows rows
        const float *scalars
        bint all_count

    struct Job "attention":
        Neighbours near, far
        size_t heads, head_width
        bint add
        Rows own_rows, out
        const float *own_scores
        const uint8_t *own_present
        float *softmax
        float *score_gradient

    enum Pass "pass":
        ATTEND, TARGETS_BACKWARD, SOURCES_BACKWARD

    void attention_rows(Level level, Pass which, const Job *job, int64_t first, int64_t last)


cdef enum:
    BLOCK = 256

cdef Level level = simd_detect()
cdef Job BLANK  # all zeros, being static: a pass also looks at fields that it does not set


cdef const uint8_t *mask(const uint8_t[::1] present) noexcept:
    if present is None:
        return NULL
    return &present[0]


cdef float *start_of(float[:, ::1] rows) noexcept:
    return &rows[0, 0]


cdef Neighbours neighbours(edges, present, rows, scalars) except *:
    cdef const int64_t[::1] starts = edges.starts
    cdef const int32_t[::1] columns = edges.columns
    cdef const float[::1] values = edges.values
    return Neighbours(
        &starts[0], &columns[0], &values[0], columns.shape[0], mask(present),
        as_rows(rows, False), start_of(scalars), False,
    )


cdef Neighbours as_neighbours(sources) except *:
    if sources is None:
        return BLANK.far
    return neighbours(sources.edges, sources.present, sources.rows, sources.scores)


cdef void run(Pass which, Job *job, sources, Py_ssize_t count, int threads) except *:
    cdef Py_ssize_t block, width = sources.rows.shape[1], blocks = (count + BLOCK - 1) // BLOCK
    job.heads = sources.heads
    job.head_width = width // job.heads
    threads = threads_for((job.near.entries + count) * width, threads)
    for block in prange(blocks, nogil=True, schedule="dynamic", num_threads=threads):
        attention_rows(level, which, job, block * BLOCK, min((block + 1) * BLOCK, count))


def attend(sources, softmax, out, bint add, int threads):
    cdef Job job = BLANK
    job.near, job.add = as_neighbours(sources), add
    job.softmax, job.out = start_of(softmax), as_rows(out, False)
    run(ATTEND, &job, sources, len(out), threads)


def targets_backward(own, halo, gradient, softmax, score_gradient, int threads):
    cdef Job job = BLANK
    job.near, job.far = as_neighbours(own), as_neighbours(halo)
    job.own_rows, job.softmax = as_rows(gradient, False), start_of(softmax)
    job.score_gradient = start_of(score_gradient)
    run(TARGETS_BACKWARD, &job, own, len(gradient), threads)


def sources_backward(sources, gradient, softmax, score_gradient, out, int threads):
    cdef Job job = BLANK
    job.near = neighbours(sources.transposed, None, gradient, softmax)
    job.own_rows, job.own_scores = as_rows(sources.rows, False), start_of(sources.scores)
    job.own_present = mask(sources.present)
    job.score_gradient, job.out = start_of(score_gradient), as_rows(out, False)
    run(SOURCES_BACKWARD, &job, sources, len(out), threads)
