# ruff: noqa: N802, N803
import itertools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cupy import _machine, _memory, _streams
from cupy._machine import require
from tests.support.bf16 import narrowed, widened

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


def _matrix(address, kind, rows, columns, stride):
    """Column-major, as in Fortran."""
    require(stride >= rows > 0 and columns > 0, "illegal size or leading dimension")
    dtype = np.dtype({0: np.float32, 14: np.uint16}[kind])
    span = _memory.span(address, dtype.itemsize * (stride * (columns - 1) + rows))
    steps = dtype.itemsize, dtype.itemsize * stride
    return as_strided(_memory.at(*span[1:], dtype), (rows, columns), steps), span


def gemmEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc,
    computeType, algo,
):  # fmt: skip
    _machine.counts["products"] += 1
    _machine.counts["tf32 products"] += _modes[handle] == 3
    supported = (Atype, Btype, Ctype) in [(0, 0, 0), (14, 14, 0), (14, 14, 14)]
    require(supported and (computeType, algo) == (68, -1), "CUBLAS_STATUS_NOT_SUPPORTED")
    a, a_span = _matrix(A, Atype, *((k, m) if transa else (m, k)), lda)
    b, b_span = _matrix(B, Btype, *((n, k) if transb else (k, n)), ldb)
    c, c_span = _matrix(C, Ctype, m, n, ldc)
    require(not np.shares_memory(a, c) and not np.shares_memory(b, c), "C overlaps an operand")
    scale, kept = (_memory.at(address, 4, np.float32)[0] for address in (alpha, beta))

    def run():
        with np.errstate(all="ignore"):
            product = scale * (widened(a.T if transa else a) @ widened(b.T if transb else b))
            result = product + kept * widened(c) if kept else product
            c[:] = narrowed(result) if Ctype else result

    _streams.get_current_stream()._enqueue(run, [a_span, b_span], [c_span])
