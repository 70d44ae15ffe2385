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
from snimpi.halo.cover import preaggregated
from snimpi.halo.noise import NoiseGradient
from snimpi.halo.operator import Operator
from snimpi.halo.policy import Halo
from snimpi.halo.route import Route
from snimpi.halo.stream import PreActivation, Stream
from snimpi.halo.streams import Streams


class Operation:
    _forward: Stream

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
        """Owners pre-aggregate `summable` rows if the user asks, and for lasting evaluation."""
        self._streams, self._operator, self._output_mask = streams, operator, output_mask
        self._width, self._role = width, Role(layer, last=last, label=label)
        asked = streams.preaggregate or (streams.lasting and not streams.training)
        self._summing = summable and asked and streams.comm.size > 1
        used = _only_rows(streams, operator.forward, output_mask)
        self._forward = streams.open(self._summed(used), width, self._role, operator.forward, used)
        _share_node_ids(streams, self._forward, node_ids)
        if streams.training and needs_gradient:
            self._backward  # noqa: B018, so that its state can be loaded

    def forward(
        self, rows: Array, epoch: int = 0, pre_activation: PreActivation | None = None
    ) -> Array:
        return self._forward.aggregate(rows, epoch, pre_activation)

    def backward(self, gradient: Array, epoch: int = 0) -> Array:
        return self._backward.aggregate(gradient, epoch)

    @cached_property
    def _backward(self) -> Stream:
        """Gradients are pulled over the route of Mᵀ, unless the policy returns them."""
        streams, whole, forward = self._streams, self._operator.backward, self._forward.route
        used = whole
        if self._output_mask is not None:
            used = whole.only_columns(self._output_mask, streams.comm).compact(streams.comm)
        if streams.backward.policy.returns_gradients:
            route = forward.derived("transposed", lambda: forward.transpose(used.local))
        else:
            route = self._summed(used)
        return streams.open(route, self._width, replace(self._role, backward=True), whole, used)

    def _summed(self, route: Route) -> Route:
        if not self._summing:
            return route
        return route.derived("summed", lambda: preaggregated(route, self._streams.comm))


class GatherHalo(Operation):
    """The halo's rows themselves, for a layer that does more than sum them.

    Each direction starts an exchange and returns the function that ends it.
    """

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
        self.route = _only_rows(streams, operator.forward, output_mask)
        self._role = role = Role(layer, linear=False, last=last)
        self._forward = streams.open(self.route, width, role, operator.forward, self.route)
        _share_node_ids(streams, self._forward, node_ids)
        if streams.training:
            self._backward  # noqa: B018, so that its state can be loaded

    def forward(
        self, rows: Array, epoch: int = 0, pre_activation: PreActivation | None = None
    ) -> Callable[[], Halo]:
        self._forward.start(rows, epoch, pre_activation)
        self._rows = None if self._forward.policy.noisy_rows is None else rows
        return self._forward.finish

    def backward(self, halo_gradient: Array, epoch: int = 0) -> Callable[[Array], None]:
        """Return the function that adds what the peers send back to the own rows' gradient."""
        self._backward.start(halo_gradient, epoch)
        return self._add_returned

    def _add_returned(self, out: Array) -> None:
        rows, self._rows = self._rows, None
        then = None if rows is None else partial(self._noise.add, rows, out=out)
        self._backward.finish_into(out, then)

    @cached_property
    def _noise(self) -> NoiseGradient:
        return NoiseGradient(self._forward.policy, self.route.outgoing)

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
        whole, used = (
            r.derived("returning", r.returning) for r in (self._operator.forward, self.route)
        )
        return self._streams.open(
            used, self._width, replace(self._role, backward=True), whole, used
        )


def _only_rows(streams: Streams, route: Route, output_mask: HostArray | None) -> Route:
    return route if output_mask is None else route.only_rows(output_mask).compact(streams.comm)


def _share_node_ids(streams: Streams, stream: Stream, node_ids: HostArray | None) -> None:
    """Tell peers the halo's ids, for its dropout. Pre-aggregated rows cannot be recomputed."""
    if node_ids is not None and stream.monitor and not streams.preaggregate:
        halo_ids = stream.policy.channel.route.spread(node_ids, streams.comm)
        stream.halo_ids = streams.backend.upload(halo_ids)


def _refuse_senseless(streams: Streams) -> None:
    if streams.preaggregate:
        raise InputError(
            "--preaggregate means nothing to a layer that needs each halo row, such as GAT's.\n"
            "Leave it out."
        )
    if streams.backward.policy.repeats_draw and streams.backward != streams.forward:
        name = streams.backward.name
        raise InputError(
            f"--halo-backward {name} returns the gradients of the rows that this layer drew.\n"
            f"Give it only with --halo {name}, and the same settings."
        )
