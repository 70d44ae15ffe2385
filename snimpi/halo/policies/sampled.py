"""A random share of the boundary each epoch, as BNS-GCN does (Wan et al. 2022)."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Halo, Policy, require_number
from snimpi.halo.segments import Segments


class Sampled(Policy):
    """Both ends make the same draw, for every layer and both directions, so no ids travel."""

    defaults: ClassVar[Mapping[str, Any]] = {"ratio": 0.1}
    returns_gradients = True

    @classmethod
    def check(cls, settings: Mapping[str, Any], flags: Mapping[str, str]) -> None:
        require_number(settings["ratio"], flags["ratio"], "sampled")

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        super().__init__(channel, settings)
        self._outgoing = channel.outgoing.share(settings["ratio"])
        self._incoming = channel.incoming.share(settings["ratio"])
        scales = np.ones(self._outgoing.rows, np.float32)
        for peer, run in self._outgoing if channel.role.linear else ():
            scales[run] = channel.outgoing.counts[peer] / self._outgoing.counts[peer]
        self._scales = self.backend.upload(scales)

    def start(self, rows: Array, epoch: int) -> None:
        channel, ratio = self.channel, self.settings["ratio"]
        key, backward = channel.random_key("sampled", epoch), channel.role.backward
        sent = _draw(key, channel.outgoing, ratio, channel.rank, not backward)
        self._drawn = _draw(key, channel.incoming, ratio, channel.rank, backward)
        self._received = channel.scratch("received", self._incoming.rows)
        boundary = channel.some_boundary(rows, self.backend.upload(sent), self._scales)
        self._transfer = channel.exchange(boundary, self._received, self._outgoing, self._incoming)

    def finish(self) -> Halo:
        rows = self.channel.scratch("halo", self.channel.incoming.rows)
        present = np.zeros(len(rows), np.uint8)
        present[self._drawn] = 1
        self._transfer.wait()
        self.backend.scatter(self._received, self.backend.upload(self._drawn), rows)
        return Halo(rows, self.backend.upload(present))


@lru_cache(maxsize=4)
def _draw(key: int, rows: Segments, ratio: float, rank: int, owning: bool) -> HostArray:
    """The rows drawn from each segment, of which this rank is either the owner or the receiver."""
    shares = rows.share(ratio)
    drawn = np.empty(shares.rows, np.int32)
    for (peer, run), (_, place) in zip(rows, shares, strict=True):
        generator = np.random.default_rng((key, rank, peer) if owning else (key, peer, rank))
        picks = generator.choice(rows.counts[peer], shares.counts[peer], False, shuffle=False)
        drawn[place] = run.start + np.sort(picks)
    return drawn
