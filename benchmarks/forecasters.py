"""The heavier predictors of SNI-GNN's comparison, as policies on the public interface.

Both follow `sni --drift none`: its schedule, and its sample of the rows with the most edges.
"""

from collections import deque
from typing import ClassVar

import numpy as np

import snimpi


class Forecasting(snimpi.Policy):
    """Forecasts each value at the next exchange, and draws a line to there from the last."""

    defaults: ClassVar = {"warmup": 20, "interval": 5, "ratio": 0.3, "history": 8}
    exact_backward = True

    def __init__(self, channel, settings):
        super().__init__(channel, settings)
        self.held = self.backend.zeros((channel.incoming.rows, channel.width))
        order = np.argsort(-channel.halo_edges, kind="stable")
        self.sample = order[: round(settings["ratio"] * len(order))]
        self.history = deque(maxlen=settings["history"])  # an interval apart

    def start(self, rows, epoch):
        self.age = (epoch + 1 - self.settings["warmup"]) % self.settings["interval"]
        self.exchange = None
        if self.age == 0 or epoch < self.settings["warmup"]:
            self.exchange = self.channel.exchange(self.channel.boundary(rows), self.held)

    def finish(self):
        if not self.exchange:
            rows = self.backend.download(self.held)
            rows[self.sample] += self.age / self.settings["interval"] * self.step
            return snimpi.Halo(self.backend.upload(rows))
        self.exchange.wait()
        if self.age == 0:
            self.history.append(self.backend.download(self.held)[self.sample])
            steps = np.diff(self.history, axis=0)
            self.step = self.next_step(steps) if len(steps) > 1 and steps.size else 0
        return snimpi.Halo(self.held, exact=True)


class Arima(Forecasting):
    """ARIMA(1, 1, 0) for each value, by conditional least squares and held stationary."""

    def next_step(self, steps):
        slope = (steps[1:] * steps[:-1]).sum(0) / (np.square(steps[:-1]).sum(0) + 1e-20)
        return np.clip(slope, -1, 1) * steps[-1]


class Lstm(Forecasting):
    """One small LSTM for all values of a stream, which learns from each exchange."""

    UNITS, UPDATES, BATCH = 8, 5, 512

    def __init__(self, channel, settings):
        import torch

        super().__init__(channel, settings)
        torch.manual_seed(channel.random_key("lstm", channel.layer) % 2**31)
        torch.set_num_threads(1)
        self.lstm, self.head = torch.nn.LSTM(1, self.UNITS), torch.nn.Linear(self.UNITS, 1)
        self.optimiser = torch.optim.Adam([*self.lstm.parameters(), *self.head.parameters()], 0.01)

    def next_step(self, steps):
        import torch

        scale = steps.std() + 1e-20
        series = torch.from_numpy(steps / scale).reshape(len(steps), -1, 1)
        for _ in range(self.UPDATES):
            batch = series[:, torch.randint(series.shape[1], [self.BATCH])]
            self.optimiser.zero_grad()
            (self.head(self.lstm(batch[:-1])[0]) - batch[1:]).square().mean().backward()
            self.optimiser.step()
        with torch.no_grad():
            return scale * self.head(self.lstm(series)[0][-1]).numpy().reshape(steps.shape[1:])
