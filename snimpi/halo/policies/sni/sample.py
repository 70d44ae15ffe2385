"""Importance sampling: the share of a halo that is worth forecasting."""

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel


def most_important(edges: HostArray, ratio: float) -> HostArray:
    """Return a mask of the share `ratio` of rows that have the most edges."""
    chosen = np.zeros(len(edges), bool)
    chosen[np.argsort(-edges, kind="stable")[: round(ratio * len(edges))]] = True
    return chosen


class ForecastRows:
    """Rows of a channel's halo that the mask `chosen` marks, and their history on the predictor."""

    def __init__(self, channel: Channel, chosen: HostArray, forecaster: str) -> None:
        assert channel.predictor
        self.chosen = chosen
        self.segments = channel.incoming.subset(chosen)
        self.index = channel.backend.upload(np.flatnonzero(chosen).astype(np.int32))
        self.history = channel.predictor.open(self.segments.rows, channel.width, forecaster)
        self.latest: Array | None = None  # these rows as last used: true, or forecast
        self._channel = channel

    def of(self, halo: Array) -> Array:
        rows = self._channel.empty(self.segments.rows)
        self._channel.backend.gather(halo, self.index, rows)
        return rows

    def record(self, halo: Array, epoch: int) -> None:
        self.latest = self.of(halo)
        self.history.push(self.latest, epoch)

    def step(self, halo: Array, forecast: Array) -> Array:
        """Return the forecast's move since the last epoch."""
        backend, step = self._channel.backend, self._channel.empty(len(forecast))
        self.latest = self.of(halo) if self.latest is None else self.latest
        backend.combine(1, forecast, -1, self.latest, step)
        backend.copy(forecast, self.latest)
        return step
