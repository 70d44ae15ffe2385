"""Rows that travel with few bits per value."""

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.backends.codec import RANGE_BYTES
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Halo, Policy, Settings
from snimpi.halo.segments import Peers, Segments


class Rounding:
    """The message that carries a block of rows, each with its own number of bits."""

    def __init__(self, channel: Channel, rows: Segments, bits: HostArray | int) -> None:
        self.bits = np.broadcast_to(bits, rows.rows).astype(np.uint8)
        self._plain = channel.width == 1  # the value itself is no longer than its range
        coded = 0 if self._plain else channel.width
        sizes = RANGE_BYTES + -(-coded * self.bits.astype(np.int64) // 8)
        self.message = Segments.of(piece.sum() for piece in rows.split(sizes))  # in bytes
        upload = channel.backend.upload
        self._plan = upload(self.bits), upload(np.cumsum(sizes) - sizes)
        self._channel = channel

    def encode(self, rows: Array, index: Array, epoch: int) -> Array:
        """Return the message that carries `rows[index]`."""
        channel = self._channel
        key = channel.random_key("rounding", channel.role.name, channel.rank, epoch)
        message = self.inbox()
        if self._plain:
            channel.backend.gather(rows, index, message.view(np.float32).reshape(-1, 1))
        else:
            channel.codec.quantize(rows, index, *self._plan, key, message)
        return message

    def inbox(self) -> Array:
        return self._channel.backend.empty(self.message.rows, np.uint8)

    def decode(self, message: Array, out: Array | None = None) -> Array:
        out = self._channel.empty(len(self.bits)) if out is None else out
        if self._plain:
            self._channel.backend.copy(message.view(np.float32).reshape(-1, 1), out)
        else:
            self._channel.codec.dequantize(message, *self._plan, out)
        return out


class Rounded(Policy):
    """A policy that sends every row, rounded at random to the setting `bits`."""

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        self.use_bits(settings["bits"], settings["bits"])

    def use_bits(self, sent: HostArray | int, received: HostArray | int) -> None:
        self.sending = Rounding(self.channel, self.channel.outgoing, sent)
        self.receiving = Rounding(self.channel, self.channel.incoming, received)

    def start(self, rows: Array, epoch: int) -> None:
        self.start_with(rows, epoch, self.channel.outgoing.peers, self.channel.incoming.peers)

    def start_with(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        sent = self.sending.encode(*self.channel.boundary_in_place(rows), epoch) if to else None
        runs = self.sending.message.only(to), self.receiving.message.only(coming)
        self.exchange = self.channel.exchange(sent, self.receiving.inbox(), *runs)

    def finish(self) -> Halo:
        return Halo(self.receiving.decode(self.exchange.wait()))
