"""BNS-GCN's policy (Wan et al. 2022): send a random share of the boundary rows in each epoch."""

from functools import lru_cache
from typing import ClassVar

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policy import Cost, Halo, Policy, Settings
from snimpi.halo.segments import Segments
from snimpi.options import option

Draw = tuple[HostArray, HostArray]  # the rows' int32 numbers, and a uint8 mask of them


class Sampled(Policy):
    """Both ends make the same draw, for every layer and both directions, so no ids travel."""

    defaults: ClassVar[Settings] = {
        "ratio": option(0.1, "share of the rows that is drawn", above=0, most=1, per_direction=True)
    }
    returns_gradients = repeats_draw = omits_rows = True

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        return Cost(size=settings["ratio"], edges=max(0.3, settings["ratio"]))

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        self._outgoing = channel.outgoing.share(settings["ratio"])
        self._incoming = channel.incoming.share(settings["ratio"])
        scales = np.ones(self._outgoing.rows, np.float32)
        for peer, run in self._outgoing if channel.role.linear else ():
            scales[run] = channel.outgoing.counts[peer] / self._outgoing.counts[peer]
        self._scales = self.backend.upload(scales)

    def start(self, rows: Array, epoch: int) -> None:
        channel, self._epoch = self.channel, epoch
        (sent, _), self._coming = self._draws(epoch)
        boundary = channel.some_boundary(rows, self.backend.upload(sent), self._scales)
        received = channel.empty(self._incoming.rows)
        self._exchange = channel.exchange(boundary, received, self._outgoing, self._incoming)

    def finish(self) -> Halo:
        rows = self.channel.empty(self.channel.incoming.rows)
        drawn, present = map(self.backend.upload, self._coming)
        self.backend.scatter(self._exchange.wait(), drawn, rows)
        if self.channel.role.backward:  # a GPU has work queued now, and none as an epoch begins
            self._draws(self._epoch + 1)
        return Halo(rows, present)

    def _draws(self, epoch: int) -> tuple[Draw, Draw]:
        """Return the epoch's draw of the outgoing rows, and its draw of the incoming rows."""
        channel, ratio = self.channel, self.settings["ratio"]
        key, backward = channel.random_key("sampled", epoch), channel.role.backward
        return (
            _draw(key, channel.outgoing, ratio, channel.rank, not backward),
            _draw(key, channel.incoming, ratio, channel.rank, backward),
        )


@lru_cache(maxsize=8)  # two epochs, both ends, and the last layer's route beside the others'
def _draw(key: int, rows: Segments, ratio: float, rank: int, owning: bool) -> Draw:
    """Draw rows from each peer's segment. The rows' owner and their receiver draw the same."""
    shares = rows.share(ratio)
    drawn = np.empty(shares.rows, np.int32)
    for (peer, run), (_, place) in zip(rows, shares, strict=True):
        generator = np.random.default_rng((key, rank, peer) if owning else (key, peer, rank))
        picks = generator.choice(rows.counts[peer], shares.counts[peer], False, shuffle=False)
        drawn[place] = run.start + np.sort(picks)
    present = np.zeros(rows.rows, np.uint8)
    present[drawn] = 1
    return drawn, present
