"""Label propagation: the inner loop of row ordering and of the streaming partitioner.

Each node has a size and a label, and a label's load is the size of its nodes. Ranks `propose`
moves for their own nodes, and each then `grant`s all ranks' moves in the same order.
"""

from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address) nogil

cdef enum:
    AHEAD = 24  # edges between asking for a cache line and using it

ctypedef fused index_t:
    int32_t
    int64_t

ctypedef fused label_t:
    int32_t
    int64_t


def propose(
    label_t[::1] labels,
    int64_t[::1] loads,
    float[::1] pull,
    int64_t first,
    const int64_t[::1] sizes,
    const index_t[::1] indptr,
    const index_t[::1] indices,
    const float[::1] weights,
    double crowding,
    double capacity,
):
    """Return a row (node, label, size) for each node of a CSR block that has a better label.

    A label scores the weight of the edges to it (positive; 1 each if `weights` is None), less
    `crowding` × its load × the node's size. No move takes a load past `capacity`. Each node sees
    the moves before it, but `labels`, `loads` and the zeros of `pull` end as they began.
    """
    cdef int64_t row, at, node, own, best, label, count, size, moved = 0
    cdef int64_t last = indices.shape[0] - 2 * AHEAD
    cdef double score, top
    cdef bint weighted = weights is not None
    cdef int64_t[::1] seen = np.empty(np.diff(indptr).max(initial=0) + 1, np.int64)
    cdef int64_t[:, ::1] moves = np.empty((indptr.shape[0], 3), np.int64)
    with nogil:
        for row in range(indptr.shape[0] - 1):
            node = first + row
            count = 0
            for at in range(indptr[row], indptr[row + 1]):
                if at < last:  # on a large graph, each step below misses the cache
                    prefetch(&labels[indices[at + 2 * AHEAD]])
                    label = labels[indices[at + AHEAD]]
                    prefetch(&pull[label])
                    prefetch(&loads[label])
                if indices[at] != node:
                    label = labels[indices[at]]
                    seen[count] = label
                    count += pull[label] == 0
                    pull[label] += weights[at] if weighted else 1
            own, size = labels[node], sizes[row]
            loads[own] -= size
            best, top = own, pull[own] - crowding * size * loads[own]
            for at in range(count):
                label = seen[at]
                score = pull[label]
                pull[label] = 0
                if score > top and loads[label] + size <= capacity:
                    score -= crowding * size * loads[label]
                    if score > top:
                        best, top = label, score
            loads[best] += size
            labels[node] = <label_t>best
            moves[moved, 0], moves[moved, 1], moves[moved, 2] = node, own, size
            moved += best != own
        for at in range(moved):
            node, own, size = moves[at, 0], moves[at, 1], moves[at, 2]
            moves[at, 1] = best = labels[node]
            labels[node] = <label_t>own
            loads[best] -= size
            loads[own] += size
    return np.asarray(moves)[:moved]


def grant(label_t[::1] labels, int64_t[::1] loads, const int64_t[:, ::1] moves, double capacity):
    """Make and count the moves, but for those to a label that others have filled or emptied.

    Two neighbours that want each other's labels so end up together, and do not swap for ever.
    """
    cdef int64_t at, node, label, size, granted = 0
    with nogil:
        for at in range(moves.shape[0]):
            node, label, size = moves[at, 0], moves[at, 1], moves[at, 2]
            if loads[label] and loads[label] + size <= capacity:
                loads[labels[node]] -= size
                loads[label] += size
                labels[node] = <label_t>label
                granted += 1
    return granted
