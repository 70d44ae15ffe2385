"""LightGCN (He et al. 2020): the mean of `S^l E` for l from 0 to L, with `S = D^-1/2 A D^-1/2`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.block import Block
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.models.config import ModelConfig
from snimpi.models.features import inverse
from snimpi.models.layer import Layer, Tape
from snimpi.models.model import Model, Step
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.parameters import Parameters


class Hop(Layer):
    """An aggregation without a weight."""

    def __init__(self, config: ModelConfig, parameters: Parameters, index: int) -> None:
        self._index, self._width = index, config.widths[index]
        self._last = index == config.graph_layers[-1]

    def open(self, block: Block) -> Aggregate:
        shape = self._width, self._index, block.output_mask
        return block.opened(lambda edges: Aggregate(block.streams, edges, *shape, last=self._last))


class LightGcn(Model):
    """Its only weights are the learned rows E, and a linear output layer if there are labels."""

    graph_layer = Hop
    only_learned_rows = True
    defaults: ClassVar[Mapping[str, Any]] = {}

    @staticmethod
    def weigh(adjacency: Operator) -> Operator:
        scale = inverse(np.sqrt(adjacency.row_sums()))
        return adjacency.scaled(scale, scale)

    @classmethod
    def initial_weights(cls, config: ModelConfig, seed: int) -> dict[str, HostArray]:
        output = f"layers.{len(config.graph_layers)}."
        weights = super().initial_weights(config, seed)
        return {name: value for name, value in weights.items() if name.startswith(output)}

    def forward(self, step: Step, number: int, epoch: int, tape: Tape, share: float = 1) -> Array:
        return self._outputs(step, self._inputs(step, tape, number, share), epoch, tape)[0]

    def infer(self, step: Step, epoch: int = 0) -> tuple[Array, Array]:
        return self._outputs(step, self._inputs(step, Tape()), epoch, Tape())

    def _outputs(self, step: Step, inputs: Operand, epoch: int, tape: Tape) -> tuple[Array, Array]:
        assert isinstance(inputs, DenseRows)
        backend, mean = self._backend, self._mean(step, inputs.rows, epoch, tape)
        if self._last not in self.config.graph_layers:
            return self._logits(step, DenseRows(backend, mean), epoch, tape), mean
        tape.append(lambda gradient: backend.cast(gradient, backend.row_type))
        return backend.cast(mean), mean

    def _mean(self, step: Step, rows: Array, epoch: int, tape: Tape) -> Array:
        """Return the mean for the step's targets, in the place of their `rows`."""
        backend, pairs = self._backend, zip(self.layers, step.blocks, strict=True)
        hops = [layer.open(block) for layer, block in pairs if isinstance(layer, Hop)]
        out, share = rows[: step.blocks[-1].targets], 1 / (len(hops) + 1)
        for hop in hops:
            rows, scale = hop.forward(rows, epoch), share if hop is hops[-1] else 1
            backend.combine(scale, out, scale, rows[: len(out)], out)

        def backward(gradient: Array) -> Array:
            backend.combine(share, gradient, 0, gradient, gradient)
            total = gradient
            for hop in reversed(hops):
                total = hop.backward(total, epoch)
                backend.combine(1, total[: len(gradient)], 1, gradient, total[: len(gradient)])
            return total

        tape.append(backward)
        return out
