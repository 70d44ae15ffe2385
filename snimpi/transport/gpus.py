"""Finds each rank's GPU, and what MPI can do with it."""

import ctypes
import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from mpi4py import MPI

from snimpi.transport.communicator import Communicator

if TYPE_CHECKING:
    from snimpi.backends.cuda import CudaBackend

INSTALL = "Install CuPy and NCCL with `pip install 'snimpi[cuda12]'` or `'snimpi[cuda13]'`"


class UnusableError(Exception):
    """This rank has no GPU that works. The message gives the reason and the cure."""


@dataclass(frozen=True)
class Gpu:
    name: str
    address: tuple[int, str]  # the node, and the place on its PCI bus
    has_nccl: bool


def has_driver() -> bool:
    """Return whether there is an NVIDIA driver. Importing CuPy to ask would take a second."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def chosen_gpu(comm: Communicator) -> int | None:
    """Return this rank's current GPU; None if all ranks are still on GPU 0, the default."""
    try:
        from cupy.cuda import runtime

        number: int = runtime.getDevice()
    except Exception:  # `open_gpu` says what is wrong
        number = 0
    return number if any(comm.allgather(number)) else None


def open_gpu(
    comm: Communicator, tf32: bool, cleanup: ExitStack, chosen: int | None = None
) -> tuple["CudaBackend", Gpu]:
    """Open this rank's GPU. A node's ranks take the GPUs that they can see in turn."""
    try:
        from cupy.cuda import runtime

        number = comm.node_rank % runtime.getDeviceCount() if chosen is None else chosen
        from cupy.cuda import nccl

        from snimpi.backends.cuda import CudaBackend

        backend = CudaBackend(number)
        backend.tf32 = tf32
        cleanup.enter_context(backend.running())
        probe = backend.upload(np.ones((1, 1), np.float32))
        backend.combine(1, probe, 1, probe, probe)  # needs NVRTC, and one that knows this GPU
        backend.download(probe)
    except ImportError as error:
        raise UnusableError(f"{_gist(error)}.\n{INSTALL}") from error
    except Exception as error:  # CuPy's errors have no common base
        raise UnusableError(
            f"{_gist(error)}.\nCheck `nvidia-smi`, the job's --gpus and CuPy's CUDA version"
        ) from error
    name = runtime.getDeviceProperties(number)["name"].decode()
    address = comm.node_of[comm.rank], runtime.deviceGetPCIBusId(number)
    return backend, Gpu(name, address, nccl.available)


def mpi_is_cuda_aware() -> bool:
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray's switch
        return True
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def _gist(error: Exception) -> str:
    """Return an error's first real line, without CuPy's rules and pages of advice."""
    lines = [line for line in str(error).splitlines() if line.strip("= ")]
    return (lines or [type(error).__name__])[0].rstrip(".")
