"""The default policy: `exact` if the link keeps up, else `corrected`, sending more on harm."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel, Role
from snimpi.halo.harm_check import link_keeps_up
from snimpi.halo.policies.corrected import Corrected
from snimpi.halo.policies.exact import Exact
from snimpi.halo.policy import Cost, Epoch, Halo, Policy, Settings, State
from snimpi.transport.communicator import Communicator

TIMED_EPOCH = 2  # counted from 1; the first also opens connections and touches memory
LEVELS: list[Settings] = [
    Corrected.defaults,
    {"ratio": 0.66, "bits": 1},
    {"ratio": 1, "bits": 2},
    {"ratio": 1, "bits": 8},
]
UNDECIDED, EXACT = -1, len(LEVELS)


class Auto(Policy):
    """Only the first choice depends on the clock, so a resumed run goes on as an unbroken one."""

    spares_own_node = takes_any_route = True
    validation = Corrected.validation

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        return Corrected.cost(LEVELS[0], width, role)

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        self._inner: Policy = Exact(channel, {})
        self._level, self._epochs = UNDECIDED, 0
        self._just_chosen = False  # if so, the next exchange is an exact one

    @property
    def codes_validation(self) -> bool:
        return isinstance(self._inner, Corrected)

    @property
    def takes_origin(self) -> bool:  # type: ignore[override]
        return self._inner.takes_origin

    @property
    def takes_bf16(self) -> bool:  # type: ignore[override]
        return self._inner.takes_bf16

    @property
    def noisy_rows(self) -> Array | None:
        return self._inner.noisy_rows

    def start(self, rows: Array, epoch: int) -> None:
        self._just_chosen = False
        self._inner.start(rows, epoch)

    def finish(self) -> Halo:
        return self._inner.finish()

    @classmethod
    def end_epoch(cls, policies: Sequence[Self], epoch: Epoch, comm: Communicator) -> None:
        undecided = [policy for policy in policies if policy._level == UNDECIDED]
        for policy in undecided:
            policy._epochs += 1
        if undecided and undecided[0]._epochs >= TIMED_EPOCH:
            far = any(policy.channel.incoming.rows for policy in policies)
            level = EXACT if link_keeps_up(epoch, comm, uses_link=far) else 0
            if level != EXACT and not all(comm.allgather(_has_room(undecided), "control")):
                cls.keep_less(undecided, comm)
                return
            for policy in undecided:
                policy._go_to(level)
                policy._inner.restart()
                policy._just_chosen = True

    def kept_bytes(self) -> float:
        return 0 if self._level == EXACT else super().kept_bytes()

    @classmethod
    def keep_less(cls, policies: Sequence[Self], comm: Communicator) -> None:
        if comm.rank == 0 and any(policy._level != EXACT for policy in policies):
            logging.getLogger("snimpi").warning(
                "note: --halo auto stays exact, since the copies that corrected keeps would not "
                "fit in memory. More ranks, or more memory, would let it send less."
            )
        for policy in policies:
            policy._go_to(EXACT)

    def send_more(self) -> bool:
        if self.codes_validation:
            self._go_to(self._level + 1)
            return True
        return False

    def findings(self) -> dict[str, Any]:
        chosen = dict(LEVELS[self._level]) if self.codes_validation else "exact"
        return {self.channel.role.name: chosen}

    def drain(self) -> None:
        self._inner.drain()

    def export_state(self) -> State:
        own = np.array([self._level, self._epochs, self._just_chosen])
        return self._inner.export_state() | {"level": own}

    def load_state(self, state: State) -> None:
        if "level" not in state:  # another policy's, which the exact first epochs do not need
            return
        level, self._epochs, self._just_chosen = state["level"].tolist()
        self._go_to(level)
        self._inner.load_state(state)
        if self._just_chosen:
            self._inner.restart()

    def _go_to(self, level: int) -> None:
        self._level = level
        self._inner.drain()
        if level in (UNDECIDED, EXACT):
            self._inner = Exact(self.channel, {})
        elif isinstance(self._inner, Corrected):
            self._inner.spend(**LEVELS[level])
        else:
            self._inner = Corrected(self.channel, LEVELS[level])


def _has_room(policies: Sequence[Auto]) -> bool:
    """Return whether this rank can code, now that exact epochs have taken what they need.

    Beside its forecasts, `corrected` holds a layer's own rows as they were before the activation.
    """
    own = max(4 * each.channel.width * each.channel.route.pack.shape[1] for each in policies)
    kept, backend = sum(policy.kept_bytes() for policy in policies), policies[0].backend
    saved = kept if backend.name == "cpu" else 0  # a checkpoint copies them to the host
    return not kept or kept + saved + own <= backend.free_bytes()
