"""The reference policy, which sends every halo row in every epoch."""

from snimpi.backends.base import Array
from snimpi.halo.policy import Halo, Policy


class Exact(Policy):
    takes_bf16 = takes_any_route = True

    def start(self, rows: Array, epoch: int) -> None:
        channel = self.channel
        sides = channel.outgoing, channel.incoming
        sent, received = (self.backend.rows(side.rows, channel.width) for side in sides)
        self._exchange = channel.exchange(channel.boundary(rows, sent), received)

    def finish(self) -> Halo:
        return Halo(self._exchange.wait(), exact=True)
