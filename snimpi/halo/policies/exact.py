"""Every halo row, every epoch."""

from snimpi.backends.base import Array
from snimpi.halo.policy import Halo, Policy


class Exact(Policy):
    def start(self, rows: Array, epoch: int) -> None:
        channel = self.channel
        self._exchange = channel.exchange(
            channel.boundary(rows), channel.empty(channel.incoming.rows)
        )

    def finish(self) -> Halo:
        return Halo(self._exchange.wait(), exact=True)
