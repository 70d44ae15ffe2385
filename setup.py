"""Builds every Cython module in snimpi/_core; each names its C sources in its first lines."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march: the kernels pick their instruction set when they load.
COMPILE_FLAGS = ["-O3", "-g0", "-fopenmp", "-fno-math-errno"]
STRICT_FLAGS = ["-Wall", "-Wextra", "-Werror"] if os.environ.get("SNIMPI_WERROR") else []
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}


def extension(source: Path) -> Extension:
    return Extension(
        f"snimpi._core.{source.stem}",
        [str(source)],
        include_dirs=["snimpi/_core", "dpu"],
        extra_compile_args=COMPILE_FLAGS + STRICT_FLAGS,
        extra_link_args=["-fopenmp"],
    )


extensions = [extension(source) for source in sorted(Path("snimpi/_core").glob("*.pyx"))]
setup(ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=DIRECTIVES))
