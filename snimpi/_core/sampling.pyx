"""Draws batches and neighbours. A call costs what its own nodes' edges do, on any graph."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint64_t

from snimpi._core.simd cimport threads_for

import numpy as np


cdef extern from "cpu/random.h" nogil:
    uint64_t random_row(uint64_t key, int64_t node)

cdef enum:
    ROUNDS = 6  # of the Feistel network
    ROWS_AT_ONCE = 64
    EDGE_WORK = 8  # against a pass over one value

cdef struct Draw:
    uint64_t ticket
    int64_t entry  # of the local edges, or the complement of one of the remote


def shuffled(int64_t start, int64_t stop, int64_t count, uint64_t key):
    """Return items `start` to `stop` of a keyed permutation of range(count), without the rest."""
    cdef int64_t[::1] out = np.empty(stop - start, np.int64)
    cdef int turn, half = (int(count).bit_length() + 1) // 2
    cdef uint64_t left, right, mask = (<uint64_t> 1 << half) - 1
    cdef int64_t place, item
    for place in range(start, stop):
        item = place
        while True:  # the network permutes a power of four, so it may step outside and back
            left, right = item >> half, item & mask
            for turn in range(ROUNDS):
                left, right = right, left ^ random_row(random_row(key, turn), right) & mask
            item = left << half | right
            if item < count:
                break
        out[place - start] = item
    return np.asarray(out)


cdef inline void offer(Draw *heap, int64_t size, uint64_t ticket, int64_t entry) noexcept nogil:
    """Keep the lowest tickets, in a heap whose root is the highest of them."""
    cdef int64_t at = 0, child = 1
    if ticket >= heap[0].ticket:
        return
    while child < size:
        child += child + 1 < size and heap[child + 1].ticket > heap[child].ticket
        if heap[child].ticket <= ticket:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = Draw(ticket, entry)


def choose(
    const int64_t[::1] local_starts, const int32_t[::1] local_columns,
    const int64_t[::1] remote_starts, const int32_t[::1] remote_columns,
    const int64_t[::1] own_ids, const int64_t[::1] halo_ids, const int32_t[::1] targets,
    int64_t fanout, uint64_t key, int threads,
):
    """Draw `fanout` edges into each target, uniformly and without replacement, or all it has.

    Each edge's ticket depends on the key and on the ids of its two ends, and the lowest win, so
    the draw is the same on any partition. Return the starts and entries of the local edges, the
    same for the remote edges, and each target's degree over its number of draws.
    """
    rows, local, remote = np.asarray(targets), np.asarray(local_starts), np.asarray(remote_starts)
    degrees = local[rows + 1] - local[rows] + remote[rows + 1] - remote[rows]
    counts = np.minimum(degrees, fanout)
    cdef int64_t[::1] starts = np.append(0, counts.cumsum())
    pairs = np.full((starts[len(rows)] + 1, 2), -1, np.int64)  # the highest ticket
    cdef int64_t[:, ::1] heaps = pairs
    cdef int64_t i, e, row, size, step = ROWS_AT_ONCE
    cdef uint64_t own
    cdef Draw *heap
    threads = threads_for(EDGE_WORK * degrees.sum(), threads)
    for i in prange(
        targets.shape[0], nogil=True, schedule="dynamic", chunksize=step, num_threads=threads
    ):
        row, heap, size = targets[i], <Draw *> &heaps[starts[i], 0], starts[i + 1] - starts[i]
        own = random_row(key, own_ids[row])
        for e in range(local_starts[row], local_starts[row + 1]):
            offer(heap, size, random_row(own, own_ids[local_columns[e]]) >> 1, e)
        for e in range(remote_starts[row], remote_starts[row + 1]):
            offer(heap, size, random_row(own, halo_ids[remote_columns[e]]) >> 1, ~e)
    entries, boosts = pairs[: len(pairs) - 1, 1], np.float32(degrees / np.maximum(counts, 1))
    near = entries >= 0
    near_starts = np.append(0, near.cumsum())[starts]
    return (near_starts, entries[near]), (starts - near_starts, ~entries[~near]), boosts


def take(
    const int64_t[::1] starts, const int32_t[::1] columns, const float[::1] values, bint loops,
    const float[::1] row_scale, const float[::1] column_scale, const int32_t[::1] targets,
    chosen, const float[::1] boosts, int threads,
):
    """Return the values, columns and starts of the targets' rows of a factored matrix.

    `chosen` holds the starts and entries that `choose` drew, or is None for all entries. These are
    multiplied by their target's boost. A loop is always kept, as it is.
    """
    cdef const int64_t[::1] entries = None
    rows = np.asarray(targets)
    if chosen is None:
        counts = np.asarray(starts)[rows + 1] - np.asarray(starts)[rows]
    else:
        counts, entries = np.diff(chosen[0]), chosen[1]
    cdef int64_t[::1] ends = np.append(0, (counts + loops).cumsum())
    cdef int32_t[::1] out_columns = np.empty(ends[len(rows)], np.int32)
    cdef float[::1] out_values = np.empty(ends[len(rows)], np.float32)
    cdef bint drawn = chosen is not None, weighted = values is not None
    cdef bint by_row = row_scale is not None, by_column = column_scale is not None
    cdef int64_t i, e, at, row, step = ROWS_AT_ONCE
    cdef float scale, boost
    threads = threads_for(EDGE_WORK * out_columns.shape[0], threads)
    for i in prange(
        targets.shape[0], nogil=True, schedule="dynamic", chunksize=step, num_threads=threads
    ):
        row = targets[i]
        scale = row_scale[row] if by_row else 1
        boost = scale * boosts[i] if drawn else scale
        for at in range(ends[i], ends[i + 1] - loops):
            e = entries[at - i * loops] if drawn else starts[row] + at - ends[i]
            out_columns[at] = columns[e]
            out_values[at] = boost * (values[e] if weighted else 1)
        if loops:
            out_columns[ends[i + 1] - 1] = row
            out_values[ends[i + 1] - 1] = scale
        if by_column:
            for at in range(ends[i], ends[i + 1]):
                out_values[at] = out_values[at] * column_scale[out_columns[at]]
    return np.asarray(out_values), np.asarray(out_columns), np.asarray(ends)
