"""The backend for NVIDIA GPUs: our own kernels through CuPy, and cuBLAS."""

from snimpi.backends.cuda.learning import CudaLearning
from snimpi.backends.cuda.pairs import CudaPairs
from snimpi.backends.cuda.products import CudaProducts
from snimpi.backends.cuda.rows import CudaRows


class CudaBackend(CudaProducts, CudaRows, CudaLearning, CudaPairs):
    name = "cuda"
