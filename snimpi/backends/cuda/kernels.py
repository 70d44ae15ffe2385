"""Compiles a .cu file when it is first used, and launches its kernels with checked arguments."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from snimpi.backends.base import BF16

BLOCK = 128  # threads, as in common.cuh
MOST_THREADS = 1024  # in a block
WARP = 32
OPTIONS = ("--std=c++17",)
HEADERS = Path(__file__).parent

_TYPES: dict[str, Any] = {"void": None, "float": np.float32, "double": np.float64, "int": np.int32}
_TYPES |= {f"{u}int{n}_t": getattr(np, f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)}
_TYPES |= {"bool": np.bool_}


def quads(width: int) -> int:
    """The threads that share a row in a kernel that uses `Quad`."""
    return -(-width // 4)


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def source(path: Path, seen: set[str] | None = None) -> str:
    """The file with its headers written in, since CuPy's cache would miss a change to one."""
    included = set() if seen is None else seen

    def header(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return source(HEADERS / match[1], included)

    text = path.read_text("utf-8").replace("#pragma once\n", "")
    return re.sub(r'^#include "(.+)"$', header, text, flags=re.MULTILINE)


class Kernel:
    """CuPy passes whatever bytes it is given, so arguments are fitted to the declaration here."""

    def __init__(self, function: Any, declaration: str, block: int) -> None:
        self._function, self._block = function, block
        self._parameters = [
            (words[-1], _TYPES[words[0]], "*" in text, f"bool {words[-1]}_bf16" in declaration)
            for text in declaration.split(",")
            if (words := [word for word in re.findall(r"\w+", text) if word != "const"])
            and not words[-1].endswith("_bf16")
        ]

    def __call__(self, threads: int, *arguments: Any) -> None:
        """Queue at least `threads` threads on the current stream. None is a null pointer."""
        self.in_blocks(-(-threads // self._block), self._block, *arguments)

    def in_blocks(self, blocks: int, threads: int, *arguments: Any) -> None:
        """For a kernel that asks for its block's size: so many blocks of so many `threads`."""
        pairs = zip(arguments, self._parameters, strict=True)
        fitted = tuple(
            each for argument, parameter in pairs for each in _fitted(argument, *parameter)
        )
        if blocks:
            self._function((blocks,), (threads,), fitted)


def _fitted(argument: Any, name: str, kind: Any, pointer: bool, flagged: bool) -> list[Any]:
    if flagged:  # as bf16.cuh describes
        bf16 = getattr(argument, "dtype", None) == BF16
        return [*_fitted(argument, name, BF16 if bf16 else np.float32, True, False), np.bool_(bf16)]
    if not pointer:
        return [kind(argument)]
    if argument is None:
        return [np.uint64(0)]
    if not isinstance(argument, cupy.ndarray) or (kind and argument.dtype != kind):
        raise TypeError(f"`{name}` must be an array on the GPU, of the type that the kernel takes")
    return [argument]


class Kernels:
    """`Kernels(__file__).name` is the `KERNEL name(...)` of the .cu file beside that module.

    `macros` replace the defaults of those that the file leaves open, such as BLOCK.
    """

    def __init__(self, beside: str | Path, **macros: int) -> None:
        defined = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        self._source = defined + source(Path(beside).with_suffix(".cu"))
        self._block = macros.get("BLOCK", BLOCK)
        self._declarations = dict(re.findall(r"^KERNEL (\w+)\((.*?)\)", self._source, re.M | re.S))

    @cached_property
    def _module(self) -> Any:
        return cupy.RawModule(code=self._source, options=OPTIONS)

    def __getattr__(self, name: str) -> Kernel:
        if name not in self._declarations:
            raise AttributeError(name)
        kernel = Kernel(self._module.get_function(name), self._declarations[name], self._block)
        setattr(self, name, kernel)
        return kernel
