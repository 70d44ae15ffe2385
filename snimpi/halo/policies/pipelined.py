"""Use the last epoch's rows while this epoch's travel, as PipeGCN does (Wan et al. 2022)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Halo, Policy, State
from snimpi.transport.base import Transfer


class Pipelined(Policy):
    defaults: ClassVar[Mapping[str, Any]] = {"smoothing": 0.0}
    returns_gradients = True

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        self._sent, self._arriving, self._rows = (
            self.backend.zeros((segments.rows, channel.width))
            for segments in (channel.outgoing, channel.incoming, channel.incoming)
        )
        self._transfer: Transfer | None = None
        self._begun = False  # whether any rows have arrived

    def start(self, rows: Array, epoch: int) -> None:
        self.drain()
        boundary = self.channel.boundary(rows, self._sent)
        self._transfer = self.channel.exchange(boundary, self._arriving)

    def finish(self) -> Halo:
        return Halo(self._rows if self._begun else None)

    def drain(self) -> None:
        if self._transfer is None:
            return
        self._transfer.wait()
        if self._begun and (kept := self.settings["smoothing"]):
            self.backend.combine(kept, self._rows, 1 - kept, self._arriving, self._rows)
        else:
            self._rows, self._arriving = self._arriving, self._rows
        self._transfer, self._begun = None, True

    def export_state(self) -> State:
        return {"rows": self.backend.download(self._rows), "begun": np.array(self._begun)}

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["rows"]), self._rows)
        self._begun = bool(state["begun"])
