"""nvcc takes each .cu file as it is, and says what its kernels need of a GPU."""

import re
import shutil
import subprocess

import pytest

from tests.support.launch import ROOT

KERNELS = ROOT / "snimpi" / "backends" / "cuda"


def nvcc(*arguments):
    command = ["nvcc", "-std=c++17", "-arch=sm_90", "-ftz=true", "-I", KERNELS, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done


def test_every_header_is_included_once():
    headers = sorted(KERNELS.glob("*.cuh"))
    assert headers
    assert [path.name for path in headers if "\n#pragma once\n" not in path.read_text()] == []


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
@pytest.mark.parametrize(("name", "most"), [("products", 64), ("attention", 72), ("codec", 56)])
def test_the_busiest_kernels_compile_as_they_are_and_keep_to_their_registers(name, most, tmp_path):
    log = nvcc("-cubin", "-Xptxas", "-v", "-o", tmp_path / "out", KERNELS / f"{name}.cu").stderr
    pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers([^\n]*)"
    found = {kernel: rest for kernel, *rest in re.findall(pattern, log, re.DOTALL)}
    assert len(found) >= 3
    assert "warning" not in log
    for kernel, (spilled, registers, memory) in found.items():
        assert int(registers) <= {"spmm": 48, "spmm_shifted": 56}.get(kernel, most), kernel
        assert int(spilled) <= 16, kernel
        assert ("smem" in memory) == (kernel in ("encode", "decode")), kernel  # the rotation's
