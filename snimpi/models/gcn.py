"""GCN (Kipf and Welling 2017): `Â H W + b`, with `Â = D^-1/2 (A + I) D^-1/2`."""

from snimpi.halo.operator import Operator
from snimpi.models.dense import Layer
from snimpi.models.graph import LocalGraph
from snimpi.models.linear import first_linear_layer, linear_layer
from snimpi.models.network import Blueprint
from snimpi.models.operands import Operand
from snimpi.models.stack import Stack


class Gcn(Stack):
    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        return first_linear_layer(blueprint, normalised_adjacency(blueprint.graph))

    def later_layer(self, blueprint: Blueprint, index: int) -> Layer:
        return linear_layer(blueprint, normalised_adjacency(blueprint.graph), index)


def normalised_adjacency(graph: LocalGraph) -> Operator:
    def make() -> Operator:
        looped = graph.adjacency().with_loops()
        scale = looped.row_sums() ** -0.5
        return looped.scaled(scale, scale)

    return graph.shared("gcn", make)
