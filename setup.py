"""Builds the daemon and every Cython module in snimpi/_core, which names its C sources on top."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# No -march: the kernels pick their instruction set when they load.
COMPILE_FLAGS = ["-O3", "-g0", "-fopenmp", "-fno-math-errno"]
STRICT_FLAGS = ["-Wall", "-Wextra", "-Werror"] if os.environ.get("SNIMPI_WERROR") else []
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
# Cython's memoryview code is compiled once, into this module, and not into each of the others.
SHARED = "snimpi._core._cyutility"
JOBS = min(8, len(os.sched_getaffinity(0)))

# Modules that are built only where pkg-config finds these packages.
PACKAGES = {"doca": ["doca-common", "doca-comch"]}
# DOCA's own folders, as on Ubuntu and as on RHEL, come after those that the user names.
DOCA_DIR = Path(os.environ.get("DOCA_DIR", "/opt/mellanox/doca"))
DOCA_FOLDERS = [*DOCA_DIR.glob("lib/*/pkgconfig"), *DOCA_DIR.glob("lib64/pkgconfig")]
os.environ["PKG_CONFIG_PATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PKG_CONFIG_PATH"), *map(str, DOCA_FOLDERS)])
)
DAEMON = Path("snimpi/_core/snimpi-dpu")
# Cython sees only the headers that a module names, and not what those include.
INCLUDED = sorted(map(str, [*Path().glob("snimpi/_core/*/*.h"), *Path("dpu").rglob("*.[ch]")]))


def is_buildable(source: Path) -> bool:
    if source.stem not in PACKAGES:
        return True
    query = ["pkg-config", "--exists", *PACKAGES[source.stem]]
    return shutil.which(query[0]) is not None and subprocess.run(query).returncode == 0


def package_flags(source: Path, kind: str) -> list[str]:
    if source.stem not in PACKAGES:
        return []
    query = ["pkg-config", kind, *PACKAGES[source.stem]]
    return shlex.split(subprocess.check_output(query, text=True))


def extension(source: Path) -> Extension:
    return Extension(
        f"snimpi._core.{source.stem}",
        [str(source)],
        include_dirs=["snimpi/_core", "dpu"],
        depends=INCLUDED,
        extra_compile_args=COMPILE_FLAGS + STRICT_FLAGS + package_flags(source, "--cflags"),
        extra_link_args=["-fopenmp", *package_flags(source, "--libs")],
    )


class BuildWithDaemon(build_ext):
    """Puts the host's snimpi-dpu, which needs no DOCA, beside the extension modules."""

    def run(self) -> None:
        self.parallel = self.parallel or JOBS
        super().run()
        sources = sorted(map(str, Path("dpu").glob("*.c")))
        flags = ["-std=c11", "-ffp-contract=off", *COMPILE_FLAGS, *STRICT_FLAGS]
        built = Path(self.build_lib, DAEMON)
        newest = max(path.stat().st_mtime for path in Path("dpu").glob("*.[ch]"))
        if self.force or not built.exists() or built.stat().st_mtime < newest:
            objects = self.compiler.compile(sources, self.build_temp, extra_postargs=flags)
            self.compiler.link_executable(objects, str(built), extra_postargs=["-fopenmp"])
        if self.inplace:
            DAEMON.unlink(missing_ok=True)  # a running program cannot be overwritten
            shutil.copy(built, DAEMON)


if __name__ == "__main__":
    sources = filter(is_buildable, sorted(Path("snimpi/_core").glob("*.pyx")))
    extensions = [extension(source) for source in sources]
    shared = Extension(SHARED, ["build/cython/_cyutility.c"], extra_compile_args=["-O2", "-g0"])
    Path("build/cython").mkdir(parents=True, exist_ok=True)
    modules = cythonize(
        [*extensions, shared],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED,
        nthreads=JOBS,
    )
    setup(ext_modules=modules, cmdclass={"build_ext": BuildWithDaemon})
