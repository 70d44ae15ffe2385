"""GCN (Kipf and Welling 2017): `Â H W + b`, with `Â = D^-1/2 (A + I) D^-1/2`."""

from snimpi.backends.base import HostArray
from snimpi.halo.operator import Operator
from snimpi.models.graph import LocalGraph
from snimpi.models.linear import first_linear_layer, linear_layer
from snimpi.models.network import Blueprint, Design
from snimpi.models.operands import Operand
from snimpi.models.parameters import glorot
from snimpi.models.stack import Layer, Stack


class Gcn(Stack):
    @classmethod
    def layer_weights(cls, design: Design, index: int, seed: int) -> dict[str, HostArray]:
        name = f"layers.{index}.weight"
        return {name: glorot(seed, name, design.widths[index], design.widths[index + 1])}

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
