"""All that a policy sees of its stream: segments, row weights, and ways to move rows."""

import weakref
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from snimpi.backends.base import Array, Backend, HostArray, Sparse
from snimpi.backends.codec import Codec, codec_of
from snimpi.backends.random import random_key
from snimpi.backends.scratch import Scratch
from snimpi.backends.stopwatch import Stopwatch
from snimpi.halo.route import Route
from snimpi.halo.segments import Segments
from snimpi.predictor.base import Predictor
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.team import Team


@dataclass(eq=False)
class Site:
    """One rank's means, which all its streams share."""

    team: Team
    backend: Backend
    transport: Transport
    predictor: Predictor | None = None
    seed: int = 0
    channels: int = 0  # opened so far; all ranks open them in one order, so the count is a tag
    _uploads: dict[int, Sparse] = field(default_factory=dict)  # by the host matrix's id

    def __post_init__(self) -> None:
        self.scratch = Scratch(self.backend)
        self.stopwatch = Stopwatch(self.backend)

    @cached_property
    def codec(self) -> Codec:
        return codec_of(self.backend)

    def matrix(self, route: Route, name: str) -> Sparse:
        """A route's `pack`, `local` or `remote` on the device, once for all that share it."""
        matrix = getattr(route, name)
        if id(matrix) not in self._uploads:
            self._uploads[id(matrix)] = self.backend.sparse(matrix)
            weakref.finalize(matrix, self._uploads.pop, id(matrix))
        return self._uploads[id(matrix)]


@dataclass(frozen=True)
class Role:
    """What a stream is for."""

    name: str
    layer: int = 0
    backward: bool = False
    linear: bool = True  # whether the layer only sums the rows, so that they may be rescaled
    kind: str = "halo"  # under which its bytes are counted


@dataclass(frozen=True)
class _Timed:
    transfer: Transfer
    stopwatch: Stopwatch

    def wait(self) -> None:
        with self.stopwatch("halo_wait"):
            self.transfer.wait()


class Channel:
    def __init__(self, site: Site, route: Route, width: int, role: Role, room: str = "") -> None:
        """Channels that are under way together need different `room`s in the scratch memory."""
        self.backend, self.stopwatch, self.rank = site.backend, site.stopwatch, site.team.rank
        self.outgoing, self.incoming = route.outgoing, route.incoming
        self.width, self.role, self.layer = width, role, role.layer
        self._site, self._route, self._room = site, route, room
        site.channels += 1
        self._tag = site.channels

    @property
    def codec(self) -> Codec:
        return self._site.codec

    @property
    def predictor(self) -> Predictor:
        if self._site.predictor is None:
            raise RuntimeError("a policy that forecasts must set `uses_predictor`")
        return self._site.predictor

    @cached_property
    def halo_edges(self) -> HostArray:
        """How many edges lead from each halo row into this part."""
        return np.bincount(self._route.remote.indices, minlength=self.incoming.rows)

    def boundary_weights(self) -> HostArray:
        """The norm of the weights by which its peer multiplies each boundary row.

        It asks the peers, so call it when the policy is made, on every rank.
        """
        remote = self._route.remote
        squares = np.bincount(remote.indices, np.square(remote.data), self.incoming.rows)
        return self._route.tell_owners(np.sqrt(squares).astype(np.float32), self._site.team)

    def random_key(self, *purpose: Any) -> int:
        """A key that is the same on every rank, and in every stream, for the same purpose."""
        return random_key(self._site.seed, *purpose)

    def scratch(self, name: str, rows: int, dtype: DTypeLike = np.float32) -> Array:
        """Rows to work in, until the next stream starts. Keep lasting rows in `backend.zeros`."""
        return self._site.scratch.array(self._room + name, (rows, self.width), dtype)

    def flat_scratch(self, name: str, length: int, dtype: DTypeLike = np.uint8) -> Array:
        return self._site.scratch.array(self._room + name, (length,), dtype)

    def boundary(self, rows: Array, out: Array | None = None) -> Array:
        """What peers need of the own rows, in the order of `outgoing`; by default in scratch."""
        if out is None:
            out = self.scratch("boundary", self.outgoing.rows)
        if self._route.gathers:
            self.backend.gather(rows, self._pack.columns, out)
        else:
            self.backend.spmm(self._pack, rows, out)
        return out

    def boundary_in_place(self, rows: Array) -> tuple[Array, Array]:
        """Rows, and the index that picks the boundary from them: no copy, if it can be avoided."""
        if self._route.gathers:
            return rows, self._pack.columns
        return self.boundary(rows), self._in_order

    def some_boundary(self, rows: Array, index: Array, scales: Array) -> Array:
        """The boundary rows `index`, each times its scale, in scratch."""
        out = self.scratch("boundary", len(index))
        self.codec.pick(self._pack, index, scales, rows, out)
        return out

    def exchange(
        self,
        sent: Array,
        received: Array,
        outgoing: Segments | None = None,
        incoming: Segments | None = None,
    ) -> Transfer:
        """Start one message to and from each peer. The segments default to the channel's own."""
        sends = (self.outgoing if outgoing is None else outgoing).messages(sent)
        receives = (self.incoming if incoming is None else incoming).messages(received)
        transfer = self._site.transport.exchange(sends, receives, self.role.kind, self._tag)
        return _Timed(transfer, self.stopwatch)

    def announce(self, values: HostArray, outgoing: Segments, incoming: Segments) -> HostArray:
        """Exchange host values at once, such as those that settle the next messages' lengths."""
        team, heard = self._site.team, np.empty(incoming.rows, values.dtype)
        sends, receives = outgoing.messages(values), incoming.messages(heard)
        with self.stopwatch("halo_wait"):
            team.wait(team.post(sends, receives, self.role.kind, self._tag))
        return heard

    @cached_property
    def _pack(self) -> Sparse:
        return self._site.matrix(self._route, "pack")

    @cached_property
    def _in_order(self) -> Array:
        return self.backend.upload(np.arange(self.outgoing.rows, dtype=np.int32))
