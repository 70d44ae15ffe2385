"""A block: one layer's work in one step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from snimpi.backends.base import Array, HostArray
from snimpi.halo.operations import Operation
from snimpi.halo.operator import Operator
from snimpi.halo.streams import Streams

Opened = TypeVar("Opened", bound=Operation)


@dataclass(eq=False)
class Block:
    """A layer's source rows, its target rows, and the routes of the edges between them.

    The targets are the first of the sources. On the whole graph, both are all the own rows.
    """

    streams: Streams
    target_ids: Array  # the nodes' original ids, which key their dropout
    operator: Operator | None = None  # None if each target needs only its own row
    output_mask: HostArray | None = None  # the targets that are used, if not all
    source_ids: HostArray | None = None  # given if the block lasts, so that peers may recompute
    aggregated: Array | None = None  # the aggregate of inputs that never change, computed ahead
    _operation: Operation | None = field(default=None, init=False)

    @property
    def targets(self) -> int:
        return len(self.target_ids)

    @property
    def takes_pre_activation(self) -> bool:
        return self._operation is not None and self._operation.takes_pre_activation

    def opened(self, open_on: Callable[[Operator], Opened]) -> Opened:
        """Return the operation by which the block's layer reaches across ranks, opened once."""
        if self._operation is None:
            assert self.operator
            self._operation = open_on(self.operator)
        return cast(Opened, self._operation)
