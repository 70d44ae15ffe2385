"""Label propagation: the inner loop of row ordering and of the streaming partitioner."""

from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address) nogil

cdef enum:
    AHEAD = 24  # edges between asking for a cache line and using it

ctypedef fused index_t:
    int32_t
    int64_t


cdef class Labelling:
    """Nodes with sizes, each under a label. A label's load is the size of its nodes."""

    cdef int64_t[::1] label
    cdef const double[::1] size
    cdef double[::1] load
    cdef float[::1] pull  # the edge weight from the node in hand to each label; zero in between
    cdef int64_t[::1] seen

    def __init__(self, int64_t[::1] labels, const double[::1] sizes, Py_ssize_t count):
        """`labels`, each below `count`, is changed in place."""
        self.label, self.size = labels, sizes
        self.load = np.bincount(labels, sizes, count).astype(np.float64)
        self.pull = np.zeros(count, np.float32)
        self.seen = np.empty(count + 1, np.int64)

    @property
    def loads(self):
        return np.asarray(self.load)

    def sweep(
        self,
        int64_t first,
        const index_t[::1] indptr,
        const index_t[::1] indices,
        const float[::1] weights,
        double crowding,
        double capacity,
    ):
        """Move each node of a CSR block to its best neighbouring label; count the moves.

        A label scores the weight of the edges to it (positive; 1 each if `weights` is None), less
        `crowding` × its load × the node's size. No move takes a load past `capacity`.
        """
        cdef int64_t row, at, node, own, best, label, count, moves = 0
        cdef int64_t last = indices.shape[0] - 2 * AHEAD
        cdef double size, score, top
        cdef bint weighted = weights is not None
        with nogil:
            for row in range(indptr.shape[0] - 1):
                node = first + row
                count = 0
                for at in range(indptr[row], indptr[row + 1]):
                    if at < last:  # on a large graph, each step below misses the cache
                        prefetch(&self.label[indices[at + 2 * AHEAD]])
                        label = self.label[indices[at + AHEAD]]
                        prefetch(&self.pull[label])
                        prefetch(&self.load[label])
                    if indices[at] != node:
                        label = self.label[indices[at]]
                        self.seen[count] = label
                        count += self.pull[label] == 0
                        self.pull[label] += weights[at] if weighted else 1
                own, size = self.label[node], self.size[node]
                self.load[own] -= size
                best, top = own, self.pull[own] - crowding * size * self.load[own]
                for at in range(count):
                    label = self.seen[at]
                    score = self.pull[label]
                    self.pull[label] = 0
                    if score > top and self.load[label] + size <= capacity:
                        score -= crowding * size * self.load[label]
                        if score > top:
                            best, top = label, score
                self.load[best] += size
                self.label[node] = best
                moves += best != own
        return moves
