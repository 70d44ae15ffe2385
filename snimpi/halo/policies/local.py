"""No halo after the first layer: the floor that shows whether a graph needs its halo at all."""

from snimpi.backends.base import Array
from snimpi.halo.policies.exact import Exact
from snimpi.halo.policy import Halo


class Local(Exact):
    def start(self, rows: Array, epoch: int) -> None:
        if self.channel.layer == 0:
            super().start(rows, epoch)

    def finish(self) -> Halo:
        return super().finish() if self.channel.layer == 0 else Halo(None)
