"""The directions in which a stream's rows have moved most, found on the device from a sample.

Weights move fastest along the loss's steepest directions, so those are also where a delay harms.
"""

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel

SAMPLE_ROWS = 1024
ITERATIONS = 2


class Directions:
    def __init__(self, channel: Channel, count: int) -> None:
        backend, rows = channel.backend, channel.outgoing.rows
        self.sampled = np.arange(rows) % -(-max(1, rows) // SAMPLE_ROWS) == 0  # of the boundary
        self.index = backend.upload(np.flatnonzero(self.sampled).astype(np.int32))
        self._ones = backend.upload(np.ones(len(self.index), np.float32))
        start = np.random.default_rng(0).standard_normal((count, channel.width), np.float32)
        self._channel, self._backend, self._start = channel, backend, backend.upload(start)

    def sample(self, rows: Array) -> Array:
        """The sampled boundary rows, from the own `rows`."""
        return self._channel.some_boundary(rows, self.index, self._ones)

    def find(self, moves: Array, out: Array) -> None:
        """Overwrite `out` with orthonormal rows, by subspace iteration on the sample's moves."""
        backend, along = self._backend, self._backend.empty((len(moves), len(out)))
        for iteration in range(ITERATIONS):
            backend.matmul(moves, out if iteration else self._start, along, transpose=True)
            backend.transposed_matmul(along, moves, out)
            backend.orthonormalise(out)
