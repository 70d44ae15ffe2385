"""All that a policy sees of its stream: segments, row weights, and ways to move rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from snimpi.backends.base import Array, Backend, HostArray, Sparse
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
    _uploads: WeakKeyDictionary[Route, dict[str, Sparse]] = field(default_factory=WeakKeyDictionary)

    def __post_init__(self) -> None:
        self.scratch = Scratch(self.backend)
        self.stopwatch = Stopwatch(self.backend)

    def matrix(self, route: Route, name: str) -> Sparse:
        """A route's `pack`, `local` or `remote` on the device, once for all its streams."""
        uploads = self._uploads.setdefault(route, {})
        if name not in uploads:
            uploads[name] = self.backend.sparse(getattr(route, name))
        return uploads[name]


@dataclass(frozen=True)
class _Timed:
    transfer: Transfer
    stopwatch: Stopwatch

    def wait(self) -> None:
        with self.stopwatch("halo_wait"):
            self.transfer.wait()


class Channel:
    def __init__(self, site: Site, route: Route, width: int, layer: int, kind: str) -> None:
        self.backend, self.stopwatch = site.backend, site.stopwatch
        self.outgoing, self.incoming = route.outgoing, route.incoming
        self.width, self.layer = width, layer
        self._site, self._route, self._kind = site, route, kind
        self._pack = site.matrix(route, "pack")
        site.channels += 1
        self._tag = site.channels

    @property
    def predictor(self) -> Predictor:
        if self._site.predictor is None:
            raise RuntimeError("a policy that forecasts must set `uses_predictor`")
        return self._site.predictor

    @cached_property
    def halo_edges(self) -> HostArray:
        """How many edges lead from each halo row into this part."""
        return np.bincount(self._route.remote.indices, minlength=self.incoming.rows)

    def random_key(self, *purpose: Any) -> int:
        """A key that is the same on every rank, and in every stream, for the same purpose."""
        return random_key(self._site.seed, *purpose)

    def scratch(self, name: str, rows: int, dtype: DTypeLike = np.float32) -> Array:
        """Rows to work in, until the next stream starts. Keep lasting rows in `backend.zeros`."""
        return self._site.scratch.array(name, (rows, self.width), dtype)

    def boundary(self, rows: Array, out: Array | None = None) -> Array:
        """What peers need of the own rows, in the order of `outgoing`; by default in scratch."""
        if out is None:
            out = self.scratch("boundary", self.outgoing.rows)
        if self._route.gathers:
            self.backend.gather(rows, self._pack.columns, out)
        else:
            self.backend.spmm(self._pack, rows, out)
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
        transfer = self._site.transport.exchange(sends, receives, self._kind, self._tag)
        return _Timed(transfer, self.stopwatch)
