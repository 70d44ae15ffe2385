"""Layers one after another, with bias, LayerNorm, ReLU and dropout between them."""

from abc import abstractmethod
from typing import Protocol

import numpy as np

from snimpi.backends.base import Array, Dropout, HostArray, Norm
from snimpi.backends.random import random_key
from snimpi.models.network import Blueprint, Design, Network
from snimpi.models.operands import DenseRows, Operand


class Layer(Protocol):
    """A layer without its bias, which the stack fuses with the activation."""

    def forward(self, inputs: Operand, out: Array, epoch: int) -> None: ...

    def backward(self, inputs: Operand, gradient: Array, out: Array | None, epoch: int) -> None:
        """Overwrite the weights' gradients and `out`, the inputs'. `gradient` stays as it is."""


class Stack(Network):
    @classmethod
    @abstractmethod
    def layer_weights(cls, design: Design, index: int, seed: int) -> dict[str, HostArray]: ...

    @abstractmethod
    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        """The first layer, and the form of the features that it takes."""

    @abstractmethod
    def later_layer(self, blueprint: Blueprint, index: int) -> Layer: ...

    @classmethod
    def initial_weights(cls, design: Design, seed: int) -> dict[str, HostArray]:
        weights: dict[str, HostArray] = {}
        for index, width in enumerate(design.widths[1:]):
            weights |= cls.layer_weights(design, index, seed)
            weights[f"layers.{index}.bias"] = np.zeros(width, np.float32)
        for index, width in enumerate(design.widths[1:-1] if design.layer_norm else []):
            weights[f"norms.{index}.weight"] = np.ones(width, np.float32)
            weights[f"norms.{index}.bias"] = np.zeros(width, np.float32)
        return weights

    def __init__(self, blueprint: Blueprint) -> None:
        site, design = blueprint.streams.site, blueprint.design
        self._backend, self._scratch, self._seed = site.backend, site.scratch, site.seed
        self._design, self._parameters = design, blueprint.parameters
        self._rows, self._node_ids = blueprint.graph.rows, blueprint.graph.node_ids
        self._rate = design.dropout if blueprint.training else 0.0
        self._input_rate = design.input_dropout if blueprint.training else 0.0
        self._last = len(design.widths) - 2
        self._features, first = self.first_layer(blueprint)
        self._inputs = self._features.blank() if self._input_rate else self._features
        self._layers = [first, *(self.later_layer(blueprint, i + 1) for i in range(self._last))]

    def forward(self, epoch: int = 0) -> Array:
        if dropout := self._dropout(self._input_rate, epoch, 0):
            self._inputs.drop_from(self._features, dropout)
        for index, layer in enumerate(self._layers):
            out, bias = self._output(index), self._parameters[f"layers.{index}.bias"]
            layer.forward(self._input(index), out, epoch)
            if self._is_residual(index):
                self._backend.combine(1, out, 1, self._output(index - 1), out)
            if index == self._last:
                self._backend.add_row(bias, out)
            else:
                dropout = self._dropout(self._rate, epoch, index + 1)
                self._backend.activate(out, bias, self._norm(index), dropout)
        return out

    def backward(self, gradient: Array, epoch: int) -> None:
        for index, layer in reversed(list(enumerate(self._layers))):
            bias_gradient = self._parameters.gradient(f"layers.{index}.bias")
            if index == self._last:
                self._backend.column_sums(gradient, bias_gradient)
            else:
                out, norm = self._output(index), self._norm(index)
                self._backend.activate_backward(gradient, out, self._rate, norm, bias_gradient)
            below = self._input_gradient(index)
            layer.backward(self._input(index), gradient, below, epoch)
            if self._is_residual(index):
                self._backend.combine(1, below, 1, gradient, below)
            gradient = below

    def embeddings(self) -> Array:
        return self._output(max(0, self._last - 1))

    def _buffer(self, name: str, width: int) -> Array:
        return self._scratch.array(name, (self._rows, width))

    def _output(self, index: int) -> Array:
        return self._buffer(f"output {index}", self._design.widths[index + 1])

    def _input(self, index: int) -> Operand:
        return DenseRows(self._backend, self._output(index - 1)) if index else self._inputs

    def _input_gradient(self, index: int) -> Array | None:
        """Hidden layers have one width, so it takes the place of the output, which is spent."""
        if index == 0:
            return None
        if index == self._last:
            return self._buffer("gradient", self._design.widths[index])
        return self._output(index)

    def _is_residual(self, index: int) -> bool:
        return self._design.residual and 0 < index < self._last

    def _dropout(self, rate: float, epoch: int, index: int) -> Dropout | None:
        """The mask on the inputs of layer `index`."""
        if not rate:
            return None
        return Dropout(rate, random_key(self._seed, "dropout", epoch, index), self._node_ids)

    def _norm(self, index: int) -> Norm | None:
        if not self._design.layer_norm:
            return None
        gain, shift = f"norms.{index}.weight", f"norms.{index}.bias"
        return Norm(
            self._parameters[gain],
            self._parameters[shift],
            self._parameters.gradient(gain),
            self._parameters.gradient(shift),
            self._buffer(f"standardised {index}", self._design.widths[index + 1]),
            self._scratch.array(f"deviation {index}", (self._rows,)),
        )
