"""A strict stand-in for the part of CuPy that snimpi uses. See tests/cuda/README.md."""

from cupy import cuda
from cupy._arrays import ascontiguousarray, ndarray
from cupy._kernels import RawKernel, RawModule

__all__ = ["RawKernel", "RawModule", "ascontiguousarray", "cuda", "ndarray"]
__version__ = "0+stand-in"
