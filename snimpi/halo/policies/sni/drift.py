"""Drift summaries: on a skipped epoch, each owner tells each peer how its rows moved in common.

Stale rows all lag the weights in a few directions, and that harms training more than their noise.
The summary overrides the forecast along those directions, so that no move is counted twice.
"""

from collections.abc import Sequence

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.backends.codec import RANGE_BYTES
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policies.rounding import Rounded
from snimpi.halo.policies.sni.sample import ForecastRows
from snimpi.halo.policy import State
from snimpi.halo.segments import Peers

DRIFTS = ("none", "mean", "linear")
MOST_DIRECTIONS = 4
FRESH_BITS = 8
SAMPLE_ROWS = 1024
ITERATIONS = 2

Forecasts = Sequence[tuple[ForecastRows, Array]]


class NoDrift:
    """The paper's method, in which nothing travels on a skipped epoch."""

    takes_forecasts = True

    def __init__(self, channel: Channel) -> None:
        self.channel, self.backend = channel, channel.backend

    def remember(self, boundary: Array, peers: Peers) -> None:
        """Note the boundary rows that have just been sent to these peers."""

    def start(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        """Begin exchanging summaries with the peers whose rows stay old."""

    def finish(self, held: Array, forecasts: Forecasts) -> None:
        """End the exchange of summaries, and bring the held rows up to date in place."""
        for sample, forecast in forecasts:
            self.backend.scatter(forecast, sample.index, held)

    def export_state(self) -> State:
        return {}

    def load_state(self, state: State) -> None:
        """Restore what `export_state` returned."""


class MeanDrift(NoDrift):
    """Sends each peer the sum of the rows that it holds. The peer shifts its rows to that sum."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._outgoing, self._incoming = channel.outgoing.each(1), channel.incoming.each(1)
        self._masses = channel.route.masses()[1]

    def start(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        channel, self._coming = self.channel, coming
        boundary, sums = channel.boundary(rows) if to else rows, channel.empty(len(self._outgoing))
        for peer, run in channel.outgoing.only(to):
            self.backend.column_sums(boundary[run], sums[dict(self._outgoing)[peer].start])
        runs = self._outgoing.only(to), self._incoming.only(coming)
        self._exchange = channel.exchange(sums, channel.empty(len(self._incoming)), *runs)

    def finish(self, held: Array, forecasts: Forecasts) -> None:
        sums, places = self._exchange.wait(), dict(self._incoming)
        for peer, run in self.channel.incoming.only(self._coming):
            self._shift(held[run], sums[places[peer]], self._masses[run])
        for sample, forecast in forecasts:
            shifted, total = sample.of(held), self.channel.empty(1)
            for _, run in sample.segments:
                self.backend.column_sums(shifted[run], total[0])
                self._shift(forecast[run], total, self._masses[sample.chosen][run])
        super().finish(held, forecasts)

    def _shift(self, rows: Array, total: Array, masses: HostArray) -> None:
        """Move the rows in common until they sum to `total`."""
        offset, scale = self.channel.empty(1), 1 / (float(masses.sum()) or 1)
        self.backend.column_sums(rows, offset[0])
        self.backend.combine(scale, total, -scale, offset, offset)
        if self.channel.route.sums is None:
            self.backend.add_row(offset[0], rows)
        else:
            self.backend.matmul(self.backend.upload(masses[:, None]), offset, rows, add=True)


class Directions:
    """Finds, on the device and from a sample, the directions in which rows have moved most.

    Weights move fastest along the loss's steepest directions, which is also where a delay harms.
    """

    def __init__(self, channel: Channel, count: int) -> None:
        backend, rows = channel.backend, channel.outgoing.rows
        self.sampled = np.arange(rows) % -(-max(1, rows) // SAMPLE_ROWS) == 0  # of the boundary
        self.index = backend.upload(np.flatnonzero(self.sampled).astype(np.int32))
        self._ones = backend.upload(np.ones(len(self.index), np.float32))
        start = np.random.default_rng(0).standard_normal((count, channel.width), np.float32)
        self._channel, self._backend, self._start = channel, backend, backend.upload(start)

    def sample(self, rows: Array) -> Array:
        """Return the sampled boundary rows, made from the own `rows`."""
        return self._channel.some_boundary(rows, self.index, self._ones)

    def find(self, moves: Array, out: Array) -> None:
        """Overwrite `out` with orthonormal rows, by subspace iteration on the sample's moves."""
        backend, along = self._backend, self._backend.empty((len(moves), len(out)))
        for iteration in range(ITERATIONS):
            backend.matmul(moves, out if iteration else self._start, along, transpose=True)
            backend.transposed_matmul(along, moves, out)
            backend.orthonormalise(out)


class LinearDrift(NoDrift):
    """Sends the few directions in which the held rows err most, and each row's place along them."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._count = directions(channel.width)
        self._directions = Directions(channel, self._count)
        self._sampled = channel.outgoing.subset(self._directions.sampled)
        self._then = self.backend.zeros((self._sampled.rows, channel.width))  # as peers have it
        self._bases = channel.incoming.each(self._count)

    def remember(self, boundary: Array, peers: Peers) -> None:
        for _, run in self._sampled.only(peers):
            self.backend.gather(boundary, self._directions.index[run], self._then[run])

    def start(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        channel, backend, count = self.channel, self.backend, self._count
        basis, places = channel.empty(count), backend.empty((channel.outgoing.rows, count))
        if to:
            moves, own = self._directions.sample(rows), backend.empty((len(rows), count))
            backend.combine(1, moves, -1, self._then, moves)
            self._directions.find(moves, basis)
            backend.matmul(rows, basis, own, transpose=True)
            along = backend.empty((len(moves), count))
            backend.matmul(moves, basis, along, transpose=True)
            backend.matmul(along, basis, self._then, add=True)
            channel.boundary(own, places)
        self._coming, everyone = channel.incoming.only(coming), [(p, slice(count)) for p in to]
        arriving = backend.empty((channel.incoming.rows, count))
        self._exchanges = (
            channel.exchange(
                basis, channel.empty(self._bases.rows), everyone, self._bases.only(coming)
            ),
            channel.exchange(places, arriving, channel.outgoing.only(to), self._coming),
        )

    def finish(self, held: Array, forecasts: Forecasts) -> None:
        for sample, forecast in forecasts:
            self._add_own_part(sample.step(held, forecast), sample, held)
        bases, places = (exchange.wait() for exchange in self._exchanges)
        gaps, basis_of = self.backend.empty(places.shape), dict(self._bases)
        for peer, run in self._coming:
            basis = bases[basis_of[peer]]
            self.backend.matmul(held[run], basis, gaps[run], transpose=True)
            self.backend.combine(1, places[run], -1, gaps[run], gaps[run])
            self.backend.matmul(gaps[run], basis, held[run], add=True)

    def _add_own_part(self, step: Array, sample: ForecastRows, held: Array) -> None:
        """Add a forecast's step, less its main directions, which are left to the summary."""
        backend, basis, rows = self.backend, self.channel.empty(self._count), sample.of(held)
        along = backend.empty((len(step), self._count))
        self._directions.find(step[:SAMPLE_ROWS], basis)
        backend.matmul(step, basis, along, transpose=True)
        backend.combine(-1, along, 0, along, along)
        backend.matmul(along, basis, step, add=True)
        backend.combine(1, rows, 1, step, rows)
        backend.scatter(rows, sample.index, held)

    def export_state(self) -> State:
        return {"sample": self.backend.download(self._then)}

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["sample"]), self._then)


class FreshRows(NoDrift):
    """Sends the rows themselves in place of a summary, at one byte a value."""

    takes_forecasts = False

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._rounded = Rounded(channel, {"bits": FRESH_BITS})

    def start(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        self._coming = self.channel.incoming.only(coming)
        self._rounded.start_with(rows, epoch, to, coming)

    def finish(self, held: Array, forecasts: Forecasts) -> None:
        message, decode = self._rounded.exchange.wait(), self._rounded.receiving.decode
        if self._coming is self.channel.incoming:
            decode(message, held)
        elif self._coming:
            rows = decode(message)
            for _, run in self._coming:
                self.backend.copy(rows[run], held[run])


def open_drift(channel: Channel, kind: str) -> NoDrift:
    """Return the summary for `--drift kind`. All ranks call this together."""
    if kind != "linear":
        return MeanDrift(channel) if kind == "mean" else NoDrift(channel)
    rows, peers = np.sum(channel.comm.allgather((channel.outgoing.rows, len(channel.outgoing))), 0)
    fresh = _fresh_rows_serve(channel.width, channel.role, peers / max(1, rows))
    return FreshRows(channel) if fresh else LinearDrift(channel)


def directions(width: int) -> int:
    return min(MOST_DIRECTIONS, -(-width // 4))


def summary_bytes(kind: str, width: int, role: Role) -> float:
    """Return a summary's bytes per row, for a peer that holds many rows."""
    if kind != "linear":
        return 0
    return RANGE_BYTES + width if _fresh_rows_serve(width, role, 0) else 4 * directions(width)


def _fresh_rows_serve(width: int, role: Role, peers_per_row: float) -> bool:
    """Fresh rows replace a summary in the last layer, and wherever they take no more bytes."""
    return role.last or RANGE_BYTES + width <= 4 * directions(width) * (1 + peers_per_row * width)
