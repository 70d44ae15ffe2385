import sys

import pytest

from snimpi.planning.machine import cuda_conflict
from tests.support.launch import snimpi


def test_doctor_says_when_mpi_lacks_threads():
    single, usual = (
        snimpi("doctor", env={"MPI4PY_RC_THREAD_LEVEL": level}).stdout
        for level in ("single", "multiple")
    )
    assert "without MPI_THREAD_MULTIPLE" in single
    assert ("rank(s)" in usual, "MPI_THREAD" in usual) == (True, False)


@pytest.mark.parametrize(
    ("installed", "agree"),
    [
        (["cupy_cuda13x", "nvidia_nccl_cu13", "torch"], True),
        (["cupy-cuda12x", "nvidia-nccl-cu12", "nvidia-cublas"], True),
        (["cupy-cuda12x", "nvidia-nccl-cu12", "nvidia-nccl-cu13"], False),
        (["cupy_cuda13x", "nvidia_nccl_cu12"], False),
    ],
)
def test_packages_for_two_versions_of_cuda_are_named(installed, agree, tmp_path, monkeypatch):
    for name in installed:
        (folder := tmp_path / f"{name}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    conflict = cuda_conflict()
    assert conflict is None if agree else "nvidia-nccl-cu12" in conflict
