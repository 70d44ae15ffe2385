"""Compiles kernel source for the CPU against tests/cuda/shim, once for each distinct text."""

import ctypes
import fcntl
import functools
import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np

from cupy._arrays import ndarray
from cupy._machine import counts, require
from cupy._memory import span
from cupy._streams import get_current_stream

SHIM = Path(__file__).parents[2] / "shim"
CACHE = SHIM.parents[2] / "build" / "shim"
COMPILER = [
    "g++",
    "-x",
    "c++",
    "-std=c++17",
    "-O1",
    "-shared",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
]
# A misaligned access is fatal on a GPU. -Bsymbolic: a kernel's name may be one of libc's too.
KERNEL_FLAGS = ["-fsanitize=alignment", "-fno-sanitize-recover=all", "-Wl,-Bsymbolic"]


def _library(text, flags, mode=ctypes.RTLD_LOCAL):
    command = [*COMPILER, *flags, "-"]
    path = CACHE / f"{hashlib.sha256(f'{command}{text}'.encode()).hexdigest()[:24]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not path.exists():
            draft = path.with_suffix(".draft")
            done = subprocess.run([*command, "-o", draft], input=text.encode(), capture_output=True)
            require(done.returncode == 0, done.stderr.decode())
            draft.rename(path)
    return ctypes.CDLL(path, mode)


@functools.cache
def _launcher():
    text = (SHIM / "threads.cpp").read_text()
    launch = _library(text, ["-U_FORTIFY_SOURCE", "-O2"], ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_char_p
    return launch


class RawModule:
    def __init__(self, *, code=None, options=()):
        _launcher()
        names = re.findall(r"^KERNEL (\w+)", code, re.MULTILINE)
        exports = [f"SHIM_EXPORT({name})" for name in names]
        text = "\n".join([(SHIM / "cuda.h").read_text(), code, *exports])
        self._library = _library(text, KERNEL_FLAGS)

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        describe, self._call = library[f"describe_{name}"], library[f"call_{name}"]
        describe.restype = ctypes.c_char_p
        self._name, self._parameters = name, re.findall("..", describe().decode())

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        require(0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0, "bad grid")
        require(isinstance(args, tuple), "arguments come as one tuple")
        slots, spans = b"", {"r": [], "w": []}
        for argument, parameter in zip(args, self._parameters, strict=True):
            if isinstance(argument, ndarray):
                require(parameter[0] in spans, f"{self._name} takes no array there")
                if argument.nbytes:
                    spans[parameter[0]].append(span(argument.data.ptr, argument.nbytes))
                slots += np.uint64(argument.data.ptr).tobytes()
                continue
            require(isinstance(argument, np.generic), f"{self._name} got {type(argument)}")
            given = argument.dtype.str[1:]
            null = parameter[0] in spans and given == "u8" and argument == 0
            require(null or given == parameter, f"{self._name} takes {parameter}, not {given}")
            slots += argument.tobytes().ljust(8, b"\0")

        def run():
            fault = _launcher()(self._call, slots, blocks, threads)
            require(not fault, f"{self._name}: {fault}")

        counts["kernels"] += 1
        get_current_stream()._enqueue(run, spans["r"], spans["w"])
