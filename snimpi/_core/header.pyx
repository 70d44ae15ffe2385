# distutils: sources = dpu/history.c dpu/forecasters.c
# distutils: extra_compile_args = -ffp-contract=off
"""A history's header by itself, for blocks that live on a GPU.

It is a history of no rows, so the forecasters' own code keeps it and weighs the blocks.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from snimpi._core.forecaster import NAMES


cdef extern from "history.h":
    enum:
        HISTORY_HEADER_BYTES
        RING

    struct history:
        uint32_t forecaster, rows, width
        uint64_t pushes
        uint32_t epochs[RING]

    struct forecaster:
        uint32_t blocks
        bint ring
        void (*weigh)(const history *, uint32_t ahead, double *weights)

    const forecaster *forecaster_numbered(uint32_t number)
    void history_init(history *, uint32_t forecaster, uint32_t rows, uint32_t width)
    void history_push(history *, const float *rows, uint32_t epoch, int threads)


cdef extern from "blend.c":  # included, not linked, since this function is private to it
    void score_candidates(history *, uint32_t gap, double[RING][RING] products)


cdef class Header:
    cdef object memory
    cdef history *header
    cdef const forecaster *kind
    cdef uint32_t rows

    def __cinit__(self, uint32_t rows, uint32_t width, str name):
        self.memory = np.zeros(HISTORY_HEADER_BYTES, np.uint8)
        cdef uint8_t[::1] memory = self.memory
        self.header, self.rows = <history *>&memory[0], rows
        history_init(self.header, NAMES.index(name), 0, width)
        self.kind = forecaster_numbered(self.header.forecaster)

    @property
    def blocks(self):
        return self.kind.blocks

    @property
    def pushes(self):
        return self.header.pushes

    def block(self, uint32_t age):
        """The block of the push `age` before the newest, or of a forecaster's value and slope."""
        return (self.header.pushes - age) % RING if self.kind.ring else age

    def begin_push(self, uint32_t epoch):
        """Return the epochs since the newest push; 0 if this one starts the history afresh."""
        if epoch <= self.header.epochs[0]:
            history_init(self.header, self.header.forecaster, 0, self.header.width)
        return epoch - self.header.epochs[0] if self.header.pushes else 0

    def end_push(self, uint32_t epoch, triangle=None):
        """`triangle` holds, row by row, the lower triangle of `auto`'s products of differences."""
        cdef double products[RING][RING]
        cdef float no_rows = 0
        cdef int a, b
        if triangle is not None:
            for a in range(RING):
                for b in range(a + 1):
                    products[a][b] = products[b][a] = triangle[a * (a + 1) // 2 + b]
            score_candidates(self.header, epoch - self.header.epochs[0], products)
        history_push(self.header, &no_rows, epoch, 1)

    def terms(self, uint32_t epoch):
        """The forecast of `epoch`, as the blocks and weights to sum in this order."""
        cdef double weights[RING]
        cdef int age
        cdef uint32_t newest = self.header.epochs[0]
        if not self.header.pushes:
            return [(self.block(0), 1.0)]
        for age in range(RING):
            weights[age] = 0
        self.kind.weigh(self.header, epoch - newest if epoch > newest else 0, weights)
        return [(self.block(age), weights[age]) for age in range(RING) if not age or weights[age]]

    def export_state(self):
        state = self.memory.copy()
        cdef uint8_t[::1] exported = state
        (<history *>&exported[0]).rows = self.rows
        return state

    def load_state(self, const uint8_t[::1] state):
        """Take the header of a state that has passed `check_state`."""
        memcpy(self.header, &state[0], HISTORY_HEADER_BYTES)
        self.header.rows = 0
