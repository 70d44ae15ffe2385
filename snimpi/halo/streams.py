"""Opens the streams of a job under the chosen policies, and saves and restores their state."""

import copy
import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from snimpi.backends.base import Backend
from snimpi.halo.channel import Channel, Role
from snimpi.halo.error_monitor import ErrorMonitor
from snimpi.halo.harm_check import HarmCheck, link_keeps_up
from snimpi.halo.options import Choice, HaloOptions, StreamOptions
from snimpi.halo.placement.options import Placement
from snimpi.halo.policies import DEFAULT, POLICIES, REFERENCE
from snimpi.halo.policy import Epoch, Policy, State
from snimpi.halo.route import Route
from snimpi.halo.stream import Stream
from snimpi.predictor import open_predictor
from snimpi.predictor.base import Predictor
from snimpi.transport.base import Transport
from snimpi.transport.communicator import Communicator
from snimpi.transport.low_rank import LowRankSum, Matrices, auto_rank

EXACT = Choice(REFERENCE, POLICIES[REFERENCE], {})
TAGS_PER_STREAM = 4  # for the far peers, the near peers, the error monitor and the observer


class Streams:
    """One use of the halo, such as training. All ranks open its streams in the same order."""

    def __init__(
        self,
        options: HaloOptions,
        comm: Communicator,
        backend: Backend,
        transport: Transport,
        predictor: Predictor | None = None,
        seed: int = 0,
    ) -> None:
        self.comm, self.backend, self.transport = comm, backend, transport
        self.predictor, self.seed = predictor, seed
        self.forward, self.backward = options.choices()
        self.preaggregate, self.kind = options.preaggregate, "halo"
        self.placement, self.low_rank = Placement(), LowRankSum(backend, transport, seed)
        self.layouts: dict[str, str] = {}  # by stream
        self.lasting = True  # False if its streams serve only one step
        self.sampled_bytes = 0  # of such streams in training, which are exact
        self.opened: list[Stream] = []
        self._plain_rows: list[tuple[int, int]] = []  # each stream's rows: all, and those in use
        blamed = self.backward if self.forward == EXACT else self.forward
        self.harm_check = HarmCheck(self.opened, comm, blamed.name, DEFAULT)
        scope = options.halo_scope
        if scope == "auto" and (self.forward.policy.spares_own_node or len(set(comm.node_of)) > 1):
            scope = "inter-node"
        groups = np.array(comm.node_of) if scope == "inter-node" else np.arange(comm.size)
        self._near = groups == groups[comm.rank]  # the ranks that no policy applies to
        self._tags: Iterator[int] = itertools.count(1, TAGS_PER_STREAM)

    def exact(self, kind: str = "evaluation") -> "Streams":
        """Return another use of the same halo, which is exact and counts its bytes under `kind`."""
        other = copy.copy(self)
        other.forward = other.backward = EXACT
        other.preaggregate, other.kind = False, kind
        other.placement = self.placement if kind == "evaluation" else Placement()
        other.opened, other._plain_rows, other.layouts = [], [], {}
        return other

    def for_one_step(self, kind: str) -> "Streams":
        """Return an exact use for a drawn step. Its exchanges take turns, so they share a tag."""
        other = self.exact(kind)
        other.lasting, other._tags = False, itertools.repeat(0)
        return other

    def validation(self) -> "Streams | None":
        """Return a use for validations that only choose an epoch, or None if they must be exact."""
        if self.forward.policy.validation is None:
            return None
        other = self.exact()
        other.forward = Choice(self.forward.name, self.forward.policy.validation, {})
        return other

    @property
    def codes_validation(self) -> bool:
        return any(stream.policy.codes_validation for stream in self.opened if stream.monitor)

    @property
    def takes_origins(self) -> bool:
        return any(stream.takes_origin for stream in self.opened)

    @property
    def lossy(self) -> bool:
        """Whether a policy other than the exact one applies to any rank."""
        return (self.forward, self.backward) != (EXACT, EXACT) and not self._near.all()

    @property
    def training(self) -> bool:
        return self.kind == "halo"

    def open(
        self, route: Route, width: int, role: Role, plain: tuple[int, int] | None = None
    ) -> Stream:
        """Open a stream. Savings are measured by `plain` counts: of all rows, and those used."""
        choice, tag = self.backward if role.backward else self.forward, next(self._tags)
        peer_groups = [(choice, route)]
        if choice != EXACT and self._near[list(route.peers)].any():
            near = self._near
            sides = route.derived("sides", lambda: [route.with_peers(s) for s in (~near, near)])
            peer_groups = list(zip([choice, EXACT], sides, strict=True))
        means = self.seed, self.comm, self.backend, self.transport, self.predictor
        role = replace(role, kind=self.kind)
        policies = [
            each.policy(Channel(side, width, role, tag + number, *means), each.settings)
            for number, (each, side) in enumerate(peer_groups)
        ]
        sent = route.outgoing.rows - route.outgoing.counts[self.comm.rank]
        self._plain_rows.append(plain or (sent, sent))
        self.opened.append(Stream(route, policies, tag + TAGS_PER_STREAM - 1))
        monitored = self.training and self.lossy and choice != EXACT and not role.backward
        if monitored and not choice.policy.omits_rows:
            self.opened[-1].monitor = ErrorMonitor(policies[0].channel, tag + 2)
        return self.opened[-1]

    def gradient_rank(self, setting: int | str, matrices: Matrices) -> int | None:
        """Return the rank at which gradients are summed. `auto` lowers it where rows are coded."""
        if setting == "auto":
            return auto_rank(matrices) if self.codes_validation else None
        return None if setting == "off" else int(setting)

    def plain_bytes(self) -> dict[str, int]:
        """Return the bytes so far had every halo row gone in float32, and had it been `exact`."""
        sizes = np.array([stream.width * stream.starts for stream in self.opened], np.int64)
        every, used = sizes @ np.reshape(self._plain_rows, (-1, 2)).astype(np.int64)
        size = np.dtype(self.backend.row_type).itemsize
        plain = {"halo_if_exact": 4 * int(every), "halo_under_exact": size * int(used)}
        return {name: count + self.sampled_bytes for name, count in plain.items()}

    def end_epoch(self, epoch: Epoch) -> None:
        for kind, policies in self._by_kind.items():
            kind.end_epoch(policies, epoch, self.comm)
        if self.lossy:
            self.harm_check.end_epoch(epoch)

    def keep_less(self) -> None:
        """Ask the policies to do without their lasting copies. All ranks call this."""
        for kind, policies in self._by_kind.items():
            kind.keep_less(policies, self.comm)

    def conclude(self, exact_pass: Epoch) -> dict[str, Any]:
        """Return the halo's part of the summary, given the times of a last exact pass."""
        notes = []
        if self.lossy and self.forward.name != DEFAULT and link_keeps_up(exact_pass, self.comm):
            notes = [f"The halo costs almost no time here: --halo {REFERENCE} would have done."]
        warnings = [self.harm_check.warning] if self.harm_check.warning else []
        placement = {"cache": self.placement.cache, "layouts": self.layouts}
        return {
            "warnings": warnings,
            "notes": notes,
            "halo_chosen": self.findings(),
            "placement": placement,
        }

    def findings(self) -> dict[str, Any]:
        return {key: value for each in self._policies for key, value in each.findings().items()}

    def drain(self) -> None:
        for policy in self._policies:
            policy.drain()

    def export_state(self) -> State:
        self.drain()
        return self.low_rank.export_state() | {
            f"{name}/{key}": value
            for name, keeper in self._keepers.items()
            for key, value in keeper.export_state().items()
        }

    def load_state(self, state: State | None) -> None:
        """Restore the policies. None restarts them, for a run whose saved state does not fit."""
        for stream in self.opened:
            stream.forget_aggregates()
        if state is None:
            for policy in self._policies:
                policy.restart()
            return
        for name, keeper in self._keepers.items():
            prefix = f"{name}/"
            keeper.load_state(
                {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            )

    @property
    def _keepers(self) -> dict[str, Policy | HarmCheck]:
        return {"health": self.harm_check, **{each.role.name: each.policy for each in self.opened}}

    @property
    def _policies(self) -> list[Policy]:
        return [stream.policy for stream in self.opened]

    @property
    def _by_kind(self) -> dict[type[Policy], list[Policy]]:
        kinds = dict.fromkeys(map(type, self._policies))
        return {kind: [each for each in self._policies if type(each) is kind] for kind in kinds}


def open_streams(
    options: StreamOptions, comm: Communicator, backend: Backend, transport: Transport, seed: int
) -> Streams:
    """Return training's streams. If a policy uses a predictor, it stays open until the job ends."""
    predictor = None
    if options.uses_predictor:
        predictor = comm.cleanup.enter_context(closing(open_predictor(options, backend, comm)))
    return Streams(options, comm, backend, transport, predictor, seed)
