"""Exchange now and then, and hold the last rows in between, as SANCUS does (Peng et al. 2022)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Halo, Policy, State
from snimpi.halo.schedule import Schedule


class Stale(Policy):
    defaults: ClassVar[Mapping[str, Any]] = {"warmup": 20, "interval": 5}
    exact_backward = True

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        self._schedule = Schedule(settings["warmup"], settings["interval"])
        self._held = self.backend.zeros((channel.incoming.rows, channel.width))

    def start(self, rows: Array, epoch: int) -> None:
        self._exchanging = self._schedule.advance(epoch)
        if self._exchanging:
            self._transfer = self.channel.exchange(self.channel.boundary(rows), self._held)

    def finish(self) -> Halo:
        if self._exchanging:
            self._transfer.wait()
        return Halo(self._held, changed=self._exchanging, exact=self._exchanging)

    def export_state(self) -> State:
        return {"held": self.backend.download(self._held), **self._schedule.export_state()}

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["held"]), self._held)
        self._schedule.load_state(state)
