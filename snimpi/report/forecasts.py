"""The arithmetic of a replay. `true` is epochs × rows × width, over consecutive epochs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from snimpi._core.forecaster import Forecaster
from snimpi.backends.base import HostArray

ORDER = 4  # exchanges that the autoregressive fit looks back on: as many as the ring holds
PROBE_EPOCHS = 3  # with which a history does not begin, if the warm-up is more than twice as long


@dataclass(frozen=True)
class ReplaySchedule:
    """Training's schedule: an exchange in each epoch of the warm-up, and then at an interval."""

    epochs: int
    warmup: int
    interval: int

    @cached_property
    def staleness(self) -> HostArray:
        """For each epoch, how many have passed since the last exchange."""
        return np.maximum(0, np.arange(self.epochs) - max(0, self.warmup - 1)) % self.interval

    @cached_property
    def skipped(self) -> HostArray:
        return np.flatnonzero(self.staleness)

    @cached_property
    def recorded(self) -> HostArray:
        """The exchanges that enter the history."""
        exchanges = np.flatnonzero(self.staleness == 0)
        return exchanges[PROBE_EPOCHS if self.warmup > 2 * PROBE_EPOCHS else 0 :]


def squared_norms(rows: HostArray) -> HostArray:
    return np.asarray(np.einsum("...w,...w->...", rows, rows, dtype=np.float64))


def forecast_errors(
    true: HostArray, schedule: ReplaySchedule, forecaster: str, rows: HostArray
) -> HostArray:
    """Return the squared errors, skipped epochs × `rows`, of one of training's forecasters."""
    history = Forecaster(len(rows), true.shape[2], forecaster)
    errors = []
    for epoch in range(schedule.recorded[0], schedule.epochs):
        if schedule.staleness[epoch]:
            errors.append(squared_norms(history.forecast(epoch) - true[epoch, rows]))
        else:
            history.push(true[epoch, rows], epoch)
    return np.array(errors)


def autoregressive_errors(true: HostArray, schedule: ReplaySchedule) -> HostArray:
    """Return the squared errors of the best mix of the last exchanges, fitted in hindsight."""
    errors = np.empty((len(schedule.skipped), true.shape[1]))

    def regressors(epoch: int) -> HostArray:
        newest = np.searchsorted(schedule.recorded, epoch) - 1
        past = schedule.recorded[np.maximum(0, newest - np.arange(ORDER))]
        return np.asarray(true[past], np.float64).reshape(ORDER, -1)

    for staleness in range(1, schedule.interval):
        places = np.flatnonzero(schedule.staleness[schedule.skipped] == staleness)
        moments, targets = np.zeros((ORDER, ORDER)), np.zeros(ORDER)
        for epoch in schedule.skipped[places]:
            past = regressors(epoch)
            moments += past @ past.T
            targets += past @ true[epoch].ravel()
        weights = np.linalg.lstsq(moments, targets, rcond=None)[0]
        for place, epoch in zip(places, schedule.skipped[places], strict=True):
            fitted = (weights @ regressors(epoch)).reshape(true.shape[1:])
            errors[place] = squared_norms(fitted - true[epoch])
    return errors


def second_differences(true: HostArray) -> HostArray:
    """The length of `h[t + 1] - 2 h[t] + h[t - 1]`, for each inner epoch and row."""
    steps = range(1, len(true) - 1)
    return np.sqrt([squared_norms(true[t + 1] - 2 * true[t] + true[t - 1]) for t in steps])


def relative(squared_error: float, squared_size: float) -> float:
    """Return an error as a share of the rows' size, or 0 if the rows are all zero."""
    return float(np.sqrt(squared_error / squared_size)) if squared_size else 0.0
