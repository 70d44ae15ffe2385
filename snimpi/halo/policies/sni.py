"""SNI-GNN (Yu et al. 2026): between exchanges, a predictor forecasts the rows that matter most."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array
from snimpi.errors import InputError
from snimpi.halo.channel import Channel
from snimpi.halo.drift import DRIFTS
from snimpi.halo.held import DEFAULTS, held_rows
from snimpi.halo.policy import Halo, Policy, State
from snimpi.halo.sample import Sample, most_important
from snimpi.halo.segments import Peers

# The history begins after these first warm-up epochs. `--ratio auto` measures during them, so a
# run that is given the chosen ratio repeats it exactly.
PROBE_EPOCHS = 3


class Sni(Policy):
    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS | {
        "ratio": 0.3,
        "forecaster": "auto",
        "drift": "linear",
    }
    exact_backward = True
    uses_predictor = True

    @classmethod
    def check(cls, settings: Mapping[str, Any], flags: Mapping[str, str]) -> None:
        if settings["ratio"] == "auto" and settings["warmup"] <= 2 * PROBE_EPOCHS:
            raise InputError(
                f"{flags['ratio']} auto measures during the warm-up.\n"
                f"Give --warmup {2 * PROBE_EPOCHS + 1} or more."
            )

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        self._held = held_rows(channel, settings)
        self._history_from = PROBE_EPOCHS if settings["warmup"] > 2 * PROBE_EPOCHS else 0
        self._drift = DRIFTS[settings["drift"]](channel, self._held.groups(channel.outgoing))
        self._samples: dict[Peers, Sample] = {}  # by the owners whose rows arrive together
        self.ratio: float | None = None  # until `--ratio auto` has chosen
        if settings["ratio"] != "auto":
            self.choose_ratio(settings["ratio"])

    @property
    def epochs_run(self) -> int:
        return self._held.schedule.age(self._epoch) + 1

    def choose_ratio(self, ratio: float) -> None:
        for sample in self._samples.values():
            sample.history.close()
        self.ratio, channel = ratio, self.channel
        chosen = most_important(channel.halo_edges, ratio)
        owners = np.repeat(np.arange(len(channel.incoming.counts)), channel.incoming.counts)
        self._samples = {
            group: Sample(channel, chosen & np.isin(owners, [*group]), self.settings["forecaster"])
            for group in self._held.groups(channel.incoming)
        }

    def start(self, rows: Array, epoch: int) -> None:
        held, channel, self._epoch = self._held, self.channel, epoch
        held.start(rows, epoch)
        if held.sending:
            self._drift.remember(held.sent, held.sending)
        to, coming = channel.outgoing.peers - held.sending, channel.incoming.peers - held.receiving
        self._drift.start(rows, epoch, to, coming)

    def finish(self) -> Halo:
        held = self._held
        held.wait()
        self._drift.wait()
        halo = Halo(held.rows, exact=True) if held.fresh else self._estimate()
        for group, sample in self._samples.items():
            if group & held.receiving and self.epochs_run > self._history_from:
                sample.history.push(sample.of(held.rows), self._epoch)
        self._request(self._epoch + 1)
        return halo

    def _estimate(self) -> Halo:
        """Sampled rows are forecast, the others held; the drift summary then moves them all."""
        held = self._held.rows
        rows = self.channel.scratch("halo", len(held))
        self._drift.move(held, rows)
        for group, sample in self._samples.items():
            if not group - self._held.receiving:
                continue
            with self.channel.stopwatch("predictor_wait"):
                forecast = sample.history.collect()
            if forecast is not None:
                self.backend.scatter(self._drift.refine(forecast, rows, sample), sample.index, rows)
        return Halo(rows)

    def _request(self, epoch: int) -> None:
        """Ask a whole epoch ahead: the forecast needs nothing that arrives later."""
        if self._held.may_skip(epoch):
            for sample in self._samples.values():
                sample.history.request(epoch)

    def export_state(self) -> State:
        state = self._held.export_state() | self._drift.export_state()
        state["epoch"] = np.array(self._epoch)
        if self.ratio:
            state["ratio"] = np.array(self.ratio)
        for number, sample in enumerate(self._samples.values()):
            if (history := sample.history.export_state()) is not None:
                state[f"history{number}"] = history
        return state

    def load_state(self, state: State) -> None:
        self._held.load_state(state)
        self._drift.load_state(state)
        self._epoch = int(state["epoch"])
        if "ratio" in state:
            self.choose_ratio(float(state["ratio"]))
        for number, sample in enumerate(self._samples.values()):
            if f"history{number}" in state:
                sample.history.load_state(state[f"history{number}"])
            else:  # the predictor had been lost, so begin anew from the held rows
                sample.history.push(sample.of(self._held.rows), self._held.schedule.last_exchange)
        self._request(self._epoch + 1)
