"""The first step of `make gpu-check`: what this machine lacks, and how to bring it."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from tests.support.launch import ROOT, finish, start

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
UNUSED = ("pymetis", "pooch", "requests")  # the check neither calls METIS nor downloads
PACKAGES = [each.partition(">=")[0] for each in _PROJECT["dependencies"]]
PACKAGES = [name for name in PACKAGES if name not in UNUSED]
PACKAGES += ["setuptools", "Cython", "pytest", "pytest_timeout"]  # pip takes these names too
PATIENCE = 90  # seconds; a first import from a cold disk is slow
RANKS = """
from mpi4py import MPI
assert MPI.COMM_WORLD.size == 2, "mpirun and mpi4py's library are of different MPIs"
print(MPI.Get_library_version().splitlines()[0])
"""
GPU = """
from cupy.cuda import runtime
import cupy
assert runtime.getDeviceCount()
print(runtime.getDeviceProperties(0)["name"].decode(), "with CuPy", cupy.__version__)
"""
NCCL = "from cupy.cuda import nccl; assert nccl.available, 'CuPy cannot load it'; print('loads')"
TORCH = """
import torch
assert torch.cuda.is_available(), "this torch sees no GPU"
import torch_geometric
print("torch", torch.__version__, "and PyG", torch_geometric.__version__)
"""


def survey(wheels, torch_on_gpu=True):
    """A line on each need, and the names of those that are missing."""
    version = "{}.{}".format(*sys.version_info)
    platform = " ".join(f"--platform manylinux_2_{n}_{os.uname().machine}" for n in (28, 17))
    download = f"pip download --only-binary :all: --python-version {version} {platform} -d {wheels}"

    def carry(*names):
        return f"Where there is a network, run `{download} {' '.join(names)}`; bring that folder"

    absent = [name for name in PACKAGES if not importlib.util.find_spec(name)]
    on_path = shutil.which("mpirun")
    asked = {
        "GPU": start(["-c", GPU]),
        "NCCL": start(["-c", NCCL]),
        "MPI": on_path and start(["-c", RANKS], ranks=2),
        "torch": torch_on_gpu and start(["-c", TORCH]),
    }
    compiler = os.environ.get("CC", sysconfig.get_config_var("CC")).split()[0]
    found = {
        "packages": (not absent, ", ".join(absent) or "all there", carry(*absent)),
        "compiler": (*_program(compiler), "Install gcc, or name a C compiler in CC"),
        "Python.h": (
            Path(include := sysconfig.get_path("include"), "Python.h").exists(),
            include,
            "Install Python's headers (python3-dev)",
        ),
        "MPI": (*(_answer(asked["MPI"]) if on_path else _program("mpirun")), carry("mpich")),
        "GPU": (*_answer(asked["GPU"]), f"Check `nvidia-smi`. {carry('cupy-cuda13x')}"),
        "NCCL": (*_answer(asked["NCCL"]), carry("nvidia-nccl-cu13")),
        "torch": (
            *(_answer(asked["torch"]) if torch_on_gpu else (True, "on the CPU")),
            "Install a torch with CUDA, and torch-geometric",
        ),
        "sanitizer": (*_program("compute-sanitizer"), "Put the CUDA toolkit's bin on the PATH"),
    }
    lines = [
        f"{name}: {seen}" if there else f"{name} is MISSING: {seen}\n    {cure}."
        for name, (there, seen, cure) in sorted(found.items(), key=lambda each: each[1][0])
    ]
    return lines, [name for name, (there, *_) in found.items() if not there]


def _program(name):
    path = shutil.which(name)
    return bool(path), path or f"no {name} on the PATH"


def _answer(process):
    try:
        done = finish(process, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return False, f"no answer in {PATIENCE} s"
    lines = [
        line for line in (done.stderr if done.returncode else done.stdout).splitlines() if line
    ]
    errors = [line for line in lines if "Error" in line]
    return not done.returncode, " ".join((errors or lines or ["no output"])[-1].split())
