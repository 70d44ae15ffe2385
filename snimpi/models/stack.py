"""Layers one after another, with bias, LayerNorm, ReLU and dropout between them."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, Dropout, HostArray, Norm
from snimpi.backends.random import random_key
from snimpi.halo.stream import PreActivation
from snimpi.models.dense import Dense, Layer
from snimpi.models.network import LINEAR_ENDS, Blueprint, ModelConfig, Network
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.parameters import glorot
from snimpi.models.tape import Tape, unwind
from snimpi.options import Rule


class Stack(Network):
    defaults: ClassVar[Mapping[str, Any]] = dict.fromkeys(LINEAR_ENDS, False)
    rules: ClassVar[Mapping[str, Rule]] = {
        "linear_input": Rule("a linear layer before the others"),
        "linear_output": Rule("a linear layer after the others"),
    }

    @classmethod
    def layer_shapes(cls, design: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        """Of a graph layer's weights other than `weight` and `bias`."""
        return {}

    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        """The first layer, and the form of the features that it takes."""
        return blueprint.graph.features(may_be_sparse=True), self.later_layer(blueprint, 0)

    @abstractmethod
    def later_layer(self, blueprint: Blueprint, index: int) -> Layer: ...

    @classmethod
    def initial_weights(cls, design: ModelConfig, seed: int) -> dict[str, HostArray]:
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

    def forward(self, epoch: int, tape: Tape) -> Array:
        inputs = self._features
        if dropout := self._dropout(self._design.input_dropout, epoch, 0):
            inputs = inputs.dropped(dropout)
        for index in range(self._last):
            dropout = self._dropout(self._design.dropout, epoch, index + 1)
            inputs = self._hidden(index, inputs, dropout, epoch, tape)
        return self._logits(inputs, epoch, tape)

    def infer(self, epoch: int = 0) -> tuple[Array, Array]:
        inputs, rows = self._features, None
        for index in range(self._last):
            rows = (inputs := self._hidden(index, inputs, None, epoch, Tape())).rows
        logits = self._logits(inputs, epoch, Tape())
        return logits, logits if rows is None else rows

    def _logits(self, inputs: Operand, epoch: int, tape: Tape) -> Array:
        """They are float32, whatever the other rows are."""
        backend, bias = self._backend, f"layers.{self._last}.bias"
        out = backend.cast(self._layers[-1](inputs, epoch, tape))
        backend.add_row(self._parameters[bias], out)

        def backward(gradient: Array) -> Array:
            backend.column_sums(gradient, self._parameters.gradient(bias))
            return backend.cast(gradient, backend.row_type)

        tape.append(backward)
        return out

    def _hidden(
        self, index: int, inputs: Operand, dropout: Dropout | None, epoch: int, tape: Tape
    ) -> DenseRows:
        backend, bias, layer = self._backend, f"layers.{index}.bias", self._layers[index]
        out = (self._residual(layer) if self._design.residual and index else layer)(
            inputs, epoch, tape
        )
        norm, result = self._norm(index, out), DenseRows(backend, out)
        if index + 1 < self._last and self._streams.takes_origins:
            pre_activation = PreActivation(out, partial(self._activated, index, dropout))
            result = DenseRows(backend, backend.rows(*out.shape), pre_activation)
        backend.activate(out, self._parameters[bias], norm, dropout, result.rows)
        saved, rate = result.rows, dropout.rate if dropout else 0.0

        def backward(gradient: Array) -> Array:
            backend.activate_backward(gradient, saved, rate, norm, self._parameters.gradient(bias))
            return gradient

        tape.append(backward)
        return result

    def _activated(self, index: int, dropout: Dropout | None, rows: Array, ids: Array) -> Array:
        """Of other ranks' rows, since a mask depends only on the node."""
        out, bias = self._backend.rows(*rows.shape), self._parameters[f"layers.{index}.bias"]
        dropout = dropout and replace(dropout, node_ids=ids)
        self._backend.activate(rows, bias, self._norm(index, rows), dropout, out)
        return out

    def _residual(self, layer: Layer) -> Layer:
        def added(rows: Array, out: Array) -> Array:
            self._backend.combine(1, out, 1, rows, out)
            return out

        def both(inputs: Operand, epoch: int, tape: Tape) -> Array:
            assert isinstance(inputs, DenseRows)
            out = layer(inputs, epoch, own := Tape())
            tape.append(lambda gradient: added(gradient, unwind(own, gradient)))
            return added(inputs.rows, out)

        return both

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
            self._backend.rows(*rows.shape),
            self._backend.empty(len(rows)),
        )
