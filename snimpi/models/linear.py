"""The layer `M H W`, for a sparse M, in each order that can be the cheapest."""

from functools import partial

from snimpi.backends.base import Array
from snimpi.halo.operations import Aggregate
from snimpi.halo.operator import Operator
from snimpi.models.dense import Dense, Layer
from snimpi.models.network import Blueprint
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.tape import Tape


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

    def transform_first(inputs: Operand, epoch: int, tape: Tape) -> Array:
        out = aggregate.forward(dense(inputs, epoch, tape), epoch, dense.pre_activation(inputs))
        tape.append(partial(aggregate.backward, epoch=epoch))
        return out

    def aggregate_first(inputs: Operand, epoch: int, tape: Tape) -> Array:
        assert isinstance(inputs, DenseRows)
        if index:
            tape.append(partial(aggregate.backward, epoch=epoch))
        return dense(DenseRows(inputs.backend, aggregate.forward(inputs.rows, epoch)), epoch, tape)

    return aggregate_first if widens else transform_first


def first_linear_layer(blueprint: Blueprint, operator: Operator) -> tuple[Operand, Layer]:
    design, graph = blueprint.design, blueprint.graph
    wide = design.widths[0] >= design.widths[1]
    if not design.input_dropout and (not wide or graph.aggregating_once_pays()):
        return graph.aggregated_features(operator), Dense(blueprint, 0)
    return graph.features(may_be_sparse=wide), linear_layer(blueprint, operator, 0)
