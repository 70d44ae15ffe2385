"""SNI-GNN (Yu et al. 2026): between exchanges, a predictor forecasts the rows that matter most."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel
from snimpi.halo.drift import DRIFTS
from snimpi.halo.policy import Halo, Policy, State
from snimpi.halo.sample import Sample
from snimpi.halo.schedule import Schedule

# The history begins after these first warm-up epochs. `--ratio auto` measures during them, so a
# run that is given the chosen ratio repeats it exactly.
PROBE_EPOCHS = 3


class Sni(Policy):
    defaults: ClassVar[Mapping[str, Any]] = {
        "warmup": 20,
        "interval": 5,
        "ratio": 0.3,
        "forecaster": "auto",
        "drift": "mean",
    }
    exact_backward = True
    uses_predictor = True

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        self._schedule = Schedule(settings["warmup"], settings["interval"])
        self._history_from = PROBE_EPOCHS if settings["warmup"] > 2 * PROBE_EPOCHS else 0
        self._held = self.backend.zeros((channel.incoming.rows, channel.width))
        self._drift = DRIFTS[settings["drift"]](channel)
        self.sample: Sample | None = None  # until `--ratio auto` has chosen
        if settings["ratio"] != "auto":
            self.choose_ratio(settings["ratio"])

    @property
    def epochs_run(self) -> int:
        return self._schedule.age(self._epoch) + 1

    def choose_ratio(self, ratio: float) -> None:
        if self.sample:
            self.sample.history.close()
        self.sample = Sample(self.channel, ratio, self.settings["forecaster"])

    def start(self, rows: Array, epoch: int) -> None:
        self._epoch, self._exchanging = epoch, self._schedule.advance(epoch)
        if self._exchanging:
            boundary = self.channel.boundary(rows)
            self._transfer = self.channel.exchange(boundary, self._held)
            if not self._schedule.due(epoch + 1):
                self._drift.remember(boundary)
        else:
            self._drift.start(rows)

    def finish(self) -> Halo:
        halo = self._receive() if self._exchanging else self._estimate()
        self._request(self._epoch + 1)
        return halo

    def _receive(self) -> Halo:
        self._transfer.wait()
        if self.sample and self.epochs_run > self._history_from:
            self.sample.history.push(self.sample.of(self._held), self._epoch)
        return Halo(self._held, exact=True)

    def _estimate(self) -> Halo:
        """Sampled rows are forecast, the others held; the drift summary then moves them all."""
        assert self.sample
        rows = self.channel.scratch("halo", len(self._held))
        self._drift.finish(self._held, rows)
        with self.channel.stopwatch("predictor_wait"):
            forecast = self.sample.history.collect()
        if forecast is not None:
            self.backend.scatter(
                self._drift.refine(forecast, self._held, self.sample), self.sample.index, rows
            )
        return Halo(rows)

    def _request(self, epoch: int) -> None:
        """Ask a whole epoch ahead: the forecast needs nothing that arrives later."""
        if self.sample and not self._schedule.due(epoch):
            self.sample.history.request(epoch)

    def export_state(self) -> State:
        state = self._schedule.export_state() | self._drift.export_state()
        state |= {"held": self.backend.download(self._held), "epoch": np.array(self._epoch)}
        if self.sample:
            state["ratio"] = np.array(self.sample.ratio)
            if (history := self.sample.history.export_state()) is not None:
                state["history"] = history
        return state

    def load_state(self, state: State) -> None:
        self._schedule.load_state(state)
        self._drift.load_state(state)
        self.backend.copy(self.backend.upload(state["held"]), self._held)
        self._epoch = int(state["epoch"])
        if "ratio" not in state:
            return
        self.choose_ratio(float(state["ratio"]))
        assert self.sample
        if "history" in state:
            self.sample.history.load_state(state["history"])
        else:  # the predictor had been lost, so begin anew from the held rows
            self.sample.history.push(self.sample.of(self._held), self._schedule.last_exchange)
        self._request(self._epoch + 1)
