"""Which DOCA the builds accept, and where they find it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.launch import ROOT

FINDS_DOCA = "import setup; assert setup.is_buildable(setup.Path('doca.pyx'))"


def compile_link(major, minor, compiler="cc"):
    version = [f"-DDOCA_VERSION_MAJOR={major}", f"-DDOCA_VERSION_MINOR={minor}"]
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-Itests/doca/include"]
    command = [compiler, *flags, *version, *ROOT.glob("dpu/doca/*.c")]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)


def test_doca_2_9_is_the_oldest_accepted():
    accepted = compile_link(2, 9, needs.program("aarch64-linux-gnu-gcc"))
    assert accepted.returncode == 0, accepted.stderr
    assert "needs DOCA 2.9 or later" in compile_link(2, 8).stderr


@pytest.mark.parametrize("folder", ["lib64/pkgconfig", "lib/aarch64-linux-gnu/pkgconfig"])
def test_doca_is_found_as_rhel_and_ubuntu_install_it(stand_in, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    for module in stand_in.glob("*.pc"):
        shutil.copy(module, tmp_path / folder)
    env = os.environ | {"DOCA_DIR": str(tmp_path), "PKG_CONFIG_PATH": "/absent"}
    assert b"-ldoca_stand_in" in subprocess.check_output(["make", "-nC", "dpu"], cwd=ROOT, env=env)
    subprocess.run([sys.executable, "-c", FINDS_DOCA], cwd=ROOT, env=env, check=True)
