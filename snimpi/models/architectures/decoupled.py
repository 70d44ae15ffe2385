"""NeutronTP's decoupled model (Ai et al. 2024): `Â^L MLP(X)`, propagated on column slices."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, HostArray, Sparse
from snimpi.backends.columns import columns_of
from snimpi.errors import InputError
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.halo.route import Route
from snimpi.halo.streams import Streams
from snimpi.models.architectures.gcn import Gcn
from snimpi.models.architectures.slices import groups, replicated, to_slices
from snimpi.models.config import ModelConfig
from snimpi.models.graph import LocalGraph
from snimpi.models.layer import Tape
from snimpi.models.model import Model, Step
from snimpi.models.operands import Operand
from snimpi.options import option

Move = Callable[[Array, int], Array]


@dataclass(eq=False)
class _PropagatedStep(Step):
    propagation: "_Propagation"


class Decoupled(Model):
    """A GCN's weights, with all its aggregations moved behind the last layer."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "alpha": option(0.0, "APPNP's share of the MLP's logits in each hop", least=0, most=1),
        "hops": option(0, "aggregations; 0 for as many as --layers", least=0, most=1000),
    }

    takes_batches = takes_layouts = False
    weigh = staticmethod(Gcn.weigh)

    def whole_step(
        self, graph: LocalGraph, streams: Streams, output_mask: HostArray | None = None
    ) -> Step:
        _check_halo_options(streams)
        step = super().whole_step(graph, streams, output_mask)
        propagation = _Propagation(self.config, graph, streams, output_mask)
        return _PropagatedStep(step.inputs, step.input_ids, step.blocks, propagation)

    def _logits(self, step: Step, inputs: Operand, epoch: int, tape: Tape) -> Array:
        assert isinstance(step, _PropagatedStep)
        logits = super()._logits(step, inputs, epoch, tape)
        tape.append(lambda gradient: step.propagation.backward(gradient, epoch))
        return step.propagation.forward(logits, epoch)


class _Propagation:
    """Applies the hops in place: all rows go to the slices, and those that are used come back.

    The streams are numbered as layers: 0 lies before the hops, and 1 after them.
    """

    def __init__(
        self, config: ModelConfig, graph: LocalGraph, streams: Streams, used: HostArray | None
    ) -> None:
        comm, self._backend = streams.comm, streams.backend
        self._columns, self._rank = columns_of(self._backend), comm.rank
        self._hops, self._alpha = config.settings["hops"] or config.layers, config.settings["alpha"]
        self._groups = groups(config.widths[-1], comm.size)
        offsets, holders = graph.part.offsets, self._groups[-1].ranks.stop
        everything: list[HostArray] = [np.arange(rows) for rows in np.diff(offsets)]
        returned = everything
        if used is not None:
            returned = comm.alltoall([np.flatnonzero(used).astype(np.int32)] * comm.size)

        def moving(moved: list[HostArray]) -> list[Operator]:
            routes = (to_slices(group, offsets, comm.rank, moved) for group in self._groups)
            return [Operator(route, route.transpose(), comm) for route in routes]

        def opened(operators: list[Operator], layer: int) -> list[Aggregate]:
            return [
                Aggregate(
                    streams, each, group.width, layer, last=True, label=group.label, summable=False
                )
                for group, each in zip(self._groups, operators, strict=True)
            ]

        def whole(route: Route) -> Sparse:
            return route.derived(
                "replicated",
                lambda: self._backend.sparse(replicated(route, offsets, holders, comm)),
            )

        self._there = opened(graph.shared("to slices", lambda: moving(everything)), 0)
        self._back = opened([Operator(o.backward, o.forward, comm) for o in moving(returned)], 1)
        adjacency = graph.operator(Gcn.weigh)
        self._matrix, self._transposed = whole(adjacency.forward), whole(adjacency.backward)

    def forward(self, rows: Array, epoch: int) -> Array:
        there, back = ([each.forward for each in moves] for moves in (self._there, self._back))
        return self._apply(there, self._matrix, back, rows, epoch)

    def backward(self, gradient: Array, epoch: int) -> Array:
        there, back = ([each.backward for each in moves] for moves in (self._back, self._there))
        return self._apply(there, self._transposed, back, gradient, epoch)

    def _apply(
        self, there: Sequence[Move], matrix: Sparse, back: Sequence[Move], rows: Array, epoch: int
    ) -> Array:
        backend, slices = self._backend, []  # of each group, with no rows unless it is this rank's
        for group, move in zip(self._groups, there, strict=True):
            blocks = backend.empty((len(group.ranks), len(rows), group.width))
            self._columns.split(rows, group.first_column, blocks)
            slices.append(move(blocks.reshape(-1, group.width), epoch))
        with backend.stopwatch("local_spmm"):
            for place, group in enumerate(self._groups):
                if self._rank in group.ranks:
                    slices[place] = self._hopped(matrix, slices[place])
        for group, move, own in zip(self._groups, back, slices, strict=True):
            blocks = move(own, epoch).reshape(len(group.ranks), len(rows), group.width)
            self._columns.join(blocks, group.first_column, rows)
        return rows

    def _hopped(self, matrix: Sparse, start: Array) -> Array:
        """A polynomial in the matrix, so its transpose gives the backward pass."""
        backend, rows = self._backend, start
        for _ in range(self._hops):
            before, rows = rows, backend.empty(rows.shape)
            backend.spmm(matrix, before, rows)
            if self._alpha:
                backend.combine(1 - self._alpha, rows, self._alpha, start, rows)
        return rows


def _check_halo_options(streams: Streams) -> None:
    for flag, choice in [("--halo", streams.forward), ("--halo-backward", streams.backward)]:
        if choice.policy.omits_rows:
            raise InputError(
                f"{flag} {choice.name} leaves halo rows out, but --model decoupled has no halo: "
                "it exchanges slices of every node's logits.\n"
                "Choose another policy, or another model."
            )
    if streams.preaggregate and streams.comm.rank == 0:
        logging.getLogger("snimpi").warning(
            "note: --preaggregate does nothing for --model decoupled, whose slices hold no sums."
        )
