"""NeutronTP's decoupled model (Ai et al. 2024): `Â^L MLP(X)`, propagated on column slices."""

from dataclasses import dataclass

import numpy as np

from snimpi.backends.base import Array, HostArray, Sparse
from snimpi.backends.columns import columns_of
from snimpi.errors import InputError
from snimpi.halo.route import Route
from snimpi.halo.stream import Stream
from snimpi.halo.streams import Streams
from snimpi.models.gcn import Gcn, normalised_adjacency
from snimpi.models.linear import Dense
from snimpi.models.network import Blueprint
from snimpi.models.operands import Operand
from snimpi.models.slices import Group, groups, replicated, to_slices
from snimpi.models.stack import Layer

LEAVE_ROWS_OUT = ("local", "sampled")  # here that would leave a node without some of its logits


class Decoupled(Gcn):
    """A GCN's weights, with all its aggregations moved behind the last layer."""

    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        return blueprint.graph.features(may_be_sparse=True), self.later_layer(blueprint, 0)

    def later_layer(self, blueprint: Blueprint, index: int) -> Layer:
        return Dense(blueprint, f"layers.{index}.weight")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        streams, operator = blueprint.streams, normalised_adjacency(blueprint.graph)
        routes = _routes(blueprint)
        if not blueprint.training:
            trips = [
                _Trip(group, streams.exact(there, group.width), streams.exact(back, group.width))
                for group, there, back in routes
            ]
        else:
            _require_whole_rows(streams)
            trips = [_training_trip(streams, *each) for each in routes]
            returns = [
                _training_trip(streams, group, back.transpose(), there.transpose(), backward=True)
                for group, there, back in routes
            ]
            self._backward = _Propagation(blueprint, operator.backward, returns)
        self._forward = _Propagation(blueprint, operator.forward, trips)

    def forward(self, epoch: int = 0) -> Array:
        logits = super().forward(epoch)
        self._forward.apply(logits, epoch)
        return logits

    def backward(self, gradient: Array, epoch: int) -> None:
        self._backward.apply(gradient, epoch)
        super().backward(gradient, epoch)


@dataclass(frozen=True)
class _Trip:
    """One group's columns, on their way from rows to slices and back."""

    group: Group
    there: Stream
    back: Stream


class _Propagation:
    def __init__(self, blueprint: Blueprint, route: Route, trips: list[_Trip]) -> None:
        self._site, self._backend = blueprint.streams.site, blueprint.streams.site.backend
        self._columns, self._trips = columns_of(self._backend), trips
        self._hops = len(blueprint.design.widths) - 1
        team, graph = self._site.team, blueprint.graph
        self._width = sum(trip.group.width for trip in trips if team.rank in trip.group.ranks)

        def gather() -> Sparse:
            holders = trips[-1].group.ranks.stop
            return self._backend.sparse(replicated(route, graph.part.offsets, holders, team))

        self._matrix = graph.shared(("replicated", route), gather)

    def apply(self, rows: Array, epoch: int) -> None:
        """In place, multiply the own rows by the matrix once for every hop."""
        shape = (self._matrix.shape[0], self._width)
        held, spare = (self._site.scratch.array(f"slice {i}", shape) for i in range(2))
        for trip in self._trips:
            blocks, stacked = self._blocks(trip.group, len(rows))
            self._columns.split(rows, trip.group.first_column, blocks)
            trip.there.aggregate(stacked, self._share(trip.group, held), epoch)
        with self._site.stopwatch("local_spmm"):
            for _ in range(self._hops):
                self._backend.spmm(self._matrix, held, spare)
                held, spare = spare, held
        for trip in self._trips:
            blocks, stacked = self._blocks(trip.group, len(rows))
            trip.back.aggregate(self._share(trip.group, held), stacked, epoch)
            self._columns.join(blocks, trip.group.first_column, rows)

    def _blocks(self, group: Group, rows: int) -> tuple[Array, Array]:
        """Memory for each member's columns of the own rows: apart, and stacked."""
        blocks = self._site.scratch.array("blocks", (len(group.ranks), rows, group.width))
        return blocks, blocks.reshape(len(group.ranks) * rows, group.width)

    def _share(self, group: Group, held: Array) -> Array:
        """This rank's slice if it is in the group, or else no rows."""
        member = self._site.team.rank in group.ranks
        return held if member else self._site.scratch.array("blocks", (0, group.width))


def _routes(blueprint: Blueprint) -> list[tuple[Group, Route, Route]]:
    """All rows go to the slices; only the wanted ones come back."""
    graph, team = blueprint.graph, blueprint.streams.site.team
    offsets, shares = graph.part.offsets, groups(blueprint.design.widths[-1], team.size)
    everything: list[HostArray] = [np.arange(rows) for rows in np.diff(offsets)]
    wanted = everything
    if blueprint.wanted is not None:
        wanted = team.alltoall([np.flatnonzero(blueprint.wanted).astype(np.int32)] * team.size)
    there = graph.shared(
        "to slices", lambda: [to_slices(group, offsets, team.rank, everything) for group in shares]
    )
    back = [to_slices(group, offsets, team.rank, wanted).transpose() for group in shares]
    return list(zip(shares, there, back, strict=True))


def _training_trip(
    streams: Streams, group: Group, there: Route, back: Route, *, backward: bool = False
) -> _Trip:
    """Streams are numbered as layers: 0 lies before the hops and 1 after them."""
    first, second = (
        streams.open(route, group.width, layer, backward=backward, label=group.label)
        for route, layer in zip((there, back), (1, 0) if backward else (0, 1), strict=True)
    )
    return _Trip(group, first, second)


def _require_whole_rows(streams: Streams) -> None:
    for flag, choice in [("--halo", streams.forward), ("--halo-backward", streams.backward)]:
        if choice.name in LEAVE_ROWS_OUT:
            raise InputError(
                f"{flag} {choice.name} leaves halo rows out, but --model decoupled has no halo: "
                "it exchanges slices of every node's logits.\n"
                f"Choose another policy, such as {flag} exact, or another model."
            )
