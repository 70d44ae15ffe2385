cdef extern from "simd/level.h" nogil:
    ctypedef int Level "enum simd_level"
    Level simd_detect()
    const char *simd_name(Level level)


cdef inline int threads_for(Py_ssize_t work, int threads) noexcept nogil:
    """Waking a thread costs more than a pass over a few thousand values."""
    return max(1, min(threads, work // 32768))


cdef inline Py_ssize_t share_start(Py_ssize_t count, int share, int shares) noexcept nogil:
    """Fixed shares, unlike a dynamic schedule, let sums repeat bit for bit."""
    return count * share // shares
