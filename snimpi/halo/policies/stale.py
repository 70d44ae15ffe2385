"""Exchange now and then, and hold the last rows in between, as SANCUS does (Peng et al. 2022)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel
from snimpi.halo.held import DEFAULTS, held_rows
from snimpi.halo.policy import Halo, Policy, State


class Stale(Policy):
    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS
    exact_backward = True

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        self._held = held_rows(channel, settings)

    def start(self, rows: Array, epoch: int) -> None:
        self._held.start(rows, epoch)

    def finish(self) -> Halo:
        self._held.wait()
        return Halo(self._held.rows, changed=bool(self._held.receiving), exact=self._held.fresh)

    def export_state(self) -> State:
        return self._held.export_state()

    def load_state(self, state: State) -> None:
        self._held.load_state(state)
