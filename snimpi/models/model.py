"""A model: layers one after another, with bias, LayerNorm, ReLU and dropout between them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, Dropout, HostArray, Norm
from snimpi.backends.random import random_key
from snimpi.halo.block import Block
from snimpi.halo.operator import Operator
from snimpi.halo.placement.choice import CachedRow
from snimpi.halo.route import Route
from snimpi.halo.stream import PreActivation
from snimpi.halo.streams import Streams
from snimpi.models.caching import CachingGraph, cached_row
from snimpi.models.config import ModelConfig
from snimpi.models.graph import LocalGraph
from snimpi.models.inputs import InputTerms, input_weights
from snimpi.models.layer import Layer, Tape, unwind
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.parameters import Parameters, glorot
from snimpi.options import Configurable, option


@dataclass(eq=False)
class Step:
    """What one pass of a model works on: its input rows, and a block for each layer."""

    inputs: Operand | InputTerms
    input_ids: Array
    blocks: list[Block]


class Model(Configurable, ABC):
    """A model holds weights and no graph, so it serves any step."""

    graph_layer: ClassVar[type[Layer]] = Layer
    linear: ClassVar[bool] = False  # whether its layers only sum their neighbours
    takes_batches: ClassVar[bool] = True  # whether a step may cover less than the whole graph
    takes_layouts: ClassVar[bool] = True  # whether its rows may be cached, relayed or laid out
    has_root: ClassVar[bool] = False  # whether they use a target's own row beside that sum
    only_learned_rows: ClassVar[bool] = False  # whether it leaves any features unused
    reads_types: ClassVar[bool] = False  # whether it has weights for each edge type and node type
    defaults: ClassVar[Mapping[str, Any]] = {
        "linear_input": option(False, "a linear layer before the others"),
        "linear_output": option(False, "a linear layer after the others"),
    }

    @staticmethod
    @abstractmethod
    def weigh(adjacency: Operator) -> Operator:
        """Return the matrix that the layers aggregate by."""

    @classmethod
    def check(cls, settings: Mapping[str, Any], layers: int, hidden: int) -> None:
        """Raise `InputError` if the model's own settings do not suit that size."""

    @classmethod
    def layer_shapes(cls, config: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        """Return the shapes of a graph layer's weights other than `weight` and `bias`."""
        return {}

    @classmethod
    def initial_weights(cls, config: ModelConfig, seed: int) -> dict[str, HostArray]:
        """Return the first values of the weights that all ranks share."""
        weights = input_weights(config, seed)
        for index, width in enumerate(config.widths[1:]):
            shapes = {"weight": config.widths[index : index + 2]}
            shapes |= cls.layer_shapes(config, index) if index in config.graph_layers else {}
            named = {f"layers.{index}.{name}": shape for name, shape in shapes.items()}
            weights |= {name: glorot(seed, name, *shape) for name, shape in named.items()}
            weights[f"layers.{index}.bias"] = np.zeros(width, np.float32)
        for index, width in enumerate(config.widths[1:-1] if config.layer_norm else []):
            weights[f"norms.{index}.weight"] = np.ones(width, np.float32)
            weights[f"norms.{index}.bias"] = np.zeros(width, np.float32)
        return weights

    def __init__(self, config: ModelConfig, parameters: Parameters, seed: int = 0) -> None:
        self.config, self.parameters, self._seed = config, parameters, seed
        self._backend, self._last = parameters.backend, config.layers - 1
        self.layers = [
            (self.graph_layer if index in config.graph_layers else Layer)(config, parameters, index)
            for index in range(config.layers)
        ]

    @classmethod
    def first_sum_is_constant(cls, config: ModelConfig) -> bool:
        """Whether the first layer's sum of the features is the same in every step."""
        changing = config.input_dropout or config.learns_inputs
        return cls.linear and 0 in config.graph_layers and not changing

    def aggregates_once(self, graph: LocalGraph) -> bool:
        """Whether that sum is computed ahead. Very wide and sparse features are cheaper without."""
        features, hidden = self.config.widths[:2]
        constant = self.first_sum_is_constant(self.config)
        return constant and (features < hidden or graph.aggregating_once_pays())

    def features(self, graph: LocalGraph) -> Operand | InputTerms | None:
        """Return the features as the first layer takes them, or None if it only takes their sum."""
        if self.config.learns_inputs:
            return graph.shared("input layer", lambda: InputTerms.of(self.config, graph))
        if self.aggregates_once(graph):
            return graph.features(may_be_sparse=True) if self.has_root else None
        widens = self.config.widths[0] < self.config.widths[1]
        sums_first = self.linear and 0 in self.config.graph_layers and widens
        return graph.features(may_be_sparse=not sums_first)

    def route(self, graph: LocalGraph) -> Route:
        """Return the route on the whole graph from which sampled steps are drawn."""
        return graph.operator(self.weigh).forward

    def whole_step(
        self, graph: LocalGraph, streams: Streams, output_mask: HostArray | None = None
    ) -> Step:
        """Build the lasting step on all own rows. `output_mask` marks the logits that are used."""
        once, on_graph = self.aggregates_once(graph), self.config.graph_layers
        first, caching = self._first_to_exchange(graph), graph
        if first is not None and streams.placement.cache and streams.comm.size > 1:
            make = partial(CachingGraph, graph, self.weigh, streams.placement)
            caching = graph.shared("caching", lambda: make(with_features=self.has_root or not once))
        blocks = [
            Block(streams, (caching if index < (first or 0) else graph).node_ids)
            for index in range(self.config.layers)
        ]
        if once:
            blocks[0].aggregated = caching.aggregated_features(self.weigh)
        for index in on_graph[once:]:
            block, source = blocks[index], caching if index == first else graph
            block.operator = source.operator(self.weigh, self.graph_layer.needs_entries)
            all_cached = source is not graph and streams.placement.cache == 1
            block.source_ids = None if all_cached else graph.host_ids
            block.output_mask = output_mask if index == on_graph[-1] else None
            self.layers[index].open(block)
        if (inputs := self.features(caching)) is None:
            inputs = DenseRows(self._backend, blocks[0].aggregated)
        return Step(inputs, caching.node_ids, blocks)

    def cached_row(self, graph: LocalGraph, route: Route) -> CachedRow | None:
        """Return what caching a halo row costs and saves, or None if this model caches nothing."""
        if (first := self._first_to_exchange(graph)) is None:
            return None
        return cached_row(self.config, graph, route, first, has_root=self.has_root)

    def _first_to_exchange(self, graph: LocalGraph) -> int | None:
        """Return the layer whose halo can be cached, since it is made from constant inputs."""
        if self.config.learns_inputs:
            return None
        return next(iter(self.config.graph_layers[self.aggregates_once(graph) :]), None)

    def forward(self, step: Step, number: int, epoch: int, tape: Tape, share: float = 1) -> Array:
        """Return the logits under that `share` of step `number`'s dropout. Policies go by `epoch`.

        Unwinding the tape uses the logits' gradient up, and overwrites the weights' gradients.
        """
        inputs = self._inputs(step, tape, number, share)
        for index, block in enumerate(step.blocks[: self._last]):
            dropout = self._dropout(
                share * self.config.dropout, number, index + 1, block.target_ids
            )
            inputs = self._hidden(step, index, inputs, dropout, epoch, tape)
        return self._logits(step, inputs, epoch, tape)

    def infer(self, step: Step, epoch: int = 0) -> tuple[Array, Array]:
        """Return the logits without dropout, and the last layer's input (or the logits again)."""
        inputs, rows = self._inputs(step, Tape()), None
        for index in range(self._last):
            rows = (inputs := self._hidden(step, index, inputs, None, epoch, Tape())).rows
        logits = self._logits(step, inputs, epoch, Tape())
        return logits, logits if rows is None else rows[: len(logits)]

    def _inputs(self, step: Step, tape: Tape, number: int = 0, share: float = 0) -> Operand:
        """Return the first layer's input, under that `share` of step `number`'s dropout."""
        dropout = self._dropout(share * self.config.input_dropout, number, 0, step.input_ids)
        if isinstance(step.inputs, InputTerms):
            return step.inputs.rows(self.parameters, dropout, tape)
        return step.inputs.dropped(dropout) if dropout else step.inputs

    def _logits(self, step: Step, inputs: Operand, epoch: int, tape: Tape) -> Array:
        """Return the logits, in float32 at any precision."""
        backend, bias = self._backend, f"layers.{self._last}.bias"
        out = backend.cast(self.layers[-1](inputs, step.blocks[-1], epoch, tape))
        backend.add_row(self.parameters[bias], out)

        def backward(gradient: Array) -> Array:
            backend.column_sums(gradient, self.parameters.gradient(bias))
            return backend.cast(gradient, backend.row_type)

        tape.append(backward)
        return out

    def _hidden(
        self,
        step: Step,
        index: int,
        inputs: Operand,
        dropout: Dropout | None,
        epoch: int,
        tape: Tape,
    ) -> DenseRows:
        backend, bias, layer = self._backend, f"layers.{index}.bias", self.layers[index]
        apply = partial(self._with_residual, layer) if self.config.residual and index else layer
        out = apply(inputs, step.blocks[index], epoch, tape)
        norm, result = self._norm(index, out), DenseRows(backend, out)
        if step.blocks[index + 1].takes_pre_activation:
            pre_activation = PreActivation(out, partial(self._activated, index, dropout))
            result = DenseRows(backend, backend.rows(*out.shape), pre_activation)
        backend.activate(out, self.parameters[bias], norm, dropout, result.rows)
        saved, rate = result.rows, dropout.rate if dropout else 0.0

        def backward(gradient: Array) -> Array:
            backend.activate_backward(gradient, saved, rate, norm, self.parameters.gradient(bias))
            return gradient

        tape.append(backward)
        return result

    def _activated(self, index: int, dropout: Dropout | None, rows: Array, ids: Array) -> Array:
        """Activate other ranks' rows as their owners do: a mask depends only on the node."""
        out, bias = self._backend.rows(*rows.shape), self.parameters[f"layers.{index}.bias"]
        dropout = dropout and replace(dropout, node_ids=ids)
        self._backend.activate(rows, bias, self._norm(index, rows), dropout, out)
        return out

    def _with_residual(
        self, layer: Layer, inputs: Operand, block: Block, epoch: int, tape: Tape
    ) -> Array:
        def added(rows: Array, out: Array) -> Array:
            targets = out[: block.targets]
            self._backend.combine(1, targets, 1, rows[: block.targets], targets)
            return out

        assert isinstance(inputs, DenseRows)
        out = layer(inputs, block, epoch, own := Tape())
        tape.append(lambda gradient: added(gradient, unwind(own, gradient)))
        return added(inputs.rows, out)

    def _dropout(self, rate: float, number: int, index: int, ids: Array) -> Dropout | None:
        """Return the mask on the inputs of layer `index` in step `number`."""
        key = random_key(self._seed, "dropout", number, index)
        return Dropout(rate, key, ids) if rate else None

    def _norm(self, index: int, rows: Array) -> Norm | None:
        if not self.config.layer_norm:
            return None
        gain, shift = f"norms.{index}.weight", f"norms.{index}.bias"
        return Norm(
            self.parameters[gain],
            self.parameters[shift],
            self.parameters.gradient(gain),
            self.parameters.gradient(shift),
            self._backend.rows(*rows.shape),
            self._backend.empty(len(rows)),
        )
