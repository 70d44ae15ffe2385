"""GraphSAGE (Hamilton et al. 2017) on all neighbours: `mean(H) W + H R + b`."""

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.plan import Operator
from snimpi.models.features import inverse
from snimpi.models.graph import LocalGraph
from snimpi.models.linear import first_linear_layer, linear_layer
from snimpi.models.network import Blueprint, Design
from snimpi.models.operands import Operand
from snimpi.models.parameters import glorot
from snimpi.models.stack import Layer, Stack


class Sage(Stack):
    @classmethod
    def layer_weights(cls, design: Design, index: int, seed: int) -> dict[str, HostArray]:
        names = f"layers.{index}.weight", f"layers.{index}.root_weight"
        return {name: glorot(seed, name, *design.widths[index : index + 2]) for name in names}

    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        graph = blueprint.graph
        operand, neighbours = first_linear_layer(blueprint, "layers.0.weight", _mean(graph))
        if blueprint.design.input_dropout:  # both terms must see the same mask
            return operand, _Rooted(blueprint, 0, neighbours)
        return graph.features(may_be_sparse=True), _Rooted(blueprint, 0, neighbours, operand)

    def later_layer(self, blueprint: Blueprint, index: int) -> Layer:
        name, mean = f"layers.{index}.weight", _mean(blueprint.graph)
        return _Rooted(blueprint, index, linear_layer(blueprint, name, mean, index))


class _Rooted:
    """Adds each row's own term to its neighbours', which may have a `fixed` input of its own."""

    def __init__(
        self, blueprint: Blueprint, index: int, neighbours: Layer, fixed: Operand | None = None
    ) -> None:
        name = f"layers.{index}.root_weight"
        self._backend = blueprint.streams.site.backend
        self._root = blueprint.parameters[name]
        self._root_gradient = blueprint.parameters.gradient(name)
        self._neighbours, self._fixed = neighbours, fixed

    def forward(self, inputs: Operand, out: Array, epoch: int) -> None:
        self._neighbours.forward(self._fixed or inputs, out, epoch)
        inputs.times(self._root, out, add=True)

    def backward(self, inputs: Operand, gradient: Array, out: Array | None, epoch: int) -> None:
        self._neighbours.backward(self._fixed or inputs, gradient, out, epoch)
        inputs.weight_gradient(gradient, self._root_gradient)
        if out is not None:
            self._backend.matmul(gradient, self._root, out, add=True, transpose=True)


def _mean(graph: LocalGraph) -> Operator:
    def make() -> Operator:
        adjacency = graph.adjacency()
        return adjacency.scaled(inverse(adjacency.row_sums()), np.ones(graph.rows, np.float32))

    return graph.shared("mean", make)
