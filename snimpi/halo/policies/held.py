"""Halo rows that are held between exchanges, which come at an interval or when rows have moved."""

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Settings, State
from snimpi.halo.segments import Peers, Segments
from snimpi.options import option

_AUTO = "interval", "auto"
HOLDING = {
    "warmup": option(20, "first epochs, which all exchange", least=0),
    "interval": option(
        5, "epochs from one exchange to the next", words=["auto"], least=1, per_direction=True
    ),
    "tolerance": option(
        0.2, "relative move at which --interval auto sends rows", least=0, needs=_AUTO
    ),
    "max_age": option(10, "the longest interval under --interval auto", least=1, needs=_AUTO),
}


class Held:
    """Rows that all peers exchange together: in every epoch of a warm-up, then at an interval."""

    def __init__(self, channel: Channel, warmup: int, interval: int) -> None:
        self.channel, self.backend = channel, channel.backend
        self._warmup, self._interval = max(1, warmup), interval
        self._first = -1  # the epoch of the first exchange: a resumed run may warm up again
        self.last_exchange = -1
        self.rows = self.backend.zeros((channel.incoming.rows, channel.width))

    def start(self, rows: Array, epoch: int) -> Array:
        """Begin the epoch's exchange, and return the boundary rows if any are sent.

        This sets the peers `sending` and `receiving`, and `fresh` if no halo row stays old.
        """
        channel = self.channel
        self.sending, self.receiving, self.fresh = self._turns(rows, epoch)
        sent = channel.boundary(rows) if self.sending else None
        outgoing, incoming = channel.outgoing, channel.incoming
        self._exchange = channel.exchange(
            sent, self.rows, outgoing.only(self.sending), incoming.only(self.receiving)
        )
        return sent

    def wait(self) -> None:
        self._exchange.wait()

    def age(self, epoch: int) -> int:
        return epoch - self._first if self._first >= 0 else 0

    def may_skip(self, epoch: int) -> bool:
        return self.age(epoch) >= self._warmup and epoch - self.last_exchange < self._interval

    def groups(self, segments: Segments) -> list[Peers]:
        """Return the groups of peers whose rows always travel together."""
        return [segments.peers]

    def _turns(self, rows: Array, epoch: int) -> tuple[Peers, Peers, bool]:
        if Held.may_skip(self, epoch):
            return frozenset(), frozenset(), False
        self._first, self.last_exchange = epoch - self.age(epoch), epoch
        return self.channel.outgoing.peers, self.channel.incoming.peers, True

    def export_state(self) -> State:
        schedule = np.array([self._first, self.last_exchange])
        return {"held": self.backend.download(self.rows), "schedule": schedule}

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["held"]), self.rows)
        self._first, self.last_exchange = state["schedule"].tolist()


class HeldUntilMoved(Held):
    """`--interval auto`: an owner sends a peer's rows when they have moved too far or are too old.

    The move in the first epoch after sending does not count: under dropout it is mostly noise,
    which does not grow with age.
    """

    def __init__(self, channel: Channel, warmup: int, tolerance: float, max_age: int) -> None:
        super().__init__(channel, warmup, 1)
        self._tolerance, self._max_age = tolerance, max_age
        self._weights = self.backend.upload(channel.boundary_weights())
        self._then = self.backend.zeros((channel.outgoing.rows, channel.width))
        self._ages = np.zeros(len(channel.outgoing), np.int64)
        self._noise = np.zeros(len(channel.outgoing))
        self._flags = channel.outgoing.each(1), channel.incoming.each(1)

    def start(self, rows: Array, epoch: int) -> Array:
        sent = super().start(rows, epoch)
        for _, run in self.channel.outgoing.only(self.sending):
            self.backend.copy(sent[run], self._then[run])
        return sent

    def may_skip(self, epoch: int) -> bool:
        return self.age(epoch) >= self._warmup

    def groups(self, segments: Segments) -> list[Peers]:
        return [frozenset([peer]) for peer, _ in segments]

    def _turns(self, rows: Array, epoch: int) -> tuple[Peers, Peers, bool]:
        everyone = super()._turns(rows, epoch)
        if not self.may_skip(epoch):
            return everyone
        sent = self._due(rows)
        self._ages[sent] = 0
        coming = self.channel.announce(sent, *self._flags)
        sending, receiving = (
            frozenset(peer for peer, run in peers if flags[run])
            for flags, peers in zip((sent, coming), self._flags, strict=True)
        )
        return sending, receiving, bool(coming.all())

    def _due(self, rows: Array) -> HostArray:
        self._ages += 1
        zeros = self.channel.empty(len(self._then))
        self.backend.clear(zeros)
        moved, size = self._squared_distances(rows, self._then, zeros)
        self._noise = np.where(self._ages == 1, moved, self._noise)
        too_far = moved - self._noise > self._tolerance**2 * size
        return np.asarray(too_far | (self._ages >= self._max_age))

    def _squared_distances(self, rows: Array, *blocks: Array) -> list[HostArray]:
        """Return each block's weighted squared distance to the boundary rows, by peer."""
        channel = self.channel
        rows, index = channel.boundary_in_place(rows)
        scores = self.backend.empty((len(blocks), len(index)))
        for number, block in enumerate(blocks):
            channel.codec.score(rows, index, block, self._weights, scores[number])
        squares = self.backend.download(scores).astype(np.float64) ** 2
        return [np.array([each[run].sum() for _, run in channel.outgoing]) for each in squares]

    def export_state(self) -> State:
        own = {"ages": self._ages.copy(), "noise": self._noise}
        return super().export_state() | own | {"sent": self.backend.download(self._then)}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._ages, self._noise = state["ages"].copy(), state["noise"]
        self.backend.copy(self.backend.upload(state["sent"]), self._then)


def sending_share(settings: Settings) -> float:
    """Return the share of epochs that exchange after the warm-up. For `auto` it is a guess."""
    auto = settings["interval"] == "auto"
    return float(min(1, 2 / settings["max_age"]) if auto else 1 / settings["interval"])


def held_rows(channel: Channel, settings: Settings) -> Held:
    warmup = settings["warmup"]
    if settings["interval"] == "auto":
        return HeldUntilMoved(channel, warmup, settings["tolerance"], settings["max_age"])
    return Held(channel, warmup, settings["interval"])
