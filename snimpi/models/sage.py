"""GraphSAGE (Hamilton et al. 2017) on all neighbours: `mean(H) W + H R + b`."""

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.operator import Operator
from snimpi.models.dense import Dense, Layer
from snimpi.models.features import inverse
from snimpi.models.graph import LocalGraph
from snimpi.models.linear import first_linear_layer, linear_layer
from snimpi.models.network import Blueprint, ModelConfig
from snimpi.models.operands import Operand
from snimpi.models.stack import Stack
from snimpi.models.tape import Tape, unwind


class Sage(Stack):
    @classmethod
    def layer_shapes(cls, design: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        return {"root_weight": design.widths[index : index + 2]}

    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        graph = blueprint.graph
        operand, neighbours = first_linear_layer(blueprint, mean_adjacency(graph))
        root = Dense(blueprint, 0, "root_weight")
        if blueprint.design.input_dropout:  # both terms must see the same mask
            return operand, _rooted(neighbours, root)
        return graph.features(may_be_sparse=True), _rooted(
            lambda _, *rest: neighbours(operand, *rest), root
        )

    def later_layer(self, blueprint: Blueprint, index: int) -> Layer:
        neighbours = linear_layer(blueprint, mean_adjacency(blueprint.graph), index)
        return _rooted(neighbours, Dense(blueprint, index, "root_weight"))


def _rooted(neighbours: Layer, root: Dense) -> Layer:
    """Adds each row's own term to its neighbours'."""

    def layer(inputs: Operand, epoch: int, tape: Tape) -> Array:
        out = neighbours(inputs, epoch, own := Tape())
        tape.append(lambda gradient: root.backward(inputs, gradient, add_to=unwind(own, gradient)))
        return root.forward(inputs, add_to=out)

    return layer


def mean_adjacency(graph: LocalGraph) -> Operator:
    def make() -> Operator:
        adjacency = graph.adjacency()
        return adjacency.scaled(inverse(adjacency.row_sums()), np.ones(graph.rows, np.float32))

    return graph.shared("mean", make)
