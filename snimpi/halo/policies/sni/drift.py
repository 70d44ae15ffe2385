"""Drift summaries: on a skipped epoch, each owner tells each peer how its rows moved in common.

Stale rows all lag the weights in one direction, and that harms training more than their noise.
A row's mass is how often it takes a common move: 1, or a pre-aggregated sum's total weight.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel
from snimpi.halo.policies.rounding import Rounding
from snimpi.halo.policies.sni.regression import solver, spaced
from snimpi.halo.policies.sni.sample import Sample
from snimpi.halo.policy import State
from snimpi.halo.segments import Peers, Segments

BITS = 16
MAPPED_FROM_ROWS_PER_COLUMN = 6  # so that a map never costs more than a twelfth of the rows


class NoDrift:
    """The paper's method: nothing travels on a skipped epoch."""

    def __init__(self, channel: Channel, groups: Sequence[Peers]) -> None:
        """The peers in each of the `groups` are always sent their rows together."""
        self.channel, self.backend = channel, channel.backend

    def remember(self, boundary: Array, peers: Peers) -> None:
        """The owner has just sent these peers their rows."""

    def start(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        """Begin exchanging summaries with the peers whose rows stay old."""

    def wait(self) -> None:
        """End that."""

    def moved(self, held: Array) -> Array:
        """A copy of the held rows, moved as their owners say."""
        out = self.channel.empty(len(held))
        self.backend.copy(held, out)
        return out

    def refine(self, forecast: Array, moved: Array, sample: Sample) -> Array:
        """The forecast, with the common part of its own move replaced by the true one."""
        return forecast

    def export_state(self) -> State:
        return {}

    def load_state(self, state: State) -> None:
        """There is none."""


class MeanDrift(NoDrift):
    """One row per peer: the mean change of the rows that it needs."""

    def __init__(self, channel: Channel, groups: Sequence[Peers]) -> None:
        super().__init__(channel, groups)
        self._outgoing = Segments.of(map(self._summary_rows, channel.outgoing.counts))
        self._incoming = Segments.of(map(self._summary_rows, channel.incoming.counts))
        self._out = Rounding(channel, self._outgoing, BITS)
        self._in = Rounding(channel, self._incoming, BITS)
        self._in_order = self.backend.upload(np.arange(self._outgoing.rows, dtype=np.int32))
        self._means = np.zeros((len(channel.outgoing.counts), channel.width), np.float32)
        self._sent_mass, self._halo_mass = channel.route.masses()

    def remember(self, boundary: Array, peers: Peers) -> None:
        self._means[sorted(peers)] = self._means_of(boundary, peers)

    def start(self, rows: Array, epoch: int, to: Peers, coming: Peers) -> None:
        channel, self._coming, sent = self.channel, coming, None
        if to:
            summaries = self.backend.upload(self._summaries(channel.boundary(rows), to))
            sent = self._out.encode(summaries, self._in_order, epoch)
        outgoing, incoming = self._out.message.only(to), self._in.message.only(coming)
        self._exchange = channel.exchange(sent, self._in.inbox(), outgoing, incoming)

    def wait(self) -> None:
        self._message = self._exchange.wait()

    def moved(self, held: Array) -> Array:
        received, out = self._in.decode(self._message), self.channel.empty(len(held))
        for (peer, run), (_, place) in zip(self.channel.incoming, self._incoming, strict=True):
            offset, linear = received[place][0], received[place][1:]
            if peer in self._coming and len(linear):
                self.backend.matmul(held[run], linear, out[run])
            else:
                self.backend.copy(held[run], out[run])
            if peer in self._coming:
                self._add(offset, self._halo_mass[run], out[run])
        return out

    def refine(self, forecast: Array, moved: Array, sample: Sample) -> Array:
        gap, shift = sample.of(moved), self.channel.empty(1)
        mass = self._halo_mass[sample.chosen]
        rows = self._aligned(forecast, gap, mass)
        self.backend.combine(1, gap, -1, rows, gap)
        for _, run in sample.segments:
            self.backend.column_sums(gap[run], shift[0])
            self.backend.combine(1 / (float(mass[run].sum()) or 1), shift, 0, shift, shift)
            self._add(shift[0], mass[run], rows[run])
        return rows

    def _add(self, offset: Array, mass: HostArray, out: Array) -> None:
        if self.channel.route.sums is None:
            self.backend.add_row(offset, out)
        else:
            self.backend.matmul(
                self.backend.upload(mass[:, None]), offset.reshape(1, -1), out, add=True
            )

    def _summary_rows(self, segment_rows: int) -> int:
        return min(1, segment_rows)

    def _maps(self, boundary: Array, peers: Peers) -> dict[int, HostArray]:
        return {}

    def _aligned(self, forecast: Array, target: Array, mass: HostArray) -> Array:
        """The forecast, which may now be overwritten, as near the target as a map takes it."""
        return forecast

    def _summaries(self, boundary: Array, peers: Peers) -> HostArray:
        """For each peer an offset, and below it any map from the rows then to the rows now."""
        summaries = np.zeros((self._outgoing.rows, self.channel.width), np.float32)
        maps, means = self._maps(boundary, peers), self._means_of(boundary, peers)
        for (peer, place), mean in zip(self._outgoing.only(peers), means, strict=True):
            summary, then = summaries[place], self._means[peer]
            if len(summary) > 1:
                summary[1:], then = maps[peer], then @ maps[peer]
            summary[0] = mean - then
        return summaries

    def _means_of(self, boundary: Array, peers: Peers) -> HostArray:
        outgoing, sums = self.channel.outgoing, self.channel.empty(len(peers))
        for place, (_, run) in enumerate(outgoing.only(peers)):
            self.backend.column_sums(boundary[run], sums[place])
        masses = [self._sent_mass[run].sum() or 1 for _, run in outgoing.only(peers)]
        return np.asarray(self.backend.download(sums) / np.array(masses, np.float32)[:, None])

    def export_state(self) -> State:
        return {"means": self._means.copy()}

    def load_state(self, state: State) -> None:
        self._means = state["means"].copy()
        for peer, run in () if "weighs_sums" in state else self.channel.outgoing:
            self._means[peer] /= self._sent_mass[run].mean() or 1  # release 0.1 took them per row


class _Fit:
    """A sample of some peers' boundary rows, as they were at the last two exchanges."""

    def __init__(self, channel: Channel, peers: Peers, mass: HostArray) -> None:
        runs = [np.arange(run.start, run.stop) for _, run in channel.outgoing.only(peers)]
        index = spaced(np.concatenate(runs), channel.width)
        self._index, self._mass = channel.backend.upload(index), mass[index]
        self._channel = channel
        self.load(np.zeros((2, len(self._index), channel.width), np.float32))

    def load(self, sent: HostArray) -> None:
        self.sent = sent  # the newest last
        vars(self).pop("_solver", None)

    def remember(self, boundary: Array) -> None:
        self.load(np.stack([self.sent[1], _picked(self._channel, boundary, self._index)]))

    def map_to(self, boundary: Array) -> HostArray:
        change = _picked(self._channel, boundary, self._index) - self.sent[1]
        return np.asarray(np.eye(change.shape[1], dtype=np.float32) + self._solver @ change)

    @cached_property
    def _solver(self) -> HostArray:
        return solver(self.sent[1], self._mass, instrument=self.sent[0])


class LinearDrift(MeanDrift):
    """With the mean, a fitted width × width map from the rows then to the rows now."""

    def __init__(self, channel: Channel, groups: Sequence[Peers]) -> None:
        super().__init__(channel, groups)
        mapped = {peer for peer, count in enumerate(self._outgoing.counts) if count > 1}
        self._fits = {
            group: _Fit(channel, group, self._sent_mass) for group in groups if group & mapped
        }

    def remember(self, boundary: Array, peers: Peers) -> None:
        super().remember(boundary, peers)
        for group, fit in self._fits.items():
            if group <= peers:
                fit.remember(boundary)

    def _summary_rows(self, segment_rows: int) -> int:
        mapped = segment_rows >= MAPPED_FROM_ROWS_PER_COLUMN * self.channel.width
        return 1 + self.channel.width if mapped else min(1, segment_rows)

    def _maps(self, boundary: Array, peers: Peers) -> dict[int, HostArray]:
        maps = {group: fit.map_to(boundary) for group, fit in self._fits.items() if group <= peers}
        return {peer: linear for group, linear in maps.items() for peer in group}

    def _aligned(self, forecast: Array, target: Array, mass: HostArray) -> Array:
        channel = self.channel
        if len(forecast) < MAPPED_FROM_ROWS_PER_COLUMN * channel.width:
            return forecast
        picks = spaced(np.arange(len(forecast)), channel.width)
        index = self.backend.upload(picks)
        start, goal = (_picked(channel, rows, index) for rows in (forecast, target))
        linear = np.eye(channel.width, dtype=np.float32) + solver(start, mass[picks]) @ (
            goal - start
        )
        rows = channel.empty(len(forecast))
        self.backend.matmul(forecast, self.backend.upload(linear), rows)
        return rows

    def export_state(self) -> State:
        fits = {f"fit{number}": fit.sent for number, fit in enumerate(self._fits.values())}
        return super().export_state() | fits

    def load_state(self, state: State) -> None:
        super().load_state(state)
        for number, fit in enumerate(self._fits.values()):
            fit.load(state[f"fit{number}"])


def _picked(channel: Channel, rows: Array, index: Array) -> HostArray:
    picked = channel.empty(len(index))
    channel.backend.gather(rows, index, picked)
    return channel.backend.download(picked)


DRIFTS: dict[str, type[NoDrift]] = {"none": NoDrift, "mean": MeanDrift, "linear": LinearDrift}
