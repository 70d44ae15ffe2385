"""The layer `M H W`, for a sparse M, in each order that can be the cheapest."""

from snimpi.backends.base import Array
from snimpi.halo.plan import Operator
from snimpi.models.network import Blueprint
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.stack import Layer


class Dense:
    """`H W` alone; also the first layer, once `M X` has been computed for good."""

    def __init__(self, blueprint: Blueprint, name: str) -> None:
        self._backend, self._scratch = (
            blueprint.streams.site.backend,
            blueprint.streams.site.scratch,
        )
        self._weight = blueprint.parameters[name]
        self._weight_gradient = blueprint.parameters.gradient(name)

    def forward(self, inputs: Operand, out: Array, epoch: int) -> None:
        inputs.times(self._weight, out)

    def backward(self, inputs: Operand, gradient: Array, out: Array | None, epoch: int) -> None:
        inputs.weight_gradient(gradient, self._weight_gradient)
        if out is not None:
            self._backend.matmul(gradient, self._weight, out, transpose=True)


class _Exchanging(Dense):
    def __init__(self, blueprint: Blueprint, name: str, operator: Operator, index: int) -> None:
        super().__init__(blueprint, name)
        streams, widths = blueprint.streams, blueprint.design.widths
        wanted = blueprint.wanted if index == len(widths) - 2 else None
        self._index, self._shape = index, (blueprint.graph.rows, min(widths[index : index + 2]))
        if not blueprint.training:
            self._forward = streams.exact(operator.forward, self._shape[1], wanted, summed=True)
        elif index == 0 and isinstance(self, AggregateFirst):  # features need no gradient
            self._forward = streams.open(operator.forward, self._shape[1], index)
        else:
            self._forward, self._backward = streams.pair(operator, self._shape[1], index, wanted)


class TransformFirst(_Exchanging):
    def forward(self, inputs: Operand, out: Array, epoch: int) -> None:
        transformed = self._scratch.array("narrow", self._shape)
        super().forward(inputs, transformed, epoch)
        self._forward.aggregate(transformed, out, epoch)

    def backward(self, inputs: Operand, gradient: Array, out: Array | None, epoch: int) -> None:
        pulled = self._scratch.array("narrow", self._shape)
        self._backward.aggregate(gradient, pulled, epoch)
        super().backward(inputs, pulled, out, epoch)


class AggregateFirst(_Exchanging):
    def forward(self, inputs: Operand, out: Array, epoch: int) -> None:
        assert isinstance(inputs, DenseRows)
        self._forward.aggregate(inputs.rows, self._aggregated().rows, epoch)
        super().forward(self._aggregated(), out, epoch)

    def backward(self, inputs: Operand, gradient: Array, out: Array | None, epoch: int) -> None:
        narrow = None if out is None else self._scratch.array("narrow", self._shape)
        super().backward(self._aggregated(), gradient, narrow, epoch)
        if out is not None:
            self._backward.aggregate(narrow, out, epoch)

    def _aggregated(self) -> DenseRows:
        return DenseRows(
            self._backend, self._scratch.array(f"aggregated {self._index}", self._shape)
        )


def linear_layer(blueprint: Blueprint, name: str, operator: Operator, index: int) -> Layer:
    """Exchange on the narrower side. On a tie transform first, which keeps no aggregate."""
    inputs, outputs = blueprint.design.widths[index : index + 2]
    order = AggregateFirst if inputs < outputs else TransformFirst
    return order(blueprint, name, operator, index)


def first_linear_layer(
    blueprint: Blueprint, name: str, operator: Operator
) -> tuple[Operand, Layer]:
    design, graph = blueprint.design, blueprint.graph
    wide = design.widths[0] >= design.widths[1]
    if not design.input_dropout and (not wide or graph.aggregating_once_pays()):
        return graph.aggregated_features(operator), Dense(blueprint, name)
    return graph.features(may_be_sparse=wide), linear_layer(blueprint, name, operator, 0)
