"""What a layer is, and the plainest one: a product with a weight."""

from collections.abc import Callable
from functools import partial

from snimpi.backends.base import Array
from snimpi.halo.stream import PreActivation
from snimpi.models.network import Blueprint
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.tape import Tape

# From the inputs and the epoch to the result without its bias. It appends its steps to the tape.
Layer = Callable[[Operand, int, Tape], Array]


class Dense:
    """`H W` alone; also the first layer, once `M X` has been computed for good."""

    def __init__(self, blueprint: Blueprint, index: int, weight: str = "weight") -> None:
        name, self._backend = f"layers.{index}.{weight}", blueprint.backend
        self._weight, self._gradient = (
            blueprint.parameters[name],
            blueprint.parameters.gradient(name),
        )
        self._takes_features = index == 0  # which need no gradient

    def __call__(self, inputs: Operand, epoch: int, tape: Tape) -> Array:
        tape.append(partial(self.backward, inputs))
        return self.forward(inputs)

    def forward(self, inputs: Operand, add_to: Array | None = None) -> Array:
        add = add_to is not None
        out = add_to if add else self._backend.rows(len(inputs), self._weight.shape[1])
        inputs.times(self._weight, out, add=add)
        return out

    def pre_activation(self, inputs: Operand) -> PreActivation | None:
        """From which a peer can make the same product."""
        if not isinstance(inputs, DenseRows) or not (pre_activation := inputs.pre_activation):
            return None
        return PreActivation(
            pre_activation.rows,
            lambda *halo: self.forward(DenseRows(self._backend, pre_activation.recompute(*halo))),
        )

    def backward(self, inputs: Operand, gradient: Array, add_to: Array | None = None) -> Array:
        inputs.weight_gradient(gradient, self._gradient)
        if self._takes_features:
            return None
        add = add_to is not None
        out = add_to if add else self._backend.rows(len(inputs), len(self._weight))
        self._backend.matmul(gradient, self._weight, out, add=add, transpose=True)
        return out
