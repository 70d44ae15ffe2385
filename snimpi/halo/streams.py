"""Opens streams, each with the policy that the user chose, and looks after them all."""

import copy
import itertools
import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from snimpi.backends.base import Backend, HostArray
from snimpi.halo.channel import Channel, Role
from snimpi.halo.options import Choice, HaloOptions
from snimpi.halo.policies import POLICIES, REFERENCE
from snimpi.halo.policy import Epoch, Policy, State
from snimpi.halo.route import Route
from snimpi.halo.stream import Stream
from snimpi.predictor import PredictorOptions, open_predictor
from snimpi.predictor.base import Predictor
from snimpi.transport.base import Transport
from snimpi.transport.team import Team

EXACT = Choice(REFERENCE, POLICIES[REFERENCE], {})
TAGS_PER_STREAM = 3  # its far leg, its near leg and its observer


class Streams:
    """One use of the halo, such as training. All ranks open its streams in the same order."""

    def __init__(
        self,
        options: HaloOptions,
        team: Team,
        backend: Backend,
        transport: Transport,
        predictor: Predictor | None = None,
        seed: int = 0,
    ) -> None:
        self.team, self.backend, self.transport = team, backend, transport
        self.predictor, self.seed = predictor, seed
        self.forward, self.backward = options.choices()
        self.preaggregate, self.kind = options.preaggregate, "halo"
        self.compact = True  # whether rows that no wanted row uses are left out
        self.opened: list[Stream] = []
        self._plain_rows: list[tuple[int, int]] = []  # of each: all, and those that are used
        self._near = _exact_peers(options.halo_scope, team.node_of, team.rank)
        self._tags: Iterator[int] = itertools.count(1, TAGS_PER_STREAM)

    def exact(self, kind: str = "evaluation") -> "Streams":
        """Another use of the same halo, in exact mode. Its bytes are counted under `kind`."""
        other = copy.copy(self)
        other.forward = other.backward = EXACT
        other.preaggregate, other.compact, other.kind = False, True, kind
        other.opened, other._plain_rows = [], []
        return other

    @property
    def training(self) -> bool:
        return self.kind == "halo"

    def open(self, route: Route, width: int, role: Role, *plain: Route) -> Stream:
        """`plain` are the routes to measure it by, if they differ: of all rows, and of the used."""
        choice, tag = self.backward if role.backward else self.forward, next(self._tags)
        legs = [(choice, route)]
        if choice != EXACT and self._near[list(route.peers)].any():
            near = self._near
            sides = route.derived("sides", lambda: [route.with_peers(s) for s in (~near, near)])
            legs = list(zip([choice, EXACT], sides, strict=True))
        means = self.seed, self.team, self.backend, self.transport, self.predictor
        role = replace(role, kind=self.kind)
        policies = [
            each.policy(Channel(side, width, role, tag + number, *means), each.settings)
            for number, (each, side) in enumerate(legs)
        ]
        every, used = (
            r.outgoing.rows - r.outgoing.counts[self.team.rank] for r in plain or [route] * 2
        )
        self._plain_rows.append((every, used))
        self.opened.append(Stream(route, policies, tag + TAGS_PER_STREAM - 1))
        return self.opened[-1]

    def plain_bytes(self) -> dict[str, int]:
        """What float32 exchanges would have sent so far: of every halo row, and of those used."""
        sizes = np.array([4 * stream.width * stream.starts for stream in self.opened], np.int64)
        every, used = sizes @ np.reshape(self._plain_rows, (-1, 2)).astype(np.int64)
        return {"halo_if_exact": int(every), "halo_under_exact": int(used)}

    def end_epoch(self, epoch: Epoch) -> None:
        for kind in dict.fromkeys(type(each) for each in self._policies):
            kind.end_epoch(
                [each for each in self._policies if type(each) is kind], epoch, self.team
            )

    def findings(self) -> dict[str, Any]:
        return {key: value for each in self._policies for key, value in each.findings().items()}

    def drain(self) -> None:
        for policy in self._policies:
            policy.drain()

    def export_state(self) -> State:
        self.drain()
        return {
            f"{stream.role.name}/{key}": value
            for stream in self.opened
            for key, value in stream.policy.export_state().items()
        }

    def load_state(self, state: State | None) -> None:
        """None if the run goes on from trained weights, but the policies' state does not fit."""
        for stream in self.opened:
            if state is None:
                stream.policy.restart()
                continue
            prefix = f"{stream.role.name}/"
            own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            stream.policy.load_state(own)

    @property
    def _policies(self) -> list[Policy]:
        return [stream.policy for stream in self.opened]


def open_streams(
    options: HaloOptions, team: Team, backend: Backend, transport: Transport, seed: int
) -> Streams:
    """With a predictor, until the team ends, if a policy uses one. `options` says where it runs."""
    assert isinstance(options, PredictorOptions)
    choices, predictor = options.choices(), None
    if any(choice.policy.uses_predictor for choice in choices):
        predictor = team.cleanup.enter_context(closing(open_predictor(options, backend, team)))
    elif options.predictor != PredictorOptions.predictor and team.rank == 0:
        logging.getLogger("snimpi").warning(
            "note: --halo %s needs no predictor, so --predictor does nothing.", choices[0].name
        )
    return Streams(options, team, backend, transport, predictor, seed)


def _exact_peers(scope: str, node_of: list[int], rank: int) -> HostArray:
    """A mask of the ranks that no policy applies to: this one, and perhaps its node's."""
    by_node = scope == "inter-node" or (scope == "auto" and len(set(node_of)) > 1)
    groups = np.array(node_of) if by_node else np.arange(len(node_of))
    return np.asarray(groups == groups[rank])
