"""The corrected forecast: each epoch, a few bytes buy an unbiased estimate of the forecast's error.

Owner and receiver each keep the forecast, and add the same decoded bits to it in the same way.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from snimpi.backends.base import Array
from snimpi.backends.codec import STEPS, Code, Corrections
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policies.corrected.slots import Slots
from snimpi.halo.policy import Cost, Halo, Policy, Settings, State
from snimpi.options import Rule

GAIN = 0.25  # a forecast that took whole corrections would take in dropout's noise with them


class Corrected(Policy):
    defaults: ClassVar[Settings] = {"ratio": 0.33, "bits": 1}
    rules: ClassVar[Mapping[str, Rule]] = {
        "ratio": Rule("share of the rows that is corrected", above=0, most=1, per_direction=True),
        "bits": Rule("bits per value sent", among=STEPS, per_direction=True),
    }

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        record = Code(width, settings["bits"], GAIN).record_bytes
        return Cost(size=(settings["ratio"] * record + 1 / 8) / (4 * width), passes=4, kept=3)

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        backend, width = self.backend, channel.width
        self._code = Code(width, settings["bits"], GAIN)
        self._out, self._in = (
            Slots.of(backend, rows, settings["ratio"], self._code, channel.rank, sending=sending)
            for rows, sending in [(channel.outgoing, True), (channel.incoming, False)]
        )
        self._weights = backend.upload(channel.boundary_weights())
        self._owners_forecast = backend.zeros((channel.outgoing.rows, width))
        self._forecast = backend.zeros((channel.incoming.rows, width))
        self._found: Corrections | None = (
            None  # the last epoch's, which the forecast has yet to take
        )
        self._seeding = False

    def start(self, rows: Array, epoch: int) -> None:
        channel, codec, out, empty = self.channel, self.channel.codec, self._out, self.backend.empty
        forecast = self._owners_forecast
        self.drain()
        if self._seeding:
            self._exchange = channel.exchange(channel.boundary(rows, forecast), self._forecast)
            return
        self._key = channel.random_key("corrected", channel.role.name, epoch)
        rows, index = channel.boundary_in_place(rows)
        scores, chosen = empty(len(index)), empty(out.count, np.int32)
        sent, received = (empty(each.message.rows, np.uint8) for each in (out, self._in))
        codec.score(rows, index, forecast, self._weights, scores)
        codec.choose(scores, out.layout, self._key, sent, chosen)
        codec.encode(rows, index, forecast, chosen, out.layout, self._code, self._key, sent)
        self._exchange = channel.exchange(sent, received, out.message, self._in.message)

    def finish(self) -> Halo:
        received, rows, slots = self._exchange.wait(), self._forecast, self._in
        if self._seeding:
            self._seeding = False
            return Halo(rows, exact=True)
        chosen = self.backend.empty(slots.count, np.int32)
        self._found = Corrections(chosen, self.channel.empty(slots.count), None)
        self.channel.codec.decode(received, slots.layout, self._code, self._key, rows, self._found)
        return Halo(rows)

    def drain(self) -> None:
        if self._found:  # not before: the layer was still reading its estimate in those rows
            self.backend.scatter(self._found.renewed, self._found.chosen, self._forecast)
        self._found = None

    def export_state(self) -> State:
        return {
            "owner": self.backend.download(self._owners_forecast),
            "receiver": self.backend.download(self._forecast),
        }

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["owner"]), self._owners_forecast)
        self.backend.copy(self.backend.upload(state["receiver"]), self._forecast)

    def restart(self) -> None:
        """A forecast of zero is far from trained rows, so begin with one exact exchange."""
        self._seeding = True
