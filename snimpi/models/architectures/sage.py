"""GraphSAGE (Hamilton et al. 2017): `mean(H) W + H R + b`."""

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.block import Block
from snimpi.halo.operator import Operator
from snimpi.models.config import ModelConfig
from snimpi.models.features import inverse
from snimpi.models.layer import Tape, Weight, unwind
from snimpi.models.linear import LinearLayer
from snimpi.models.model import Model
from snimpi.models.operands import Operand
from snimpi.models.parameters import Parameters


class SageLayer(LinearLayer):
    """Adds each target's own term to its neighbours'."""

    def __init__(self, config: ModelConfig, parameters: Parameters, index: int) -> None:
        super().__init__(config, parameters, index)
        self._root = Weight(config, parameters, index, "root_weight")

    def __call__(self, inputs: Operand, block: Block, epoch: int, tape: Tape) -> Array:
        out = super().__call__(inputs, block, epoch, neighbours := Tape())
        roots = inputs.first(block.targets)
        tape.append(lambda grad: self._root.backward(roots, grad, add_to=unwind(neighbours, grad)))
        return self._root.forward(roots, add_to=out)


class Sage(Model):
    graph_layer = SageLayer
    linear = has_root = True

    @classmethod
    def layer_shapes(cls, config: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        return {"root_weight": config.widths[index : index + 2]}

    @staticmethod
    def weigh(adjacency: Operator) -> Operator:
        degrees = adjacency.row_sums()
        return adjacency.scaled(inverse(degrees), np.ones_like(degrees))
