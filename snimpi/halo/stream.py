"""A stream: one layer's aggregation in one direction, epoch after epoch."""

from collections.abc import Callable, Sequence

from snimpi.backends.base import Array
from snimpi.halo.channel import Site
from snimpi.halo.leg import Leg, joined
from snimpi.halo.policy import Halo
from snimpi.halo.route import Route


class Stream:
    def __init__(self, site: Site, route: Route, legs: Sequence[Leg], plain_rows: int = 0) -> None:
        """The first leg has the chosen policy. A plain exchange would send `plain_rows`."""
        self.route, self.policy = route, legs[0].policy
        self.name, self.width = self.policy.channel.role.name, self.policy.channel.width
        self.observer: Callable[[Array, Halo, int], None] | None = None
        self.bytes_if_exact = 0
        self._site, self._backend, self._stopwatch = site, site.backend, site.stopwatch
        self._legs, self._plain_rows = legs, plain_rows

    def aggregate(self, rows: Array, out: Array, epoch: int) -> None:
        """Overwrite `out` with the weighted sum of each own row's neighbours."""
        self.start(rows, epoch)
        with self._stopwatch("local_spmm"):  # hides the exchange and the forecast
            self._backend.spmm(self._site.matrix(self.route, "local"), rows, out)
        halos = self._finish()
        with self._stopwatch("halo_spmm"):
            for leg, halo in zip(self._legs, halos, strict=True):
                leg.add(halo, out)

    def start(self, rows: Array, epoch: int) -> None:
        self._rows, self._epoch = rows, epoch
        self.bytes_if_exact += self._plain_rows * self.width * 4
        with self._stopwatch("policy"):
            for leg in self._legs:
                leg.policy.start(rows, epoch)

    def finish(self) -> Halo:
        halos = self._finish()
        with self._stopwatch("policy"):
            return joined(self._site, self.route.incoming, self._legs, halos)

    def _finish(self) -> list[Halo]:
        with self._stopwatch("policy"):
            halos = [leg.policy.finish() for leg in self._legs]
        if self.observer:
            with self._stopwatch("trace"):
                halo = joined(self._site, self.route.incoming, self._legs, halos)
                self.observer(self._rows, halo, self._epoch)
        del self._rows
        return halos
