"""The corrected forecast: each epoch, a few bytes buy an unbiased estimate of the forecast's error.

Owner and receiver each keep the forecast, and add the same decoded bits to it in the same way.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array
from snimpi.backends.codec import STEPS, Code, Corrections
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Halo, Policy, State, require_among, require_number
from snimpi.halo.slots import Slots
from snimpi.predictor.running import open_running

GAIN = 0.25  # a forecast that took whole corrections would take in dropout's noise with them


class Corrected(Policy):
    defaults: ClassVar[Mapping[str, Any]] = {"ratio": 0.33, "bits": 1}
    uses_predictor = True

    @classmethod
    def check(cls, settings: Mapping[str, Any], flags: Mapping[str, str]) -> None:
        require_number(settings["ratio"], flags["ratio"], "corrected")
        require_among(settings["bits"], STEPS, flags["bits"], "corrected")

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        backend, width = self.backend, channel.width
        self._code = Code(width, settings["bits"], GAIN)
        self._out, self._in = (
            Slots.of(backend, rows, settings["ratio"], self._code, channel.rank, sending=sending)
            for rows, sending in [(channel.outgoing, True), (channel.incoming, False)]
        )
        self._weights = backend.upload(channel.boundary_weights())
        self._owners_forecast = backend.zeros((channel.outgoing.rows, width))
        self._forecast = open_running(channel.predictor, backend, channel.incoming.rows, width)
        self._chosen = backend.zeros(self._in.count, np.int32)
        self._renewed = backend.zeros((self._in.count, width))

    def start(self, rows: Array, epoch: int) -> None:
        channel, codec, out = self.channel, self.channel.codec, self._out
        self._key = channel.random_key("corrected", channel.role.name, epoch)
        rows, index = channel.boundary_in_place(rows)
        scores = channel.flat_scratch("scores", len(index), np.float32)
        chosen = channel.flat_scratch("chosen", out.count, np.int32)
        sent = channel.flat_scratch("sent", out.message.rows)
        self._received = channel.flat_scratch("received", self._in.message.rows)

        forecast = self._owners_forecast
        codec.score(rows, index, forecast, self._weights, scores)
        codec.choose(scores, out.layout, self._key, sent, chosen)
        codec.encode(rows, index, forecast, chosen, out.layout, self._code, self._key, sent)
        self._transfer = channel.exchange(sent, self._received, out.message, self._in.message)

    def finish(self) -> Halo:
        channel, forecast = self.channel, self._forecast
        with channel.stopwatch("predictor_wait"):
            rows = forecast.collect()
        changes = channel.scratch("changes", self._in.count) if forecast.takes_changes else None
        found = Corrections(self._chosen, self._renewed, changes)
        self._transfer.wait()
        channel.codec.decode(self._received, self._in.layout, self._code, self._key, rows, found)
        forecast.renew(self._chosen, self._renewed, changes)
        return Halo(rows)

    def export_state(self) -> State:
        return {
            "owner": self.backend.download(self._owners_forecast),
            "receiver": self.backend.download(self._forecast.collect()),
        }

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["owner"]), self._owners_forecast)
        self._forecast.load(self.backend.upload(state["receiver"]))
