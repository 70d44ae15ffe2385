"""A policy's view of its stream: which rows go to which peer, and the means to send them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from snimpi.backends.base import Array, Backend, HostArray, Sparse
from snimpi.backends.codec import codec_of
from snimpi.backends.random import random_key
from snimpi.backends.stopwatch import Stopwatch
from snimpi.halo.route import Route
from snimpi.halo.segments import Runs, messages
from snimpi.predictor.base import Predictor
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.communicator import Communicator


@dataclass(frozen=True)
class Role:
    """The layer and the direction that a stream serves."""

    layer: int = 0
    backward: bool = False
    linear: bool = True  # whether the layer only sums the rows, so that they may be rescaled
    last: bool = False  # whether the layer gives the logits, so that no later one absorbs an error
    label: str = ""  # tells apart several streams of one layer and direction
    kind: str = "halo"  # the counter to which the stream's bytes are added

    @property
    def name(self) -> str:
        return f"layer{self.layer}{self.label}-{'backward' if self.backward else 'forward'}"


@dataclass
class Exchange:
    """Messages under way, whose buffers stay alive until `wait`."""

    transfer: Transfer | None
    received: Array
    stopwatch: Stopwatch

    def wait(self) -> Array:
        """Wait for the messages, and return the array that received them."""
        if self.transfer:
            with self.stopwatch("halo_wait"):
                self.transfer.wait()
        received, self.transfer, self.received = self.received, None, None
        return received


@dataclass(eq=False)
class Channel:
    """`outgoing` divides the boundary rows among the peers, and `incoming` the halo rows."""

    route: Route
    width: int
    role: Role
    tag: int
    seed: int
    comm: Communicator
    backend: Backend
    transport: Transport
    predictor: Predictor | None  # there is one if the policy sets `uses_predictor`

    def __post_init__(self) -> None:
        self.outgoing, self.incoming = self.route.outgoing, self.route.incoming
        self.rank, self.layer = self.comm.rank, self.role.layer
        self.stopwatch, self.codec = self.backend.stopwatch, codec_of(self.backend)

    @cached_property
    def halo_edges(self) -> HostArray:
        """How many of the graph's edges into this part each halo row stands for."""
        edges = np.bincount(self.route.remote.indices, minlength=self.incoming.rows)
        return edges if self.route.sums is None else edges * self.route.sums.terms

    def boundary_weights(self) -> HostArray:
        """Return for each boundary row the norm of the edge weights that its receiver applies.

        This asks the peers, so every rank must call it, in the policy's constructor.
        """
        remote = self.route.remote
        squares = np.bincount(remote.indices, np.square(remote.data), self.incoming.rows)
        return self.route.tell_owners(np.sqrt(squares).astype(np.float32), self.comm)

    def random_key(self, *purpose: Any) -> int:
        """Return a key that every rank and stream derives alike from the same `purpose`."""
        return random_key(self.seed, *purpose)

    def empty(self, rows: int) -> Array:
        """Return a new buffer for so many rows."""
        return self.backend.empty((rows, self.width))

    def boundary(self, rows: Array, out: Array | None = None) -> Array:
        """Return the boundary rows, made from the own `rows`, in the order of `outgoing`."""
        out = self.empty(self.outgoing.rows) if out is None else out
        if self.route.gathers:
            self.backend.gather(rows, self._pack.columns, out)
        else:
            self.backend.spmm(self._pack, rows, out)
        return out

    def boundary_in_place(self, rows: Array) -> tuple[Array, Array]:
        """Return an array and the index of the boundary rows in it, avoiding a copy if possible."""
        if self.route.gathers:
            return rows, self._pack.columns
        return self.boundary(rows), self._in_order

    def some_boundary(self, rows: Array, index: Array, scales: Array) -> Array:
        """Return the boundary rows that the int32 `index` names, each times its scale."""
        out = self.empty(len(index))
        self.codec.pick(self._pack, index, scales, rows, out)
        return out

    def exchange(
        self,
        sent: Array,
        received: Array,
        outgoing: Runs | None = None,
        incoming: Runs | None = None,
        *,
        late: bool = False,
    ) -> Exchange:
        """Start a message for each (peer, slice), by default the channel's own segments.

        A `late` exchange is one that is waited for in a later epoch.
        """
        sends = messages(sent, self.outgoing if outgoing is None else outgoing)
        receives = messages(received, self.incoming if incoming is None else incoming)
        transfer = None
        if sends or receives:
            transfer = self.transport.exchange(sends, receives, self.role.kind, self.tag, late=late)
        return Exchange(transfer, received, self.stopwatch)

    def announce(self, values: HostArray, outgoing: Runs, incoming: Runs) -> HostArray:
        """Exchange host values and wait for them, as to agree on the next messages' lengths."""
        runs = list(incoming)
        length = getattr(incoming, "rows", max((run.stop for _, run in runs), default=0))
        heard = np.empty(length, values.dtype)
        sends, receives = messages(values, outgoing), messages(heard, runs)
        with self.stopwatch("halo_wait"):
            self.comm.wait(self.comm.post(sends, receives, self.role.kind, self.tag))
        return heard

    @cached_property
    def _pack(self) -> Sparse:
        return self.backend.resident(self.route.pack)

    @cached_property
    def _in_order(self) -> Array:
        return self.backend.upload(np.arange(self.outgoing.rows, dtype=np.int32))
