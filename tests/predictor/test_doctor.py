import contextlib
import io
import sys
from types import SimpleNamespace

import pytest

from snimpi._core.kernels import simd_level
from snimpi.cli.main import main
from tests.predictor.support import in_child
from tests.support.launch import snimpi


def doctor(*flags):
    """The command's status and all that it prints."""
    sys.argv[1:], printed = ["doctor", *flags], io.StringIO()
    with (
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return ending.value.code, printed.getvalue()


def test_each_rank_reports_its_round_trip():
    done = snimpi("doctor", "--predictor", "daemon", ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("2 rank(s)") == done.stdout.count(f"{simd_level()} kernels") == 1
    assert done.stdout.count("daemon: all forecasts right") == done.stdout.count("GB/s") == 2


def test_missing_mpi_is_named():
    done = snimpi("doctor", env={"MPI4PY_LIBMPI": "/absent/libmpi.so"})
    if "rank(s)" in done.stdout:
        pytest.skip("this mpi4py is linked to its MPI")
    assert (done.returncode, "pip install mpich" in done.stdout) == (1, True)


def brings_up_a_bluefield(rig):
    rig.become_host()
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 2, getDeviceProperties=lambda _: {"name": b"G"}
    )
    sys.modules["cupy"] = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
    sys.modules["cupy.cuda.nccl"] = SimpleNamespace(get_version=lambda: 22705)
    status, text = doctor()
    assert status == 0
    assert all(part in text for part in ["2 × G", "2.27.5", "DPUs at: 0000:3b:00.0, 0000:d8:00.0"])
    sys.modules["cupy"] = sys.modules["cupy.cuda.nccl"] = None

    assert doctor("--predictor=doca")[0] == 2
    with rig.dpu(dma_bytes=2**21):
        status, text = doctor("--predictor=doca")
    assert (status, "doca: all forecasts right" in text) == (0, True)
    with rig.dpu(fail="dma_task:3"):
        status, text = doctor("--predictor=doca")
    assert (status, "failed to copy rows" in text) == (1, True)

    from snimpi.predictor.remote import RemoteForecaster

    RemoteForecaster.push = lambda *_: None
    status, text = doctor("--predictor=daemon")
    assert (status, "wrong values" in text) == (1, True)


def test_doctor_tells_a_working_link_from_a_broken_one(rig):
    in_child(brings_up_a_bluefield, rig)
