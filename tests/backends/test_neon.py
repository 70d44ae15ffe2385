"""The training kernels for Arm, under qemu, against this processor's, which other tests check."""

import subprocess

import numpy as np
import pytest

from tests.support import needs
from tests.support.launch import ROOT

FLAGS = ["-O2", "-fopenmp-simd", "-fno-math-errno", "-Wall", "-Werror", "-Wno-unused-function"]


def results(compiler, launcher, part, program):
    source, headers = ROOT / "tests/backends/kernels.c", ROOT / "snimpi/_core"
    command = [compiler, *FLAGS, f"-D{part}", "-I", headers, source, "-o", program, "-lm"]
    subprocess.run(command, check=True, timeout=200)
    done = subprocess.run([*launcher, program], check=True, capture_output=True, timeout=60)
    return np.frombuffer(done.stdout, np.float32), done.stderr.decode()


@pytest.mark.parametrize("part", ["ROWS", "ATTENTION"])
def test_neon_gives_the_same_results(part, tmp_path):
    compiler, emulator = needs.program("aarch64-linux-gnu-gcc"), needs.program("qemu-aarch64")
    launcher = [emulator, "-L", "/usr/aarch64-linux-gnu"]
    found, level = results(compiler, launcher, part, tmp_path / "arm")
    expected, _ = results(needs.program("gcc"), [], part, tmp_path / "here")
    assert level == "neon"
    assert np.isfinite(expected).all()
    assert np.count_nonzero(expected) > 20_000
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
