"""Sends rows through a predictor, checks what comes back, and times it."""

import statistics
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from snimpi._core.forecaster import Forecaster
from snimpi.backends.base import Array, Backend, HostArray
from snimpi.errors import RunError
from snimpi.predictor import PredictorOptions, open_predictor
from snimpi.predictor.base import FORECASTERS, Predictor
from snimpi.transport.devices import DeviceOptions, open_devices
from snimpi.transport.job import joined

CHECKED_SHAPE = 1031, 67  # fits no vector or page evenly
TIMED_SHAPE = 16384, 128  # 8 MiB, which takes several DMA tasks
REPEATS = 9


@dataclass(frozen=True)
class RoundTrip:
    placement: str
    latency: float  # seconds from pushing one value to holding its forecast
    bandwidth: float  # bytes a second, there and back


def round_trips(options: PredictorOptions) -> list[RoundTrip]:
    """Time a round trip on all ranks at once, and return every rank's result."""
    with (
        joined() as comm,
        open_devices(DeviceOptions(), comm) as (backend, _),
        closing(open_predictor(options, backend, comm)) as predictor,
    ):
        with comm.together():
            for name in FORECASTERS:
                _check(predictor, backend, name)
        with comm.together():
            latency = _seconds(predictor, backend, (1, 1))
            moved = 2 * 4 * TIMED_SHAPE[0] * TIMED_SHAPE[1]
            bandwidth = moved / _seconds(predictor, backend, TIMED_SHAPE)
        return comm.allgather(RoundTrip(predictor.placement, latency, bandwidth))


def _check(predictor: Predictor, backend: Backend, name: str) -> None:
    random, reference = np.random.default_rng(0), Forecaster(*CHECKED_SHAPE, name)
    with closing(predictor.open(*CHECKED_SHAPE, name)) as history:
        for epoch in (0, 1, 2, 7, 12):
            rows = epoch + random.standard_normal(CHECKED_SHAPE, np.float32)
            history.push(backend.upload(rows), epoch)
            reference.push(rows, epoch)
        history.load_state(_arrived(history.export_state()))
        history.request(15)
        _compare(backend.download(_arrived(history.collect())), reference.forecast(15), name)


def _seconds(predictor: Predictor, backend: Backend, shape: tuple[int, int]) -> float:
    rows = np.random.default_rng(0).standard_normal(shape, np.float32)
    on_device, seconds = backend.upload(rows), []
    with closing(predictor.open(*shape, "hold")) as history:
        for epoch in range(REPEATS):
            start = time.perf_counter()
            history.push(on_device, epoch)
            history.request(epoch + 1)
            forecast = _arrived(history.collect())
            backend.download(forecast[:1])  # a device may still be working on it
            seconds.append(time.perf_counter() - start)
        _compare(backend.download(forecast), rows, "hold")
    return statistics.median(seconds)


def _arrived(answer: Array | None) -> Array:
    if answer is None:
        raise RunError("The predictor was lost during the round trip; the warning above says why.")
    return answer


def _compare(got: HostArray, expected: HostArray, name: str) -> None:
    if wrong := np.count_nonzero(~np.isclose(got, expected, rtol=1e-5, atol=1e-5)):
        raise RunError(
            f"The predictor's `{name}` returned {wrong:,} wrong values of {got.size:,}.\n"
            "Do not train with it. Check that snimpi and its daemon come from one release."
        )
