"""Drift summaries: on a skipped epoch, each owner tells each peer how its rows moved in common.

Stale rows all lag the weights in one direction, and that harms training more than their noise.
"""

from abc import abstractmethod

import numpy as np

from snimpi.backends.base import Array
from snimpi.halo.channel import Channel
from snimpi.halo.policy import State
from snimpi.halo.sample import Sample
from snimpi.halo.segments import Segments

RIDGE = 0.01  # of the rows' mean variance


class NoDrift:
    """The paper's method: nothing travels on a skipped epoch."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self.backend = channel, channel.backend

    def remember(self, boundary: Array) -> None:
        """The owner has just sent these rows."""

    def start(self, rows: Array) -> None:
        """The owner sends the summary of how `rows` have moved since."""

    def finish(self, held: Array, out: Array) -> None:
        """The receiver overwrites `out` with the held rows, moved as the owners say."""
        self.backend.copy(held, out)

    def refine(self, forecast: Array, held: Array, sample: Sample) -> Array:
        """The forecast, with the common part of its move replaced by the true one."""
        return forecast

    def export_state(self) -> State:
        return {}

    def load_state(self, state: State) -> None:
        """There is none."""


class _Summarised(NoDrift):
    """A summary is a few rows per peer, set against what the owner kept of the last exchange."""

    def __init__(self, channel: Channel, remembered_rows: int) -> None:
        super().__init__(channel)
        self._outgoing = Segments.of(map(self._summary_rows, channel.outgoing.counts))
        self._incoming = Segments.of(map(self._summary_rows, channel.incoming.counts))
        self._sent, self._received, self._then = (
            self.backend.zeros((rows, channel.width))
            for rows in (self._outgoing.rows, self._incoming.rows, remembered_rows)
        )
        self._from = dict(self._incoming.messages(self._received))

    @abstractmethod
    def _summary_rows(self, segment_rows: int) -> int: ...

    def _send(self) -> None:
        self._transfer = self.channel.exchange(
            self._sent, self._received, self._outgoing, self._incoming
        )

    def _mean(self, rows: Array, out: Array) -> None:
        self.backend.column_sums(rows, out[0])
        self.backend.combine(1 / len(rows), out, 0, out, out)

    def export_state(self) -> State:
        return {"then": self.backend.download(self._then)}

    def load_state(self, state: State) -> None:
        self.backend.copy(self.backend.upload(state["then"]), self._then)


class MeanDrift(_Summarised):
    """One row per peer: the mean change of the rows that it needs."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, len(channel.outgoing))

    def _summary_rows(self, segment_rows: int) -> int:
        return min(1, segment_rows)

    def _means(self, boundary: Array, out: Array) -> None:
        for place, (_, run) in enumerate(self.channel.outgoing):
            self._mean(boundary[run], out[place : place + 1])

    def remember(self, boundary: Array) -> None:
        self._means(boundary, self._then)

    def start(self, rows: Array) -> None:
        self._means(self.channel.boundary(rows), self._sent)
        self.backend.combine(1, self._sent, -1, self._then, self._sent)
        self._send()

    def finish(self, held: Array, out: Array) -> None:
        self.backend.copy(held, out)
        self._transfer.wait()
        for peer, run in self.channel.incoming:
            self.backend.add_row(self._from[peer][0], out[run])

    def refine(self, forecast: Array, held: Array, sample: Sample) -> Array:
        rows, shift = sample.of(held), self.channel.scratch("shift", 1)
        for peer, run in sample.segments:
            self.backend.combine(1, forecast[run], -1, rows[run], rows[run])
            self._mean(rows[run], shift)
            self.backend.combine(1, self._from[peer], -1, shift, shift)
            self.backend.copy(forecast[run], rows[run])
            self.backend.add_row(shift[0], rows[run])
        return rows


class LinearDrift(_Summarised):
    """A ridge-fitted map from the rows then to their change: an offset, then width × width."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, channel.outgoing.rows)

    def _summary_rows(self, segment_rows: int) -> int:
        # A map would cost a short segment about as much as its rows, so that gets the offset alone.
        fits = segment_rows > 2 * self.channel.width
        return 1 + self.channel.width if fits else min(1, segment_rows)

    def remember(self, boundary: Array) -> None:
        self.backend.copy(boundary, self._then)

    def start(self, rows: Array) -> None:
        change = self.channel.boundary(rows)
        self.backend.combine(1, change, -1, self._then, change)
        for (_, run), (_, place) in zip(self.channel.outgoing, self._outgoing, strict=True):
            self._fit(self._then[run], change[run], self._sent[place])
        self._send()

    def finish(self, held: Array, out: Array) -> None:
        self.backend.copy(held, out)
        self._transfer.wait()
        for peer, run in self.channel.incoming:
            self._add(held[run], self._from[peer], out[run])

    def refine(self, forecast: Array, held: Array, sample: Sample) -> Array:
        then, rows = sample.of(held), self.channel.scratch("refined", len(forecast))
        self.backend.combine(1, forecast, -1, then, rows)
        for peer, run in sample.segments:
            summary = self.channel.scratch("shift", len(self._from[peer]))
            self._fit(then[run], rows[run], summary)
            self.backend.combine(1, self._from[peer], -1, summary, summary)
            self.backend.copy(forecast[run], rows[run])
            self._add(then[run], summary, rows[run])
        return rows

    def _fit(self, then: Array, change: Array, summary: Array) -> None:
        self._mean(change, summary[:1])
        if len(summary) == 1:
            return
        width = self.channel.width
        moments = self.channel.scratch("moments", 2 * width + 2)
        self.backend.outer_sum(then, then, moments[:width])
        self.backend.outer_sum(then, change, moments[width:-2])
        self._mean(then, moments[-2:-1])
        self.backend.copy(summary[:1], moments[-1:])
        known = self.backend.download(moments).astype(np.float64)
        centre, move = known[-2:]
        spread = known[:width] / len(then) - np.outer(centre, centre)
        link = known[width:-2] / len(then) - np.outer(centre, move)
        # The second term covers float32's rounding of the moments, where the rows hardly differ.
        ridge = (RIDGE * abs(spread.trace()) + 1e-4 * centre @ centre) / width + 1e-30
        linear = np.linalg.solve(spread + ridge * np.eye(width), link)
        fitted = np.vstack([move - centre @ linear, linear]).astype(np.float32)
        self.backend.copy(self.backend.upload(fitted), summary)

    def _add(self, then: Array, summary: Array, out: Array) -> None:
        self.backend.add_row(summary[0], out)
        if len(summary) > 1:
            self.backend.matmul(then, summary[1:], out, add=True)


DRIFTS: dict[str, type[NoDrift]] = {"none": NoDrift, "mean": MeanDrift, "linear": LinearDrift}
