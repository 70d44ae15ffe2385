"""The two differentiable operations by which a layer reaches across ranks.

On `streams.exact()` they are exact, and open their backward stream only if it is ever used.
`output_mask` marks the result rows that are used; the others, and their gradients, count as zero.
`last` marks the layer that gives the logits, to which policies send fresher rows.
A layer that gives the own rows' `node_ids` must offer its `PreActivation` in every forward pass.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from snimpi.backends.base import Array, HostArray, Sparse
from snimpi.errors import InputError
from snimpi.halo.channel import Role
from snimpi.halo.noise import NoiseGradient
from snimpi.halo.operator import Operator
from snimpi.halo.placement.halves import Halves, TwoStreams
from snimpi.halo.placement.laying_out import best_layout, laid_out
from snimpi.halo.placement.options import Placement
from snimpi.halo.placement.relay import relayed
from snimpi.halo.policy import Halo
from snimpi.halo.route import Route
from snimpi.halo.stream import PreActivation, Stream
from snimpi.halo.streams import Streams


class Operation:
    _forward: Stream | TwoStreams

    @property
    def takes_pre_activation(self) -> bool:
        return self._forward.takes_origin


class Aggregate(Operation):
    """`M @ rows`, for a sparse M over the whole graph. The local edges hide the exchange."""

    def __init__(
        self,
        streams: Streams,
        operator: Operator,
        width: int,
        layer: int,
        output_mask: HostArray | None = None,
        *,
        last: bool = False,
        node_ids: HostArray | None = None,
        label: str = "",
        needs_gradient: bool = True,
        summable: bool = True,
    ) -> None:
        """`summable` rows may take any layout. Lasting evaluation always pre-aggregates them."""
        self._streams, self._operator, self._output_mask = streams, operator, output_mask
        self._width, self._role = width, Role(layer, last=last, label=label)
        asked = streams.preaggregate or (streams.lasting and not streams.training)
        self._summing = summable and asked
        self._placement = streams.placement if summable else Placement()
        forward = self._placement
        if node_ids is not None and streams.lossy and streams.training and forward.layout == "auto":
            forward = replace(forward, layout="rows")  # sums cannot travel as pre-activations
        used = _only_rows(streams, operator.forward, output_mask)
        self._routes = self._laid_out(used, forward, self._role)
        plain = _plain_rows(streams, operator, output_mask)
        self._forward = self._open(self._routes, self._role, plain, node_ids)
        if streams.training and needs_gradient:
            self._backward  # noqa: B018, so that its state can be loaded

    def forward(
        self, rows: Array, epoch: int = 0, pre_activation: PreActivation | None = None
    ) -> Array:
        return self._forward.aggregate(rows, epoch, pre_activation)

    def backward(self, gradient: Array, epoch: int = 0) -> Array:
        return self._backward.aggregate(gradient, epoch)

    @cached_property
    def _backward(self) -> Stream | TwoStreams:
        """Gradients are pulled over the route of Mᵀ, unless the policy returns them."""
        streams, operator, mask = self._streams, self._operator, self._output_mask
        used, role = (
            _only_columns(streams, operator.backward, mask),
            replace(self._role, backward=True),
        )
        if streams.backward.policy.returns_gradients:
            key = "transposed", self._routes
            routes = used.derived(key, lambda: self._routes.transpose(used.local))
        else:
            routes = self._laid_out(used, self._placement, role)
        return self._open(routes, role, _plain_rows(streams, operator, mask, backward=True))

    def _laid_out(self, route: Route, placement: Placement, role: Role) -> Route | Halves:
        streams = self._streams
        routes, streams.layouts[role.name] = laid_out(route, placement, self._summing, streams.comm)
        return routes

    def _open(
        self,
        routes: Route | Halves,
        role: Role,
        plain: tuple[int, int],
        node_ids: HostArray | None = None,
    ) -> Stream | TwoStreams:
        streams, width = self._streams, self._width
        first = streams.open(
            routes.expand if isinstance(routes, Halves) else routes, width, role, plain
        )
        _share_node_ids(streams, first, node_ids)
        if isinstance(routes, Route):
            return first
        fold = streams.open(routes.fold, width, replace(role, label=f"{role.label}-fold"), (0, 0))
        return TwoStreams(routes.local, first, fold)


class GatherHalo(Operation):
    """The halo's rows themselves, for a layer that does more than sum them.

    Each direction starts an exchange and returns the function that ends it.
    """

    _forward: Stream

    def __init__(
        self,
        streams: Streams,
        operator: Operator,
        width: int,
        layer: int,
        output_mask: HostArray | None = None,
        *,
        last: bool = False,
        node_ids: HostArray | None = None,
    ) -> None:
        _refuse_senseless(streams)
        self._streams, self._operator, self._output_mask = streams, operator, output_mask
        self._width, self._resident = width, streams.backend.resident
        self._rows: Array | None = None  # until their gradient has seen their noise
        self._crossing = self.route = _only_rows(streams, operator.forward, output_mask)
        self._role = role = Role(layer, linear=False, last=last)
        self._passing: list[Stream] = []  # under a relay: the rows' way on, and the gradients' back
        if streams.placement.relay is not False:
            self._open_relay()
        plain = _plain_rows(streams, operator, output_mask)
        self._forward = streams.open(self._crossing, width, role, plain)
        _share_node_ids(streams, self._forward, node_ids)
        if streams.training:
            self._backward  # noqa: B018, so that its state can be loaded

    def forward(
        self, rows: Array, epoch: int = 0, pre_activation: PreActivation | None = None
    ) -> Callable[[], Halo]:
        self._forward.start(rows, epoch, pre_activation)
        self._rows = None if self._forward.policy.noisy_rows is None else rows
        return partial(self._passed_on, epoch) if self._passing else self._forward.finish

    def backward(self, halo_gradient: Array, epoch: int = 0) -> Callable[[Array], None]:
        """Return the function that adds what the peers send back to the own rows' gradient."""
        if self._passing:
            halo_gradient = self._passing[1].aggregate(halo_gradient, epoch)
        self._backward.start(halo_gradient, epoch)
        return self._add_returned

    def _open_relay(self) -> None:
        streams, comm, route = self._streams, self._streams.comm, self.route
        layout, _ = best_layout(route, streams.placement, comm, on_grid=False)
        streams.layouts[self._role.name] = layout.name
        if layout.relay:
            self._crossing, self.route = route.derived(
                "relayed", lambda: relayed(route, layout, comm)
            )
            ways = [self.route, self.route.derived("returning", self.route.returning)]
            exact = streams.exact(streams.kind)
            self._passing = [exact.open(way, self._width, self._role) for way in ways]

    def _passed_on(self, epoch: int) -> Halo:
        self._passing[0].start(self._forward.finish().rows, epoch)
        return self._passing[0].finish()

    def _add_returned(self, out: Array) -> None:
        rows, self._rows = self._rows, None
        then = None if rows is None else partial(self._noise.add, rows, out=out)
        self._backward.finish_into(out, then)

    @cached_property
    def _noise(self) -> NoiseGradient:
        return NoiseGradient(self._forward.policy, self._crossing.outgoing)

    def with_edges(self) -> "GatherHalo":
        """Put the edges on the device now, and not when they are first used."""
        self.edges()
        if self._streams.training:
            self.transposed_edges()
        return self

    def edges(self) -> tuple[Sparse, Sparse]:
        """Return the edges into the targets: from the own rows, and from the halo."""
        return self._resident(self.route.local.whole), self._resident(self.route.remote)

    def transposed_edges(self) -> tuple[Sparse, Sparse]:
        route, local = self.route, self._operator.backward.local.whole
        if self._output_mask is not None:
            local = route.derived("local.T", lambda: route.local.whole.T.tocsr())
        remote = route.derived("remote.T", lambda: route.remote.T.tocsr())
        return self._resident(local), self._resident(remote)

    @cached_property
    def _backward(self) -> Stream:
        route = self._crossing.derived("returning", self._crossing.returning)
        plain = _plain_rows(self._streams, self._operator, self._output_mask, returned=True)
        return self._streams.open(route, self._width, replace(self._role, backward=True), plain)


def _only_rows(streams: Streams, route: Route, mask: HostArray | None) -> Route:
    return _masked(route, mask, "rows", lambda kept: route.only_rows(kept).compact(streams.comm))


def _only_columns(streams: Streams, route: Route, mask: HostArray | None) -> Route:
    comm = streams.comm
    return _masked(
        route, mask, "columns", lambda used: route.only_columns(used, comm).compact(comm)
    )


def _masked(
    route: Route, mask: HostArray | None, side: str, make: Callable[[HostArray], Route]
) -> Route:
    """Return the route under the mask. Steps that are given the same array share one."""
    return route if mask is None else route.derived((side, id(mask)), lambda: (make(mask), mask))[0]


def _plain_rows(
    streams: Streams,
    operator: Operator,
    mask: HostArray | None,
    *,
    backward: bool = False,
    returned: bool = False,
) -> tuple[int, int]:
    """Count the rows that training would send on plain routes: without the mask, and with it."""
    if not streams.training:
        return 0, 0
    plain = operator.uncached or operator
    whole, masked = (plain.backward, _only_columns) if backward else (plain.forward, _only_rows)
    sides = (r.incoming if returned else r.outgoing for r in (whole, masked(streams, whole, mask)))
    every, used = (side.rows - side.counts[streams.comm.rank] for side in sides)
    return every, used


def _share_node_ids(streams: Streams, stream: Stream, node_ids: HostArray | None) -> None:
    """Tell peers the halo's ids, for its dropout. Pre-aggregated rows cannot be recomputed."""
    if node_ids is not None and stream.monitor and stream.route.sums is None:
        halo_ids = stream.policy.channel.route.spread(node_ids, streams.comm)
        stream.halo_ids = streams.backend.upload(halo_ids)


def _refuse_senseless(streams: Streams) -> None:
    if streams.preaggregate:
        raise InputError(
            "--preaggregate means nothing to a layer that needs each halo row, such as GAT's.\n"
            "Leave it out."
        )
    policy = streams.forward.policy
    if streams.placement.relay and (policy.omits_rows or policy.sends_late):
        raise InputError(
            f"--relay passes whole halos on to attention, and --halo {streams.forward.name} leaves "
            "rows out.\nGive --no-relay, or another policy."
        )
    if streams.backward.policy.repeats_draw and streams.backward != streams.forward:
        name = streams.backward.name
        raise InputError(
            f"--halo-backward {name} returns the gradients of the rows that this layer drew.\n"
            f"Give it only with --halo {name}, and the same settings."
        )
