"""SNI-GNN (Yu et al. 2026): between exchanges, a predictor forecasts the rows that matter most."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from snimpi.backends.base import Array
from snimpi.errors import InputError
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policies.held import HOLDING, held_rows, sending_share
from snimpi.halo.policies.sni.drift import DRIFTS, open_drift, summary_bytes
from snimpi.halo.policies.sni.ratio import largest_hidden_ratio
from snimpi.halo.policies.sni.sample import ForecastRows, most_important
from snimpi.halo.policy import Cost, Epoch, Halo, Policy, Settings, State
from snimpi.halo.segments import Peers
from snimpi.options import option
from snimpi.predictor.base import FORECASTERS
from snimpi.transport.communicator import Communicator

# The history begins after these first warm-up epochs. `--ratio auto` measures during them, so a
# run that is given the chosen ratio repeats it exactly.
PROBE_EPOCHS = 3


class Sni(Policy):
    defaults: ClassVar[Settings] = HOLDING | {
        "ratio": option(
            0.3,
            "share of the rows that is forecast",
            words=["auto"],
            above=0,
            most=1,
            per_direction=True,
        ),
        "forecaster": option("auto", "how rows are forecast", words=FORECASTERS),
        "drift": option("linear", "what owners send on a skipped epoch", words=DRIFTS),
    }
    exact_backward = True
    uses_predictor = True

    @classmethod
    def check(cls, settings: Settings, flags: Mapping[str, str]) -> None:
        if settings["ratio"] == "auto" and settings["warmup"] <= 2 * PROBE_EPOCHS:
            raise InputError(
                f"{flags['ratio']} auto measures during the warm-up.\n"
                f"Give --warmup {2 * PROBE_EPOCHS + 1} or more."
            )

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        sends, ratio = sending_share(settings), settings["ratio"]
        ratio = 1 if ratio == "auto" else ratio
        summary = summary_bytes(settings["drift"], width, role) / (4 * width)
        size = sends + (1 - sends) * summary
        if summary and role.last:
            return Cost(size=size, passes=2, kept=1)
        sending = Cost(size=size) if summary else Cost(sends=sends)
        return replace(sending, passes=3, kept=1 + 8 * ratio, forecast=ratio)

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        self._held = held_rows(channel, settings)
        self._history_from = PROBE_EPOCHS if settings["warmup"] > 2 * PROBE_EPOCHS else 0
        self._drift = open_drift(channel, settings["drift"])
        self.takes_origin = settings["drift"] == "linear"
        self._samples: dict[Peers, ForecastRows] = {}  # by the owners whose rows arrive together
        self.ratio: float | None = None  # until `--ratio auto` has chosen
        self._quickest_epoch = np.inf  # seconds
        if settings["ratio"] != "auto":
            self.choose_ratio(settings["ratio"])

    @property
    def epochs_run(self) -> int:
        return self._held.age(self._epoch) + 1

    @classmethod
    def end_epoch(cls, policies: Sequence[Self], epoch: Epoch, comm: Communicator) -> None:
        if not (undecided := [policy for policy in policies if policy.ratio is None]):
            return
        first = undecided[0]
        first._quickest_epoch = min(first._quickest_epoch, epoch.computing_seconds)
        if first.epochs_run >= PROBE_EPOCHS:
            ratio = largest_hidden_ratio(undecided, first._quickest_epoch, comm)
            for policy in undecided:
                policy.choose_ratio(ratio)

    def findings(self) -> dict[str, Any]:
        return {"chosen_ratio": self.ratio} if self.settings["ratio"] == "auto" else {}

    def choose_ratio(self, ratio: float) -> None:
        for sample in self._samples.values():
            sample.history.close()
        self.ratio, channel = ratio, self.channel
        chosen = most_important(channel.halo_edges, ratio)
        owners = np.repeat(np.arange(len(channel.incoming.counts)), channel.incoming.counts)
        self._samples = {
            group: ForecastRows(
                channel, chosen & np.isin(owners, [*group]), self.settings["forecaster"]
            )
            for group in self._held.groups(channel.incoming)
            if self._drift.takes_forecasts
        }

    def start(self, rows: Array, epoch: int) -> None:
        held, channel, self._epoch = self._held, self.channel, epoch
        sent = held.start(rows, epoch)
        if held.sending:
            self._drift.remember(sent, held.sending)
        to, coming = channel.outgoing.peers - held.sending, channel.incoming.peers - held.receiving
        self._drift.start(rows, epoch, to, coming)

    def finish(self) -> Halo:
        held = self._held
        held.wait()
        self._drift.finish(held.rows, self._forecasts())
        for group, sample in self._samples.items():
            if group & held.receiving and self.epochs_run > self._history_from:
                sample.record(held.rows, self._epoch)
        self._request(self._epoch + 1)
        return Halo(held.rows, exact=held.fresh)

    def _forecasts(self) -> list[tuple[ForecastRows, Array]]:
        """Collect the forecasts of the rows that stay old. A lost predictor gives none."""
        old = [sample for group, sample in self._samples.items() if group - self._held.receiving]
        with self.channel.stopwatch("predictor_wait"):
            forecasts = [(sample, sample.history.collect()) for sample in old]
        return [(sample, rows) for sample, rows in forecasts if rows is not None]

    def cure(self) -> str | None:
        if self.settings["drift"] != "linear":
            return "--drift linear"
        return "--interval 2" if self.settings["interval"] != 2 else None

    def _request(self, epoch: int) -> None:
        """Ask for forecasts a whole epoch ahead, since they need nothing that arrives later."""
        if self._held.may_skip(epoch):
            for sample in self._samples.values():
                sample.history.request(epoch)

    def export_state(self) -> State:
        state = self._held.export_state() | self._drift.export_state()
        state |= {"epoch": np.array(self._epoch)}
        if self.ratio:
            state["ratio"] = np.array(self.ratio)
        for number, sample in enumerate(self._samples.values()):
            if (history := sample.history.export_state()) is not None:
                state[f"history{number}"] = history
            if sample.latest is not None:
                state[f"latest{number}"] = self.backend.download(sample.latest)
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
                if f"latest{number}" in state:
                    sample.latest = self.backend.upload(state[f"latest{number}"].copy())
            else:  # the predictor had been lost, so begin anew from the held rows
                sample.record(self._held.rows, self._held.last_exchange)
        self._request(self._epoch + 1)
