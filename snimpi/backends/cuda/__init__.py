"""The backend for NVIDIA GPUs: our own kernels through CuPy, and cuBLAS."""

from snimpi.backends.cuda.learning import Learning
from snimpi.backends.cuda.products import Products
from snimpi.backends.cuda.rows import Rows


class CudaBackend(Products, Rows, Learning):
    name = "cuda"
