"""Every halo row, every epoch."""

from snimpi.backends.base import Array
from snimpi.halo.policy import Halo, Policy


class Exact(Policy):
    def start(self, rows: Array, epoch: int) -> None:
        self._halo = self.channel.scratch("halo", self.channel.incoming.rows)
        self._transfer = self.channel.exchange(self.channel.boundary(rows), self._halo)

    def finish(self) -> Halo:
        self._transfer.wait()
        return Halo(self._halo, exact=True)
