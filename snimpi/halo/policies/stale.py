"""SANCUS's policy (Peng et al. 2022): exchange now and then, and hold the rows in between."""

from typing import ClassVar

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policies.held import HOLDING, held_rows, sending_share
from snimpi.halo.policy import Cost, Halo, Policy, Settings, State


class Stale(Policy):
    defaults: ClassVar[Settings] = HOLDING
    exact_backward = True

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        sends = sending_share(settings)
        return Cost(sends=sends, edges=min(1, 2 * sends), passes=sends, kept=2)

    def __init__(self, channel: Channel, settings: Settings) -> None:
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
