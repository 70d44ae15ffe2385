"""Layers one after another, with bias, LayerNorm, ReLU and dropout between them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, Dropout, HostArray, Norm
from snimpi.backends.random import random_key
from snimpi.models.dense import Backward, Dense, Layer
from snimpi.models.network import LINEAR_ENDS, Blueprint, Design, Network
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.parameters import glorot
from snimpi.options import Rule


class Stack(Network):
    defaults: ClassVar[Mapping[str, Any]] = dict.fromkeys(LINEAR_ENDS, False)
    rules: ClassVar[Mapping[str, Rule]] = {
        "linear_input": Rule("a linear layer before the others"),
        "linear_output": Rule("a linear layer after the others"),
    }

    @classmethod
    def layer_shapes(cls, design: Design, index: int) -> dict[str, tuple[int, ...]]:
        """Of a graph layer's weights other than `weight` and `bias`."""
        return {}

    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        """The first layer, and the form of the features that it takes."""
        return blueprint.graph.features(may_be_sparse=True), self.later_layer(blueprint, 0)

    @abstractmethod
    def later_layer(self, blueprint: Blueprint, index: int) -> Layer: ...

    @classmethod
    def initial_weights(cls, design: Design, seed: int) -> dict[str, HostArray]:
        weights: dict[str, HostArray] = {}
        for index, width in enumerate(design.widths[1:]):
            shapes = {"weight": design.widths[index : index + 2]}
            shapes |= cls.layer_shapes(design, index) if index in design.graph_layers else {}
            named = {f"layers.{index}.{name}": shape for name, shape in shapes.items()}
            weights |= {name: glorot(seed, name, *shape) for name, shape in named.items()}
            weights[f"layers.{index}.bias"] = np.zeros(width, np.float32)
        for index, width in enumerate(design.widths[1:-1] if design.layer_norm else []):
            weights[f"norms.{index}.weight"] = np.ones(width, np.float32)
            weights[f"norms.{index}.bias"] = np.zeros(width, np.float32)
        return weights

    def __init__(self, blueprint: Blueprint) -> None:
        self._backend, self._seed = blueprint.backend, blueprint.streams.seed
        self._streams = blueprint.streams
        self._design, self._parameters = blueprint.design, blueprint.parameters
        self._node_ids, self._last = blueprint.graph.node_ids, blueprint.design.layers - 1
        on_graph = self._design.graph_layers
        self._features, first = (
            self.first_layer(blueprint)
            if 0 in on_graph
            else (blueprint.graph.features(may_be_sparse=True), Dense(blueprint, 0))
        )
        self._layers = [first] + [
            self.later_layer(blueprint, index) if index in on_graph else Dense(blueprint, index)
            for index in range(1, self._last + 1)
        ]

    def forward(self, epoch: int) -> tuple[Array, Callable[[Array], None]]:
        inputs, tape = self._features, []
        if dropout := self._dropout(self._design.input_dropout, epoch, 0):
            inputs = inputs.dropped(dropout)
        for index in range(self._last + 1):
            dropout = self._dropout(self._design.dropout, epoch, index + 1)
            inputs, layer_backward = self._step(index, inputs, dropout, epoch)
            tape.append(layer_backward)

        def backward(gradient: Array) -> None:
            while tape:  # each layer's saved rows go back to the pool as soon as it is done
                gradient = tape.pop()(gradient)

        assert isinstance(inputs, DenseRows)
        return inputs.rows, backward

    def infer(self, epoch: int = 0) -> tuple[Array, Array]:
        out, below = self._step(0, self._features, None, epoch)[0], None
        for index in range(1, self._last + 1):
            below = out
            out = self._step(index, below, None, epoch)[0]
        return out.rows, (out if below is None else below).rows

    def _step(
        self, index: int, inputs: Operand, dropout: Dropout | None, epoch: int
    ) -> tuple[DenseRows, Backward]:
        backend, bias = self._backend, f"layers.{index}.bias"
        out, layer_backward = self._layers[index](inputs, epoch)
        if index == self._last:
            backend.add_row(self._parameters[bias], out)

            def last_backward(gradient: Array) -> Array:
                backend.column_sums(gradient, self._parameters.gradient(bias))
                return layer_backward(gradient)

            return DenseRows(backend, out), last_backward

        if residual := self._design.residual and index > 0:
            assert isinstance(inputs, DenseRows)
            backend.combine(1, out, 1, inputs.rows, out)
        norm, rate, result = (
            self._norm(index, out),
            dropout.rate if dropout else 0.0,
            DenseRows(backend, out),
        )
        if dropout and index + 1 < self._last and self._streams.takes_origins:
            backend.activate(out, self._parameters[bias], norm, None)
            result = result.dropped(dropout)
        else:
            backend.activate(out, self._parameters[bias], norm, dropout)
        saved = [result.rows]

        def backward(gradient: Array) -> Array:
            bias_gradient = self._parameters.gradient(bias)
            backend.activate_backward(gradient, saved.pop(), rate, norm, bias_gradient)
            below = layer_backward(gradient)
            if residual:
                backend.combine(1, below, 1, gradient, below)
            return below

        return result, backward

    def _dropout(self, rate: float, epoch: int, index: int) -> Dropout | None:
        """The mask on the inputs of layer `index`."""
        if not rate:
            return None
        return Dropout(rate, random_key(self._seed, "dropout", epoch, index), self._node_ids)

    def _norm(self, index: int, rows: Array) -> Norm | None:
        if not self._design.layer_norm:
            return None
        gain, shift = f"norms.{index}.weight", f"norms.{index}.bias"
        return Norm(
            self._parameters[gain],
            self._parameters[shift],
            self._parameters.gradient(gain),
            self._parameters.gradient(shift),
            self._backend.empty(rows.shape),
            self._backend.empty(len(rows)),
        )
