"""AdaQP's policy (Wan et al. 2023): send every row, rounded at random to a few bits a value."""

from typing import ClassVar

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.backends.codec import RANGE_BYTES
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policies.rounding import Rounded
from snimpi.halo.policy import Cost, Settings, State
from snimpi.options import option

AUTO_BITS = 4  # per value, on average
AUTO_PERIOD = 25  # epochs from one assignment to the next


class Quantized(Rounded):
    defaults: ClassVar[Settings] = {
        "bits": option(
            2, "bits per value sent", words=["auto"], among=(2, 4, 8, 16), per_direction=True
        )
    }

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        bits = AUTO_BITS if settings["bits"] == "auto" else settings["bits"]
        return Cost(size=(bits / 8 + RANGE_BYTES / width) / 4, passes=3)

    def __init__(self, channel: Channel, settings: Settings) -> None:
        adaptive = settings["bits"] == "auto"
        super().__init__(channel, {"bits": AUTO_BITS} if adaptive else settings)
        self._weights = channel.boundary_weights() if adaptive else None
        self._assigned = -AUTO_PERIOD  # the epoch of the last assignment

    def start(self, rows: Array, epoch: int) -> None:
        channel = self.channel
        if self._weights is not None and epoch - self._assigned >= AUTO_PERIOD:
            ranges = np.ptp(self.backend.download(channel.boundary(rows)), axis=1)
            bits = assign_bits(ranges.astype(np.float64) * self._weights)
            self.use_bits(bits, channel.announce(bits, channel.outgoing, channel.incoming))
            self._assigned = epoch
        super().start(rows, epoch)

    def export_state(self) -> State:
        bits = {"sent": self.sending.bits, "received": self.receiving.bits}
        return bits | {"at": np.array(self._assigned)}

    def load_state(self, state: State) -> None:
        self.use_bits(state["sent"], state["received"])
        self._assigned = int(state["at"])


def assign_bits(sizes: HostArray) -> HostArray:
    """Give each row 2, 4 or 8 bits, within the average, to minimise the sum of (size / levels)²."""
    rises = [(2, 4), (4, 8)]
    gains = [sizes**2 * ((2**a - 1) ** -2 - (2**b - 1) ** -2) / (b - a) for a, b in rises]
    costs = np.repeat([b - a for a, b in rises], len(sizes))
    order = np.argsort(-np.concatenate(gains), kind="stable")
    costs[order[np.cumsum(costs[order]) > (AUTO_BITS - 2) * len(sizes)]] = 0
    return np.asarray(2 + costs.reshape(2, -1).sum(0), np.uint8)
