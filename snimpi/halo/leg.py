"""A leg: the peers of a stream that share a policy."""

from collections.abc import Sequence

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Site
from snimpi.halo.policy import Halo, Policy
from snimpi.halo.route import Route
from snimpi.halo.segments import Segments

REUSE_FROM_EDGES = 2  # halo edges per own row at which a kept aggregate beats a new product


class Leg:
    def __init__(self, site: Site, route: Route, policy: Policy) -> None:
        self.route, self.policy = route, policy
        self._site, self._backend = site, site.backend
        self._aggregate: Array | None = None
        self._aggregate_is_current = False

    def add(self, halo: Halo, out: Array) -> None:
        """Add the halo's aggregate to `out`."""
        if halo.rows is None or not self.route.remote.nnz:
            return
        remote = self._site.matrix(self.route, "remote")
        if halo.changed or self.route.remote.nnz < REUSE_FROM_EDGES * len(out):
            self._aggregate_is_current = False
            self._backend.spmm(remote, halo.rows, out, add=True, present=halo.present)
            return
        if self._aggregate is None:
            self._aggregate = self._backend.zeros(out.shape)
        if not self._aggregate_is_current:
            self._backend.spmm(remote, halo.rows, self._aggregate, present=halo.present)
            self._aggregate_is_current = True
        self._backend.combine(1, out, 1, self._aggregate, out)


def joined(site: Site, whole: Segments, legs: Sequence[Leg], halos: Sequence[Halo]) -> Halo:
    """The legs' halos as one, laid out as `whole`."""
    if len(halos) == 1:
        return halos[0]
    backend, places = site.backend, dict(whole)
    rows = site.scratch.array("joined", (whole.rows, legs[0].policy.channel.width))
    present = None
    if any(halo.rows is None or halo.present is not None for halo in halos):
        present = backend.upload(np.ones(whole.rows, np.uint8))
    for leg, halo in zip(legs, halos, strict=True):
        for peer, run in leg.route.incoming:
            if halo.rows is not None:
                backend.copy(halo.rows[run], rows[places[peer]])
            if present is not None and halo.rows is None:
                backend.clear(present[places[peer]])
            elif present is not None and halo.present is not None:
                backend.copy(halo.present[run], present[places[peer]])
    return Halo(rows, present, exact=all(halo.exact for halo in halos))
