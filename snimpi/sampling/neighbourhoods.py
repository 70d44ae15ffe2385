"""A step for a few nodes: their neighbourhoods, drawn from the last layer back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from snimpi.backends.base import Array, HostArray
from snimpi.backends.random import random_key
from snimpi.halo.block import Block
from snimpi.halo.operator import Operator
from snimpi.halo.streams import Streams
from snimpi.models.graph import LocalGraph
from snimpi.models.model import Model, Step
from snimpi.models.operands import DenseRows
from snimpi.models.relations import RelationRoute
from snimpi.sampling.first_aggregate import FirstAggregate
from snimpi.sampling.relation_sampler import RelationSampler
from snimpi.sampling.sampler import Fanout, Sampler
from snimpi.transport.communicator import Communicator


@dataclass(frozen=True)
class Drawn:
    """The host's share of a step. Each layer's targets are the first of the input `rows`."""

    rows: HostArray
    targets: list[int]
    operators: list[Operator | None]


class Neighbourhoods:
    """Makes steps on one graph for one model. All ranks make every call."""

    def __init__(self, model: Model, graph: LocalGraph, streams: Streams) -> None:
        self._model, self._streams, self._ids = model, streams, graph.host_ids
        whole, comm = model.route(graph), streams.comm
        self._sampler = (
            RelationSampler(whole, self._ids, comm)
            if isinstance(whole, RelationRoute)
            else Sampler(whole, self._ids, comm)
        )
        self._features, self._first_sums = model.features(graph), None
        if model.aggregates_once(graph):
            self._first_sums = self._source_of_sums(graph)

    def _source_of_sums(self, graph: LocalGraph) -> Callable[[HostArray], Array]:
        if graph.sparse:  # they are summed ahead, since that makes only a few columns dense at once
            sums = DenseRows(self._streams.backend, graph.aggregated_features(self._model.weigh))
            return lambda rows: sums.take(rows).rows
        features = graph.features(may_be_sparse=False)
        assert isinstance(features, DenseRows)
        first = FirstAggregate(self._sampler, features.rows, self._streams)
        graph.first_aggregate = first.whole
        return first.of

    def draw(
        self, nodes: HostArray, fanouts: Sequence[Fanout], key: int, comm: Communicator, kind: str
    ) -> Drawn:
        """Draw the neighbourhoods of these own rows, with a fan-out for each graph layer.

        It touches no device, so one thread beside the main one may run it, on a `comm` of its own.
        """
        config, rows = self._model.config, nodes
        by_layer = dict(zip(config.graph_layers, fanouts, strict=True))
        if self._model.first_sum_is_constant(config):
            by_layer[0] = None
        targets, operators = list[int](), list[Operator | None]()
        for layer in reversed(range(config.layers)):
            targets.append(len(rows))
            if layer not in by_layer or (layer == 0 and self._first_sums):
                operators.append(None)
                continue
            draw = by_layer[layer], random_key(key, layer)
            route, rows = self._sampler.route(rows, *draw, comm, kind)
            backward = route.transpose() if kind == "halo" else route  # only training goes back
            operators.append(Operator(route, backward, self._streams.comm))
        return Drawn(rows, targets[::-1], operators[::-1])

    def step(self, drawn: Drawn, kind: str) -> Step:
        """Put a drawn step on the device. Its bytes are counted under `kind`."""
        backend, streams = self._streams.backend, self._streams.for_one_step(kind)
        ids = backend.upload(self._ids[drawn.rows])
        pairs = zip(drawn.targets, drawn.operators, strict=True)
        blocks = [Block(streams, ids[:count], operator) for count, operator in pairs]
        if self._first_sums:
            blocks[0].aggregated = self._first_sums(drawn.rows)
        if self._features is None:
            return Step(DenseRows(backend, blocks[0].aggregated), ids, blocks)
        return Step(self._features.take(drawn.rows), ids, blocks)
