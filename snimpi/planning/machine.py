"""What this machine offers, a line of text for each part."""

import importlib.metadata
import os
import platform
import re
import resource
import warnings
from collections import Counter

from snimpi import __version__
from snimpi._core.kernels import simd_level
from snimpi.errors import InputError
from snimpi.predictor.doca import load_binding


def findings() -> dict[str, str]:
    cores = len(os.sched_getaffinity(0))
    return {
        "snimpi": f"{__version__} on Python {platform.python_version()}",
        "MPI": mpi_library() or "none: load your site's MPI, or `pip install mpich`",
        "CPU": f"{platform.machine()}, {cores} core(s), {simd_level()} kernels",
        "GPU": _gpus(),
        "NCCL": _nccl(),
        "DOCA": _doca(),
        "locked memory": _lock_limit(),
    }


def mpi_library() -> str | None:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    name, version = MPI.get_vendor()
    found = f"{name} {'.'.join(map(str, version))}, {MPI.COMM_WORLD.size} rank(s)"
    if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
        return found
    return f"{found}; without MPI_THREAD_MULTIPLE, so its transfers do not overlap the computing"


def cuda_conflict() -> str | None:
    """Describe installed packages that are built for different CUDA versions, if there are any.

    NCCL's wheels for CUDA 12 and 13 share a folder, so the one installed last replaces the other.
    """
    names = {(each.name or "").replace("_", "-") for each in importlib.metadata.distributions()}
    matches = (re.fullmatch(r"(?:cupy-cuda|nvidia-nccl-cu)(\d\d)x?", name) for name in names)
    versions = {match[0]: match[1] for match in matches if match}
    if len(set(versions.values())) < 2:
        return None
    return (
        f"{', '.join(sorted(versions))} are built for different versions of CUDA.\n"
        "In a fresh environment, install the extra cuda13 beside PyPI's torch, or cuda12 beside a "
        "torch that is built for CUDA 12."
    )


def _gpus() -> str:
    try:
        runtime = importlib.import_module("cupy").cuda.runtime
        devices = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
        names = Counter(device["name"].decode() for device in devices)
    except ModuleNotFoundError:
        return "none: CuPy is not installed (extras cuda12 and cuda13)"
    except (ImportError, RuntimeError) as error:
        return f"none: {_first_line(error)}"
    return ", ".join(f"{count} × {name}" for name, count in names.items()) or "none"


def _nccl() -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            version = importlib.import_module("cupy.cuda.nccl").get_version()
    except ModuleNotFoundError:
        return "none: CuPy is not installed"
    except (ImportError, RuntimeError, AttributeError):  # without the library, the module is empty
        return "none: libnccl does not load (extras cuda12 and cuda13 bring it)"
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def _doca() -> str:
    try:
        binding = load_binding()
        return f"{binding.VERSION}, DPUs at: {binding.devices() or 'none'}"
    except (InputError, OSError) as error:
        return f"none: {_first_line(error)}"


def _lock_limit() -> str:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return "unlimited" if limit == resource.RLIM_INFINITY else f"{limit / 2**20:g} MiB (ulimit -l)"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
