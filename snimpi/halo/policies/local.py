"""The policy that sends no halo after the first layer, to show whether a graph needs one."""

from snimpi.backends.base import Array
from snimpi.halo.channel import Role
from snimpi.halo.policies.exact import Exact
from snimpi.halo.policy import Cost, Halo, Settings


class Local(Exact):
    omits_rows, takes_any_route = True, False

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        return Cost(sends=0, edges=0, passes=0) if role.layer else Cost()

    def start(self, rows: Array, epoch: int) -> None:
        if self.channel.layer == 0:
            super().start(rows, epoch)

    def finish(self) -> Halo:
        return super().finish() if self.channel.layer == 0 else Halo(None)
