# ruff: noqa: N802, N803
import itertools

import numpy as np

from cupy import _machine, _memory, _streams
from cupy._machine import require

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
_modes, _handles = {}, itertools.count(1)


def create():
    _modes[handle := next(_handles)] = 0
    return handle


def destroy(handle):
    del _modes[handle]


def setMathMode(handle, mode):
    require(handle in _modes and mode in (0, 3), "unknown handle or mode")
    _modes[handle] = mode


def _matrix(address, rows, columns, stride):
    """Column-major, as in Fortran."""
    require(stride >= rows > 0 and columns > 0, "illegal size or leading dimension")
    span = _memory.span(address, 4 * (stride * (columns - 1) + rows))
    values = _memory.at(*span[1:], np.float32)
    return np.lib.stride_tricks.as_strided(values, (rows, columns), (4, 4 * stride)), span


def sgemm(handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
    _machine.counts["products"] += 1
    _machine.counts["tf32 products"] += _modes[handle] == 3
    a, a_span = _matrix(A, *((k, m) if transa else (m, k)), lda)
    b, b_span = _matrix(B, *((n, k) if transb else (k, n)), ldb)
    c, c_span = _matrix(C, m, n, ldc)
    require(not np.shares_memory(a, c) and not np.shares_memory(b, c), "C overlaps an operand")
    scale, kept = (_memory.at(address, 4, np.float32)[0] for address in (alpha, beta))

    def run():
        with np.errstate(all="ignore"):
            product = scale * ((a.T if transa else a) @ (b.T if transb else b))
            c[:] = product + kept * c if kept else product

    _streams.get_current_stream()._enqueue(run, [a_span, b_span], [c_span])
