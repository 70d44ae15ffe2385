"""The backend for CPUs: compiled kernels on OpenMP threads."""

from snimpi.backends.cpu.learning import CpuLearning
from snimpi.backends.cpu.pairs import CpuPairs
from snimpi.backends.cpu.products import CpuProducts
from snimpi.backends.cpu.rows import CpuRows


class CpuBackend(CpuProducts, CpuRows, CpuLearning, CpuPairs):
    name = "cpu"
