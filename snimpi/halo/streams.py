"""Opens a model's streams, each with the policy that the user chose, and looks after them all."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.halo.channel import Channel, Role, Site
from snimpi.halo.cover import preaggregated
from snimpi.halo.leg import Leg
from snimpi.halo.options import HaloOptions
from snimpi.halo.plan import Operator
from snimpi.halo.policies.exact import Exact
from snimpi.halo.policies.sampled import Sampled
from snimpi.halo.policies.sni import PROBE_EPOCHS, Sni
from snimpi.halo.policy import State
from snimpi.halo.ratio import choose_ratio
from snimpi.halo.route import Route
from snimpi.halo.stream import Stream


class Streams:
    """Every method that opens a stream must be called by all ranks, in the same order."""

    def __init__(self, site: Site, options: HaloOptions) -> None:
        self.site = site
        self.training: list[Stream] = []
        self.forward, self.backward = options.choices()
        self._preaggregate = options.preaggregate
        self._near = _exact_peers(options.halo_scope, site.team.node_of, site.team.rank)
        self._preaggregated: WeakKeyDictionary[Route, Route] = WeakKeyDictionary()
        self._probed_seconds: list[float] = []

    def pair(
        self, operator: Operator, width: int, layer: int, wanted: HostArray | None = None
    ) -> tuple[Stream, Stream]:
        """A linear layer's forward and backward streams, for the result rows `wanted` or all."""
        if wanted is not None:
            operator = operator.only_rows(wanted)
        forward = self.open(operator.forward, width, layer)
        if not self.backward.policy.returns_gradients:
            return forward, self.open(operator.backward, width, layer, backward=True)
        back = forward.route.transpose(operator.backward.local)
        return forward, self._open(back, operator.backward, width, _role(layer, backward=True))

    def nonlinear_pair(self, route: Route, width: int, layer: int) -> tuple[Stream, Stream]:
        """For a layer that needs the halo's rows themselves, by `start` and `finish`.

        The backward stream aggregates the halo rows' gradients into their owners' rows.
        """
        if self._preaggregate:
            raise InputError(
                "--preaggregate means nothing to a layer that needs each halo row, such as GAT's.\n"
                "Leave it out."
            )
        if self.backward.policy is Sampled and self.backward != self.forward:
            raise InputError(
                "--halo-backward sampled returns the gradients of the rows that this layer drew.\n"
                "Give it only with --halo sampled, at the same ratio."
            )
        forward, backward = (
            self._open(each, each, width, replace(_role(layer, backward), linear=False))
            for each, backward in [(route, False), (route.returning(), True)]
        )
        return forward, backward

    def open(
        self, route: Route, width: int, layer: int, *, backward: bool = False, label: str = ""
    ) -> Stream:
        """A linear training stream. `label` tells apart several of one layer and direction."""
        taken = self._fewest_rows(route) if self._preaggregate else route
        return self._open(taken, route, width, _role(layer, backward, label))

    def exact(
        self,
        route: Route,
        width: int,
        wanted: HostArray | None = None,
        *,
        summed: bool = False,
        kind: str = "evaluation",
    ) -> Stream:
        """A stream outside training, which sends only what the result rows `wanted` need.

        If the layer needs only the halo's weighted sum, `summed` lets owners pre-aggregate.
        """
        if wanted is not None:
            route = route.only_rows(wanted).compact(self.site.team)
        if summed:
            route = self._fewest_rows(route)
        policy = Exact(Channel(self.site, route, width, Role(kind, kind=kind)), {})
        return Stream(self.site, route, [Leg(self.site, route, policy)])

    def _open(self, route: Route, plain: Route, width: int, role: Role) -> Stream:
        site, choice = self.site, self.backward if role.backward else self.forward
        split = choice.policy is not Exact and self._near[list(route.peers)].any()
        far = route.with_peers(~self._near) if split else route
        legs = [Leg(site, far, choice.policy(Channel(site, far, width, role), choice.settings))]
        # A rank with no near peer opens the channel too, so that all ranks' tags stay in step.
        near = route.with_peers(self._near) if split else route
        exact = Exact(Channel(site, near, width, role, room="near "), {})
        legs += [Leg(site, near, exact)] if split else []
        plain_rows = plain.outgoing.rows - plain.outgoing.counts[site.team.rank]
        self.training.append(Stream(site, route, legs, plain_rows))
        return self.training[-1]

    def _fewest_rows(self, route: Route) -> Route:
        if self.site.team.size == 1:
            return route
        if route not in self._preaggregated:
            self._preaggregated[route] = preaggregated(route, self.site.team)
        return self._preaggregated[route]

    @property
    def bytes_if_exact(self) -> int:
        return sum(stream.bytes_if_exact for stream in self.training)

    @property
    def chosen_ratio(self) -> float | None:
        """What `--ratio auto` has settled on."""
        return next((policy.ratio for policy in self._tuned()), None)

    def end_epoch(self, computing_seconds: float) -> None:
        """Learn how long this rank's epoch took, waits aside."""
        if not self._tuned() or self.chosen_ratio:
            return
        self._probed_seconds.append(computing_seconds)
        if self._tuned()[0].epochs_run >= PROBE_EPOCHS:
            ratio = choose_ratio(self._tuned(), min(self._probed_seconds), self.site.team)
            for policy in self._tuned():
                policy.choose_ratio(ratio)

    def drain(self) -> None:
        for stream in self.training:
            stream.policy.drain()

    def export_state(self) -> State:
        self.drain()
        return {
            f"{stream.name}/{key}": value
            for stream in self.training
            for key, value in stream.policy.export_state().items()
        }

    def load_state(self, state: State) -> None:
        for stream in self.training:
            prefix = f"{stream.name}/"
            own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            stream.policy.load_state(own)

    def _tuned(self) -> list[Sni]:
        policies = [stream.policy for stream in self.training]
        return [p for p in policies if isinstance(p, Sni) and p.settings["ratio"] == "auto"]


def _role(layer: int, backward: bool, label: str = "") -> Role:
    return Role(f"layer{layer}{label}-{'backward' if backward else 'forward'}", layer, backward)


def _exact_peers(scope: str, node_of: list[int], rank: int) -> HostArray:
    """A mask of the ranks that no policy applies to: this one, and perhaps its node's."""
    by_node = scope == "inter-node" or (scope == "auto" and len(set(node_of)) > 1)
    groups = np.array(node_of) if by_node else np.arange(len(node_of))
    return np.asarray(groups == groups[rank])
