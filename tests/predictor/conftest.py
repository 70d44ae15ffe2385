"""Builds of the daemon and the stand-in, each made once however many test processes there are."""

import fcntl
import os
import subprocess
import sys
import uuid

import pytest

from tests.predictor.bluefield import Rig
from tests.support import needs
from tests.support.launch import ROOT

SANITIZERS = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"
WATCHER = "../tests/predictor/overlap.c -Wl,--wrap=push_part,--wrap=forecast_part"
BUILD_BINDING = """
import sys
from pathlib import Path

import setup

module = setup.extension(Path("snimpi/_core/doca.pyx"))
assert setup.is_buildable(Path(module.sources[0]))
module.extra_compile_args.append("-O0")
out = sys.argv[1]
modules = setup.cythonize([module], build_dir=out, compiler_directives=setup.DIRECTIVES)
setup.setup(ext_modules=modules, script_args=["build_ext", "-b", out, "-t", out])
"""


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def once(name, command, **env):
        folder = base / name
        with (base / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "done").exists():
                words = [word.replace("{out}", str(folder)) for word in command]
                subprocess.run(words, cwd=ROOT, env=os.environ | env, check=True)
                (folder / "done").touch()
        return folder

    return once


def make_daemon(*words):
    return ["make", "-C", "dpu", "BUILD={out}", "SNIMPI_WERROR=1", *words]


@pytest.fixture(scope="session")
def stand_in(build):
    needs.program("pkg-config")
    return build("stand-in", ["make", "-C", "tests/doca", "BUILD={out}"])


@pytest.fixture(scope="session")
def sanitized_daemon(build, stand_in):
    command = make_daemon("DOCA=yes", f"CFLAGS={SANITIZERS}", f"LDFLAGS={WATCHER}")
    return build("sanitized", command, PKG_CONFIG_PATH=str(stand_in)) / "snimpi-dpu"


@pytest.fixture(scope="session")
def arm_command(build):
    compiler, emulator = needs.program("aarch64-linux-gnu-gcc"), needs.program("qemu-aarch64")
    program = build("aarch64", make_daemon("DOCA=no", f"CC={compiler}")) / "snimpi-dpu"
    return [emulator, "-L", "/usr/aarch64-linux-gnu", str(program)]


@pytest.fixture(scope="session")
def fuzzer(build):
    needs.program("clang")
    return build("fuzzer", make_daemon("fuzz")) / "fuzz"


@pytest.fixture
def rig(build, stand_in, sanitized_daemon, tmp_path):
    command = [sys.executable, "-c", BUILD_BINDING, "{out}"]
    binding = build("binding", command, PKG_CONFIG_PATH=str(stand_in), SNIMPI_WERROR="1")
    return Rig(
        stand_in, sanitized_daemon, binding / "snimpi/_core", tmp_path, uuid.uuid4().hex[:12]
    )
