"""Adds to the gradient the fact that the noise of coded rows grows with the rows.

If the gradient took the noise for a constant, training would keep enlarging the rows to outgrow it.
"""

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.policy import Policy
from snimpi.halo.segments import Segments


class NoiseGradient:
    """An owner knows its rows' noise and gets their gradients back, so nothing more is sent."""

    def __init__(self, policy: Policy, boundary: Segments) -> None:
        """The forward `policy` may serve only some of the whole `boundary`'s peers."""
        self._policy, self._channel, self._backend = policy, policy.channel, policy.backend
        served = np.repeat(np.array(policy.channel.outgoing.counts) > 0, boundary.counts)
        self._served = self._backend.upload(np.flatnonzero(served).astype(np.int32))

    def add(self, rows: Array, returned: Array, out: Array) -> None:
        """Add to `out`, the own `rows`' gradient, what a larger noise would cost the loss."""
        channel, backend, rows = self._channel, self._backend, self._backend.cast(rows)
        noise, gradient = channel.boundary(rows), channel.empty(len(self._served))
        backend.combine(1, self._policy.noisy_rows, -1, noise, noise)
        backend.gather(returned, self._served, gradient)
        channel.codec.add_along(rows, gradient, noise, out)
