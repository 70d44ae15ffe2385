"""The layer `M H W`, for a sparse M, in each order that can be the cheapest."""

from dataclasses import replace

from snimpi.backends.base import Array
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.halo.stream import Origin
from snimpi.models.network import Blueprint
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.stack import Backward, Layer


class Dense:
    """`H W` alone; also the first layer, once `M X` has been computed for good."""

    def __init__(self, blueprint: Blueprint, index: int, weight: str = "weight") -> None:
        name, self._backend = f"layers.{index}.{weight}", blueprint.backend
        self._weight, self._gradient = (
            blueprint.parameters[name],
            blueprint.parameters.gradient(name),
        )
        self._takes_features = index == 0  # which need no gradient

    def __call__(self, inputs: Operand, epoch: int) -> tuple[Array, Backward]:
        return self.forward(inputs), lambda gradient: self.backward(inputs, gradient)

    def forward(self, inputs: Operand, add_to: Array | None = None) -> Array:
        add = add_to is not None
        out = add_to if add else self._backend.empty((len(inputs), self._weight.shape[1]))
        inputs.times(self._weight, out, add=add)
        return out

    def origin(self, inputs: Operand) -> Origin | None:
        """From which a peer can make the same product, since a mask depends only on the node."""
        if not isinstance(inputs, DenseRows):
            return None
        rows, dropout = inputs.undropped or (inputs.rows, None)

        def remake(halo: Array, node_ids: Array) -> Array:
            theirs = DenseRows(self._backend, halo)
            return self.forward(
                theirs.dropped(replace(dropout, node_ids=node_ids)) if dropout else theirs
            )

        return Origin(rows, remake)

    def backward(self, inputs: Operand, gradient: Array, add_to: Array | None = None) -> Array:
        inputs.weight_gradient(gradient, self._gradient)
        if self._takes_features:
            return None
        add = add_to is not None
        out = add_to if add else self._backend.empty((len(inputs), len(self._weight)))
        self._backend.matmul(gradient, self._weight, out, add=add, transpose=True)
        return out


def linear_layer(blueprint: Blueprint, operator: Operator, index: int) -> Layer:
    """Exchange on the narrower side. On a tie transform first, which keeps no aggregate."""
    widths, dense = blueprint.design.widths[index : index + 2], Dense(blueprint, index)
    widens = widths[0] < widths[1]
    aggregate = Aggregate(
        blueprint.streams,
        operator,
        min(widths),
        index,
        blueprint.wanted_of(index),
        last=index == blueprint.design.layers - 1,
        node_ids=blueprint.origin_ids(index),
        needs_gradient=index > 0 or not widens,
    )

    def transform_first(inputs: Operand, epoch: int) -> tuple[Array, Backward]:
        out = aggregate.forward(dense.forward(inputs), epoch, dense.origin(inputs))
        return out, lambda gradient: dense.backward(inputs, aggregate.backward(gradient, epoch))

    def aggregate_first(inputs: Operand, epoch: int) -> tuple[Array, Backward]:
        assert isinstance(inputs, DenseRows)
        summed = DenseRows(inputs.backend, aggregate.forward(inputs.rows, epoch))

        def backward(gradient: Array) -> Array:
            narrow = dense.backward(summed, gradient)
            return None if narrow is None else aggregate.backward(narrow, epoch)

        return dense.forward(summed), backward

    return aggregate_first if widens else transform_first


def first_linear_layer(blueprint: Blueprint, operator: Operator) -> tuple[Operand, Layer]:
    design, graph = blueprint.design, blueprint.graph
    wide = design.widths[0] >= design.widths[1]
    if not design.input_dropout and (not wide or graph.aggregating_once_pays()):
        return graph.aggregated_features(operator), Dense(blueprint, 0)
    return graph.features(may_be_sparse=wide), linear_layer(blueprint, operator, 0)
