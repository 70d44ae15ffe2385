"""The layer `M H W`, for a sparse M, in whichever order is the cheapest."""

from functools import partial

from snimpi.backends.base import Array
from snimpi.halo.block import Block
from snimpi.halo.operations import Aggregate
from snimpi.models.layer import Layer, Tape
from snimpi.models.operands import DenseRows, Operand


class LinearLayer(Layer):
    def __call__(self, inputs: Operand, block: Block, epoch: int, tape: Tape) -> Array:
        if block.aggregated is not None:
            return self._weight(DenseRows(self._backend, block.aggregated), tape)
        aggregate = self.open(block)
        backward = partial(aggregate.backward, epoch=epoch)
        if self._aggregates_first(block):
            assert isinstance(inputs, DenseRows)
            tape += [] if self._takes_features else [backward]
            sums = aggregate.forward(inputs.rows, epoch)
            return self._weight(DenseRows(self._backend, sums), tape)
        products = self._weight(inputs, tape)
        tape.append(backward)
        return aggregate.forward(products, epoch, self._weight.pre_activation(inputs))

    def open(self, block: Block) -> Aggregate:
        first = self._aggregates_first(block)
        return block.opened(
            lambda operator: Aggregate(
                block.streams,
                operator,
                self._in_width if first else self._out_width,
                self._index,
                block.output_mask,
                last=self._last,
                node_ids=self._recomputable_ids(block),
                needs_gradient=not (self._takes_features and first),
            )
        )

    def _aggregates_first(self, block: Block) -> bool:
        """The narrower side is exchanged. On a tie, the sum goes first if it leaves fewer rows."""
        if self._in_width == self._out_width and not self._takes_features:
            return block.source_ids is None
        return self._in_width < self._out_width
