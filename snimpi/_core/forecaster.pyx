# distutils: sources = dpu/history.c dpu/forecasters.c dpu/blend.c
# distutils: extra_compile_args = -ffp-contract=off
"""The daemon's forecasters, run in this process and without the GIL."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

import numpy as np

from snimpi.errors import InputError


cdef extern from "history.h" nogil:
    enum: HISTORY_HEADER_BYTES
    struct history:
        uint32_t rows
        uint32_t width
    size_t history_bytes(uint32_t forecaster, uint32_t rows, uint32_t width)
    void history_init(history *, uint32_t forecaster, uint32_t rows, uint32_t width)
    const char *history_refusal(const history *own, const history *loaded)
    void history_push(history *, const float *rows, uint32_t epoch, int threads)
    void history_forecast(const history *, uint32_t epoch, float *out, int threads)

NAMES = ("hold", "trend", "trend-reuse", "holt", "auto")  # as numbered in history.c
HEADER_BYTES = HISTORY_HEADER_BYTES


def state_bytes(uint32_t rows, uint32_t width, str name):
    """The size of a forecaster's state."""
    cdef size_t size = history_bytes(NAMES.index(name), rows, width)
    if not size:
        raise InputError(f"A history of {rows} × {width} values is past 2^31 rows or 2^20 columns.")
    return size


def check_state(const uint8_t[::1] state, uint32_t rows, uint32_t width, str name):
    """Refuse a state that such a forecaster did not export."""
    cdef history own, loaded
    cdef const char *refusal = NULL
    if state.shape[0] >= HISTORY_HEADER_BYTES:
        history_init(&own, NAMES.index(name), rows, width)
        memcpy(&loaded, &state[0], HISTORY_HEADER_BYTES)
        refusal = history_refusal(&own, &loaded)
    if refusal == NULL and state.shape[0] != state_bytes(rows, width, name):
        refusal = "it has the wrong length"
    if refusal != NULL:
        raise InputError(
            f"The saved history does not fit `{name}` on {rows} × {width} values: "
            f"{refusal.decode()}.\nResume with the settings that saved it, or start afresh."
        )


cdef class Forecaster:
    """One history of float32 rows. Each call is done when it returns; one thread at a time."""

    cdef object state
    cdef history *header
    cdef str name
    cdef int threads

    def __cinit__(self, uint32_t rows, uint32_t width, str name, int threads=1):
        self.state = np.zeros(state_bytes(rows, width, name), np.uint8)
        cdef uint8_t[::1] memory = self.state
        self.header, self.name, self.threads = <history *>&memory[0], name, max(threads, 1)
        history_init(self.header, NAMES.index(name), rows, width)

    cdef check_shape(self, const float[:, ::1] rows):
        cdef Py_ssize_t count = self.header.rows
        if rows.shape[0] != count or rows.shape[1] != self.header.width:
            given = f"{rows.shape[0]} × {rows.shape[1]}"
            raise ValueError(f"expected {count} × {self.header.width} values, not {given}")

    def push(self, const float[:, ::1] rows not None, uint32_t epoch):
        self.check_shape(rows)
        with nogil:
            history_push(self.header, &rows[0, 0], epoch, self.threads)

    def forecast(self, uint32_t epoch, out=None):
        if out is None:
            out = np.empty((self.header.rows, self.header.width), np.float32)
        cdef float[:, ::1] rows = out
        self.check_shape(rows)
        with nogil:
            history_forecast(self.header, epoch, &rows[0, 0], self.threads)
        return out

    def export_state(self):
        return self.state.copy()

    def load_state(self, state):
        check_state(state, self.header.rows, self.header.width, self.name)
        self.state[:] = state
