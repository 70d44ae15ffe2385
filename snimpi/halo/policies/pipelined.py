"""PipeGCN's policy (Wan et al. 2022): use the last epoch's rows while the new ones travel."""

from typing import ClassVar

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel, Exchange, Role
from snimpi.halo.policy import Cost, Halo, Policy, Settings, State
from snimpi.options import option


class Pipelined(Policy):
    defaults: ClassVar[Settings] = {
        "smoothing": option(
            0.0, "share of the old rows that is kept, such as 0.95", least=0, below=1
        )
    }
    returns_gradients = sends_late = True

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        return Cost(kept=3, late=True)

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        self._sent, self._arriving, self._rows = (
            self.backend.zeros((segments.rows, channel.width))
            for segments in (channel.outgoing, channel.incoming, channel.incoming)
        )
        self._exchange: Exchange | None = None
        self._begun = False  # whether any rows have arrived
        self._seeding = False

    def start(self, rows: Array, epoch: int) -> None:
        self.drain()
        boundary = self.channel.boundary(rows, self._sent)
        self._exchange = self.channel.exchange(boundary, self._arriving, late=True)

    def finish(self) -> Halo:
        if self._seeding:
            self.drain()
            self._seeding = False
            return Halo(self._rows, exact=True)
        return Halo(self._rows if self._begun else None)

    def restart(self) -> None:
        """Trained weights would be thrown off by an epoch without a halo, so wait for the first."""
        self._seeding = True

    def drain(self) -> None:
        if self._exchange is None:
            return
        self._exchange.wait()
        if self._begun and (kept := self.settings["smoothing"]):
            self.backend.combine(kept, self._rows, 1 - kept, self._arriving, self._rows)
        else:
            self._rows, self._arriving = self._arriving, self._rows
        self._exchange, self._begun = None, True

    def export_state(self) -> State:
        return {"rows": self.backend.download(self._rows), "begun": np.array(self._begun)}

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["rows"]), self._rows)
        self._begun = bool(state["begun"])
