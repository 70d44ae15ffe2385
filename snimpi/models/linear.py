"""The layer `M H W`, for a sparse M, in each order that can be the cheapest."""

from snimpi.backends.base import Array
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.models.dense import Backward, Dense, Layer
from snimpi.models.network import Blueprint
from snimpi.models.operands import DenseRows, Operand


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
