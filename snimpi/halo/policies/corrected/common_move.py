"""The first step of tracking: every row's forecast takes the move that the rows have in common.

Corrections reach only some rows in an epoch, and training oscillates if the others lag.
"""

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel
from snimpi.halo.policies.corrected.slots import Slots
from snimpi.halo.policies.directions import Directions


class CommonMove:
    """Its two shapes are the mean move, and the main direction of what that leaves."""

    def __init__(self, channel: Channel, sending: Slots, receiving: Slots) -> None:
        backend, (sent_masses, halo_masses) = channel.backend, channel.route.masses()
        self._channel, self._backend, self._codec = channel, backend, channel.codec
        self._sent, self._received = sending.moves(sent_masses), receiving.moves(halo_masses)
        self._sent_shapes, self._received_shapes = (
            tuple(map(backend.upload, slots.shapes())) for slots in (sending, receiving)
        )
        self._for_each_peer = backend.upload(
            np.tile(np.arange(2, dtype=np.int32), len(channel.outgoing))
        )
        self._directions = Directions(channel, 1)
        masses = sent_masses[self._directions.sampled, None]
        self._fit = backend.upload(masses / np.float32(np.square(masses).sum() or 1))
        self._less_mass = backend.upload(-masses)

    def send(
        self,
        rows: Array,
        forecast: Array,
        key: int,
        message: Array,
        scoring: tuple[Array, Array, Array, Array],
    ) -> None:
        """Begin the message, move the owner's `forecast`, and score the errors that are left."""
        backend, moves = self._backend, self._directions.sample(rows)
        then, shapes = self._channel.empty(len(moves)), self._channel.empty(2)
        backend.gather(forecast, self._directions.index, then)
        backend.combine(1, moves, -1, then, moves)
        backend.transposed_matmul(self._fit, moves, shapes[:1])
        backend.matmul(self._less_mass, shapes[:1], moves, add=True)
        self._directions.find(moves, shapes[1:])
        bits, places = self._sent_shapes
        self._codec.quantize(shapes, self._for_each_peer, bits, places, key, message)
        self._codec.move(
            forecast, self._sent, self._read(message, self._sent_shapes), message, scoring
        )

    def receive(self, message: Array, forecast: Array) -> None:
        self._codec.move(
            forecast, self._received, self._read(message, self._received_shapes), message
        )

    def _read(self, message: Array, where: tuple[Array, ...]) -> Array:
        (bits, places), shapes = where, self._channel.empty(len(where[0]))
        self._codec.dequantize(message, bits, places, shapes)
        return shapes
