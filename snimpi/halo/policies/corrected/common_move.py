"""The first step of tracking: every row's forecast takes the move that the rows have in common.

Corrections reach only some rows in an epoch, and training oscillates if the others lag.
"""

import numpy as np

from snimpi.backends.base import Array
from snimpi.backends.codec import Sample
from snimpi.halo.channel import Channel
from snimpi.halo.policies.corrected.slots import Slots

SAMPLE_ROWS = 1024


class CommonMove:
    """The move is sent as two shapes: the rows' mean move, and the main direction of the rest."""

    def __init__(self, channel: Channel, sending: Slots, receiving: Slots) -> None:
        backend, (sent_masses, halo_masses) = channel.backend, channel.route.masses()
        self._channel, self._codec = channel, channel.codec
        self._sent, self._received = sending.moves(sent_masses), receiving.moves(halo_masses)
        rows = channel.outgoing.rows
        index = np.arange(0, rows, -(-max(1, rows) // SAMPLE_ROWS), dtype=np.int32)
        masses = sent_masses[index, None]
        fit = masses / np.float32(np.square(masses).sum() or 1)
        start = np.random.default_rng(0).standard_normal((1, channel.width), np.float32)
        self._sample = Sample(backend.upload(index), *map(backend.upload, (fit, -masses, start)))
        self._ones = backend.upload(np.ones(len(index), np.float32))

    def send(
        self,
        rows: Array,
        forecast: Array,
        key: int,
        message: Array,
        scoring: tuple[Array, Array, Array, Array],
    ) -> None:
        """Begin the message, move the owner's `forecast`, and score the errors that are left."""
        sampled = self._channel.some_boundary(rows, self._sample.index, self._ones)
        self._codec.fit_shapes(sampled, forecast, self._sample, self._sent, key, message)
        self._codec.move(forecast, self._sent, key, message, scoring)

    def receive(self, message: Array, forecast: Array, key: int) -> None:
        self._codec.move(forecast, self._received, key, message)
