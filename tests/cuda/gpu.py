"""The GPU that tests use: the stand-in, or a real one if SNIMPI_TEST_GPU is set."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

REAL = bool(os.environ.get("SNIMPI_TEST_GPU"))
STAND_IN = str(Path(__file__).parent / "stand_in")


def install():
    """Make `import cupy` give the stand-in. Call it before importing snimpi.backends.cuda."""
    if not REAL and STAND_IN not in sys.path:
        assert "cupy" not in sys.modules, "the real CuPy has been imported already"
        sys.path.insert(0, STAND_IN)


def install_with_driver():
    """As `install`, and `--device auto` finds it too. Only for a rank: it cannot be undone."""
    from snimpi.transport import gpus

    install()
    if not REAL:
        gpus.has_driver = lambda: True


@contextmanager
def cuda_backend():
    install()
    import cupy

    from snimpi.backends.cuda import CudaBackend

    backend = CudaBackend()
    with cupy.cuda.Stream(non_blocking=True), backend.running():  # no test inherits queued work
        yield backend


def misaligned(backend, array):
    """Upload `array` to an address that is a multiple of 4 bytes, but not of 16."""
    flat = backend.upload(np.concatenate([np.zeros(1, array.dtype), array.ravel()]))
    return flat[1:].reshape(array.shape)


def gpu_count():
    install()
    from cupy.cuda import runtime

    return runtime.getDeviceCount()
