"""What the real NVRTC and the real CuPy can confirm without a GPU."""

import functools
import importlib.metadata
import json

import pytest

from tests.cuda.gpu import REAL
from tests.support.launch import ROOT, finish, snimpi, start
from tests.support.needs import missing


@functools.cache
def ask(question, *arguments):
    done = finish(start(["-m", "tests.cuda.real_cupy", question, *arguments], cwd=ROOT))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(autouse=True, scope="module")
def installed():
    if not any(importlib.metadata.distributions(name="cupy-cuda13x")) and not REAL:
        missing("cupy-cuda13x is not installed")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_without_a_warning_or_an_atomic(architecture):
    made = ask("compile_kernels", architecture)
    assert {"backends/cuda/products.cu", "predictor/device.cu"} <= set(made)
    for path, each in made.items():
        assert each["compiled"] == each["declared"] != [], path
        assert not each["log"], path
        atomics = {name for name in each["instructions"] if name.startswith(("atom.", "red."))}
        assert atomics <= {"atom.shared.add.u32"}, path  # a count is the same in any order


def test_the_spmm_loads_16_bytes_and_exact_arithmetic_keeps_subnormals():
    made = ask("compile_kernels", "sm_80")
    loads = [name for name in made["backends/cuda/products.cu"]["instructions"] if "ld." in name]
    assert any(".v4." in name and "global" in name for name in loads)
    assert not any("local" in name for name in loads)
    assert {"add.rn.f32", "mul.rn.f32"} <= set(made["predictor/device.cu"]["instructions"])


@pytest.mark.skipif(REAL, reason="there is no stand-in to compare")
def test_the_stand_in_offers_nothing_that_cupy_lacks():
    ours = ask("stand_in_interface")
    real = ask("real_interface", *ours)
    assert len(ours) > 50
    if real["version"].startswith("13."):
        real["cupy.cuda:Stream"].append("priority=")  # which snimpi then leaves out
    differing = {name: (own, real[name]) for name, own in ours.items() if not fits(own, real[name])}
    assert not differing


def fits(own, real):
    """Our parameters are the real ones in their order, less some that are optional."""
    if not isinstance(own, list):
        return own == real
    return own == [name for name in real if name in own or not name.endswith("=")] and (
        own[:1] == real[: len(own[:1])]
    )


def test_without_a_gpu_cuda_is_refused_once_and_auto_never_imports_cupy(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = snimpi("train", "--device", "cuda", ranks=2, env=hidden, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("--device cuda needs GPUs, but rank 0 has no usable GPU: cuda") == 1
    assert "Traceback" not in done.stderr

    from snimpi.transport.gpus import has_driver

    if not has_driver():
        code = "import snimpi, sys; snimpi.train(epochs=1); sys.exit('cupy' in sys.modules)"
        assert finish(start(["-c", code], cwd=tmp_path)).returncode == 0
