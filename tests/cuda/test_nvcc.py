"""nvcc takes each .cu file as it is, and says what its kernels need of a GPU."""

import re
import subprocess

import pytest

from tests.support.launch import ROOT
from tests.support.needs import program

KERNELS = ROOT / "snimpi" / "backends" / "cuda"


def nvcc(*arguments):
    command = [program("nvcc"), "-std=c++17", "-arch=sm_90", "-ftz=true", "-I", KERNELS, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done


def test_every_header_is_included_once():
    headers = sorted(KERNELS.glob("*.cuh"))
    assert headers
    assert [path.name for path in headers if "\n#pragma once\n" not in path.read_text()] == []


@pytest.mark.parametrize(("name", "most"), [("products", 56), ("attention", 72), ("codec", 56)])
def test_the_busiest_kernels_compile_as_they_are_and_keep_to_their_registers(name, most, tmp_path):
    log = nvcc("-cubin", "-Xptxas", "-v", "-o", tmp_path / "out", KERNELS / f"{name}.cu").stderr
    pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers([^\n]*)"
    found = {kernel: rest for kernel, *rest in re.findall(pattern, log, re.DOTALL)}
    assert len(found) >= 3
    assert "warning" not in log
    for kernel, (spilled, registers, memory) in found.items():
        assert int(registers) <= most, kernel
        assert int(spilled) <= 16, kernel
        assert ("smem" in memory) == (kernel in ("encode", "decode")), kernel  # the rotation's
