"""bf16 in NumPy, by arithmetic on floats rather than by the kernels' tricks with bits."""

import numpy as np


def widened(array):
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def narrowed(array):
    fraction, exponent = np.frexp(np.asarray(array, np.float64))
    rounded = np.ldexp(np.round(fraction * 256) / 256, exponent).astype(np.float32)
    return (rounded.view(np.uint32) >> 16).astype(np.uint16)
