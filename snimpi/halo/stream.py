"""A stream: one layer's aggregation in one direction, epoch after epoch."""

from collections.abc import Callable

from snimpi.backends.base import Array
from snimpi.halo.channel import Site
from snimpi.halo.policy import Halo, Policy
from snimpi.halo.route import Route

REUSE_FROM_EDGES = 2  # halo edges per own row at which a kept aggregate beats a new product


class Stream:
    def __init__(self, site: Site, route: Route, policy: Policy, name: str) -> None:
        self.route, self.policy, self.name = route, policy, name
        self.width = policy.channel.width
        self.observer: Callable[[Array, Halo, int], None] | None = None
        self.bytes_if_exact = 0
        self._site, self._backend, self._stopwatch = site, site.backend, site.stopwatch
        self._halo_aggregate: Array | None = None
        self._aggregate_is_current = False

    def aggregate(self, rows: Array, out: Array, epoch: int) -> None:
        """Overwrite `out` with the weighted sum of each own row's neighbours."""
        self.start(rows, epoch)
        with self._stopwatch("local_spmm"):  # hides the exchange and the forecast
            self._backend.spmm(self._site.matrix(self.route, "local"), rows, out)
        halo = self.finish()
        with self._stopwatch("halo_spmm"):
            self._add(halo, out)

    def start(self, rows: Array, epoch: int) -> None:
        self._rows, self._epoch = rows, epoch
        own = self.route.outgoing.counts[self._site.team.rank]
        self.bytes_if_exact += (self.route.outgoing.rows - own) * self.width * 4
        with self._stopwatch("policy"):
            self.policy.start(rows, epoch)

    def finish(self) -> Halo:
        with self._stopwatch("policy"):
            halo = self.policy.finish()
        if self.observer:
            with self._stopwatch("trace"):
                self.observer(self._rows, halo, self._epoch)
        del self._rows
        return halo

    def _add(self, halo: Halo, out: Array) -> None:
        if halo.rows is None or not self.route.remote.nnz:
            return
        remote = self._site.matrix(self.route, "remote")
        if halo.changed or self.route.remote.nnz < REUSE_FROM_EDGES * len(out):
            self._aggregate_is_current = False
            self._backend.spmm(remote, halo.rows, out, add=True, present=halo.present)
            return
        if self._halo_aggregate is None:
            self._halo_aggregate = self._backend.zeros(out.shape)
        if not self._aggregate_is_current:
            self._backend.spmm(remote, halo.rows, self._halo_aggregate, present=halo.present)
            self._aggregate_is_current = True
        self._backend.combine(1, out, 1, self._halo_aggregate, out)
