"""The backend for CPUs: compiled kernels on OpenMP threads."""

from snimpi.backends.cpu.learning import Learning
from snimpi.backends.cpu.products import Products
from snimpi.backends.cpu.rows import Rows


class CpuBackend(Products, Rows, Learning):
    name = "cpu"
