"""A stream: one layer's halo in one direction, epoch after epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from snimpi.backends.base import BF16, Array
from snimpi.backends.factored import Factored
from snimpi.halo.error_monitor import ErrorMonitor
from snimpi.halo.policy import Halo, Policy
from snimpi.halo.route import Route

REUSE_FROM_EDGES = 2  # halo edges per own row at which a kept aggregate beats a new product


@dataclass(frozen=True)
class PreActivation:
    """A layer's rows as they were before its activation and its weights, at the same width.

    Such rows have no dropout noise and move in few directions. However old a peer's copy is, it
    meets the current weights when the peer recomputes the layer's rows from it.
    """

    rows: Array
    recompute: Callable[[Array, Array], Array]  # the layer's rows from such rows and their node ids


class PeerGroup:
    """The peers of a stream that share a policy."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.route, self._backend = policy, policy.channel.route, policy.backend
        self.kept: Array | None = None  # of a halo that has not changed since

    def add(self, halo: Halo, out: Array) -> None:
        """Add the halo's aggregate to `out`."""
        if halo.rows is None or not self.route.remote.nnz:
            return
        remote = self._backend.resident(self.route.remote)
        if halo.changed or self.route.remote.nnz < REUSE_FROM_EDGES * len(out):
            self.kept = None
            self._backend.spmm(remote, halo.rows, out, add=True, present=halo.present)
            return
        if self.kept is None:
            self.kept = self._backend.empty(out.shape)
            self._backend.spmm(remote, halo.rows, self.kept, present=halo.present)
        self._backend.combine(1, out, 1, self.kept, out)


class Stream:
    """`start` begins an exchange, and either `finish` or `finish_into` ends it."""

    def __init__(self, route: Route, policies: Sequence[Policy], observer_tag: int) -> None:
        """The first policy is the chosen one; a second is for the peers on this node."""
        self.route, self.policy, self.observer_tag = route, policies[0], observer_tag
        self.role, self.width = self.policy.channel.role, self.policy.channel.width
        self.observer: Callable[[Array, Halo, int], None] | None = None
        self.monitor: ErrorMonitor | None = None
        self.halo_ids: Array | None = None  # if the layer may offer its pre-activation
        self.starts = 0
        self._backend, self._stopwatch = self.policy.backend, self.policy.backend.stopwatch
        self._groups = [PeerGroup(policy) for policy in policies]

    def aggregate(
        self, rows: Array, epoch: int, pre_activation: PreActivation | None = None
    ) -> Array:
        """Return the weighted sum of each target's neighbours."""
        self.start(rows, epoch, pre_activation)
        out = self.multiply(self.route.local, rows)  # hides the exchange and the forecast
        self.finish_into(out)
        return out

    def multiply(self, edges: Factored, rows: Array) -> Array:
        """Return the product of own rows with edges that need no halo."""
        out = self._backend.empty((edges.shape[0], self.width), rows.dtype)
        with self._stopwatch("local_spmm"):
            self._backend.spmm(self._backend.resident(edges), rows, out)
        return out

    def forget_aggregates(self) -> None:
        """Drop the kept aggregates, since a loaded state replaces the halo that they are of."""
        for group in self._groups:
            group.kept = None

    def make_resident(self) -> None:
        """Put the stream's matrices on the device now, not when they are first used."""
        if self.role.linear:
            for matrix in (self.route.local, *(group.route.remote for group in self._groups)):
                self._backend.resident(matrix)

    @property
    def takes_origin(self) -> bool:
        return self.halo_ids is not None and self.policy.takes_origin

    def start(self, rows: Array, epoch: int, pre_activation: PreActivation | None = None) -> None:
        pre_activation = pre_activation if self.takes_origin else None
        self._rows, self._epoch, self._pre_activation = rows, epoch, pre_activation
        self.starts += 1
        with self._stopwatch("policy"):
            for group in self._groups[1:]:  # first, or under NCCL it would queue behind the network
                group.policy.start(rows, epoch)
            offered = pre_activation.rows if pre_activation else rows
            self._offered = offered if self.policy.takes_bf16 else self._backend.cast(offered)
            self.policy.start(self._offered, epoch)

    def finish_into(self, out: Array, then: Callable[[Array], None] | None = None) -> None:
        """Add the halo's aggregate to `out`. `then` is called with the halo's rows."""
        halos = self._finish_groups()
        with self._stopwatch("halo_spmm"):
            for group, halo in zip(self._groups, halos, strict=True):
                group.add(halo, out)
        if then:
            with self._stopwatch("policy"):
                if (rows := self._merged(halos).rows) is not None:
                    then(rows)

    def finish(self) -> Halo:
        """Return the halo's rows in float32, with zeros for any that are absent."""
        halos = self._finish_groups()
        with self._stopwatch("policy"):
            return self._merged(halos)

    def _finish_groups(self) -> list[Halo]:
        with self._stopwatch("policy"):
            halos = [group.policy.finish() for group in self._groups]
            if self._pre_activation:
                recomputed = self._recomputed(self._pre_activation, halos[0].rows)
                halos[0] = replace(halos[0], rows=recomputed, changed=True)
            if self.monitor:
                self.monitor.observe(self._rows, halos[0], self._epoch)
        if self.observer:
            with self._stopwatch("trace"):
                self.observer(self._backend.cast(self._rows), self._merged(halos), self._epoch)
        del self._rows, self._offered, self._pre_activation
        return halos

    def _recomputed(self, origin: PreActivation, rows: Array) -> Array:
        """Recompute the halo piece by piece, so that only the result is as large as it."""
        backend, step = self._backend, -(-self._backend.piece_values // self.width)
        assert self.halo_ids is not None
        if len(rows) <= step:
            return origin.recompute(rows, self.halo_ids)
        out = backend.empty(rows.shape, BF16 if rows.dtype == BF16 else backend.row_type)
        for piece in (slice(first, first + step) for first in range(0, len(rows), step)):
            backend.convert(origin.recompute(rows[piece], self.halo_ids[piece]), out[piece])
        return out

    def _merged(self, halos: Sequence[Halo]) -> Halo:
        backend, whole = self._backend, self.route.incoming
        halos = [replace(halo, rows=backend.cast(halo.rows)) for halo in halos]
        for group, halo in zip(self._groups, halos, strict=True):
            if group.route.incoming.rows == whole.rows and halo.present is None:
                return halo
        rows, present, places = backend.empty((whole.rows, self.width)), None, dict(whole)
        if any(halo.rows is None or halo.present is not None for halo in halos):
            present = backend.upload(np.ones(whole.rows, np.uint8))
        for group, halo in zip(self._groups, halos, strict=True):
            for peer, run in group.route.incoming:
                place = places[peer]
                if halo.rows is not None and halo.present is None:
                    backend.copy(halo.rows[run], rows[place])
                    continue
                assert present is not None
                if halo.rows is None or halo.present is None:
                    backend.clear(rows[place])
                    backend.clear(present[place])
                else:
                    backend.copy_present(halo.rows[run], halo.present[run], rows[place])
                    backend.copy(halo.present[run], present[place])
        return Halo(rows, present, exact=all(halo.exact for halo in halos))
