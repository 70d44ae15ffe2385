"""A layer is a function of its input and a block. The plainest one multiplies by a weight."""

from collections.abc import Callable
from functools import partial

from snimpi.backends.base import Array, HostArray
from snimpi.halo.block import Block
from snimpi.halo.stream import PreActivation
from snimpi.models.config import ModelConfig
from snimpi.models.operands import DenseRows, Operand
from snimpi.models.parameters import Parameters

# The backward pass, as the forward pass writes it down. Each entry takes the gradient of its
# result, overwrites its weights' gradients, and returns that of its input (None for the features).
Tape = list[Callable[[Array], Array]]


def unwind(tape: Tape, gradient: Array) -> Array:
    while tape:  # an entry's saved rows go back to the pool as soon as it has run
        gradient = tape.pop()(gradient)
    return gradient


class Layer:
    """`H W`. Layers that aggregate derive from it."""

    needs_entries = False  # whether it reads the edges one by one, and not only their sums

    def __init__(self, config: ModelConfig, parameters: Parameters, index: int) -> None:
        self._backend, self._index = parameters.backend, index
        self._weight = Weight(config, parameters, index)
        self._in_width, self._out_width = config.widths[index : index + 2]
        self._last = index == config.layers - 1
        self._takes_features = index == 0 and not config.learns_inputs  # which need no gradient

    def __call__(self, inputs: Operand, block: Block, epoch: int, tape: Tape) -> Array:
        """Return the targets' rows without their bias, and add the backward pass to the tape."""
        return self._weight(inputs, tape)

    def open(self, block: Block) -> object:
        """Open the block's streams. All ranks open their blocks in the same order."""
        return None

    def _recomputable_ids(self, block: Block) -> HostArray | None:
        """Peers can recompute a layer's rows only between two hidden widths."""
        return block.source_ids if self._index and not self._last else None


class Weight:
    """The product with one weight matrix, and its gradients."""

    def __init__(
        self, config: ModelConfig, parameters: Parameters, index: int, name: str = "weight"
    ) -> None:
        name, self._backend = f"layers.{index}.{name}", parameters.backend
        self._matrix, self._gradient = parameters[name], parameters.gradient(name)
        self._takes_features = index == 0 and not config.learns_inputs

    def __call__(self, inputs: Operand, tape: Tape) -> Array:
        tape.append(partial(self.backward, inputs))
        return self.forward(inputs)

    def forward(self, inputs: Operand, add_to: Array | None = None) -> Array:
        add = add_to is not None
        out = add_to if add else self._backend.rows(len(inputs), self._matrix.shape[1])
        inputs.times(self._matrix, out, add=add)
        return out

    def backward(self, inputs: Operand, gradient: Array, add_to: Array | None = None) -> Array:
        """Return the inputs' gradient, added to the first rows of `add_to` if that is given."""
        inputs.weight_gradient(gradient, self._gradient)
        if self._takes_features:
            return None
        add = add_to is not None
        out = self._backend.rows(len(inputs), len(self._matrix)) if add_to is None else add_to
        self._backend.matmul(gradient, self._matrix, out[: len(inputs)], add=add, transpose=True)
        return out

    def pre_activation(self, inputs: Operand) -> PreActivation | None:
        """Return the rows from which a peer can compute the same product, if they were kept."""
        if not isinstance(inputs, DenseRows) or not (kept := inputs.pre_activation):
            return None
        return PreActivation(
            kept.rows, lambda *halo: self.forward(DenseRows(self._backend, kept.recompute(*halo)))
        )
