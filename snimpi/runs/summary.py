"""What summary.json says of a run's speed and of the machines that it ran on."""

import math
import platform
import socket
import statistics
from typing import Any

import mpi4py
import numpy as np
import scipy
from mpi4py import MPI

import snimpi
from snimpi._core.kernels import simd_level
from snimpi.backends.cpu.device import resident_bytes
from snimpi.halo.streams import Streams

SETTLING_EPOCHS = 2  # in which memory is first touched


def epoch_seconds(seconds: list[float], streams: Streams) -> float | None:
    """Return the mean over whole intervals after the warm-up, which is what a long run costs."""
    settings = [streams.forward.settings, streams.backward.settings]
    warmup = max(SETTLING_EPOCHS, *(each.get("warmup", 0) for each in settings))
    intervals = [each.get("interval") for each in settings]
    period = math.lcm(*(each for each in intervals if isinstance(each, int)))
    steady = seconds[warmup:]
    chosen = steady[: len(steady) // period * period] or seconds[SETTLING_EPOCHS:] or seconds
    return statistics.fmean(chosen) if chosen else None


def machines(streams: Streams) -> dict[str, Any]:
    on_gpu = streams.backend.memory_bytes()[1] if streams.backend.name == "cuda" else 0
    own = socket.gethostname(), resident_bytes("VmHWM"), on_gpu
    hosts, rss, gpu = zip(*streams.comm.allgather(own, "control"), strict=True)
    versions = {module.__name__: module.__version__ for module in (snimpi, np, scipy, mpi4py)}
    library, release = MPI.get_vendor()
    return {
        "ranks": streams.comm.size,
        "hosts": list(dict.fromkeys(hosts)),
        "device": streams.backend.name,
        "transport": streams.transport.name,
        "simd": simd_level(),
        "peak_rss_bytes": max(rss),
        "peak_gpu_bytes": max(gpu),
        "versions": versions
        | {"python": platform.python_version(), "mpi": f"{library} {'.'.join(map(str, release))}"},
    }
