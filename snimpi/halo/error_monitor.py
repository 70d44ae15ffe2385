"""Measures the error that a stream's halo rows have in common, under any policy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel
from snimpi.halo.policy import Halo
from snimpi.halo.segments import messages

ROWS = 32  # of each rank and stream
EVERY = 5  # epochs on average, drawn at random so as not to fall in step with an interval


class ErrorMonitor:
    """Now and then, compares some of the delivered halo rows with their owners'."""

    def __init__(self, channel: Channel, tag: int) -> None:
        backend, route = channel.backend, channel.route
        used, chosen = np.flatnonzero(channel.halo_edges), np.zeros(channel.incoming.rows, bool)
        chosen[used[:: -(-max(1, len(used)) // ROWS)]] = True
        sent = route.tell_owners(chosen, channel.comm)
        self._channel, self._backend, self._tag = channel, backend, tag
        self._outgoing, self._incoming = route.outgoing.subset(sent), route.incoming.subset(chosen)
        self._rows = np.flatnonzero(chosen).astype(np.int32)
        self._index = backend.upload(self._rows)
        self._sent_index = backend.upload(np.flatnonzero(sent).astype(np.int32))
        self._ones = backend.upload(np.ones(len(self._sent_index), np.float32))
        self._cut_share = route.remote.nnz / max(1, route.remote.nnz + route.local.nnz)
        self._seen: Callable[[], list[HostArray | None]] | None = None

    def observe(self, rows: Array, halo: Halo, epoch: int) -> None:
        channel, used = self._channel, None
        if channel.random_key("gauge", epoch) % EVERY:
            return
        if halo.rows is not None:
            self._backend.gather(halo.rows, self._index, used := channel.empty(len(self._index)))
        sent = channel.some_boundary(rows, self._sent_index, self._ones)
        fetch = partial(self._beside_truth, sent, used, halo.present)
        if gpu := channel.transport.waits_on:  # queued now, they reach the host with the loss
            coming = [None if each is None else gpu.download_later(each) for each in fetch()]
            self._seen = lambda: [each() if each else None for each in coming]
        else:
            download = self._backend.download
            self._seen = lambda: [None if each is None else download(each) for each in fetch()]

    def read(self) -> HostArray | None:
        """Return two sums of squares: of the common error in an aggregate, and the rows' spread.

        All ranks call this at each epoch's end, and get None if that epoch was not observed.
        """
        if self._seen is None:
            return None
        (true, used, present), self._seen = self._seen(), None
        assert true is not None
        kept = slice(None) if present is None else present[self._rows] != 0
        if used is None or len(true := true[kept].astype(float)) < 2:
            return np.zeros(2)
        errors = self._cut_share * (used[kept] - true)
        # Products of different rows' errors, in which each row's own noise averages out.
        common = (np.square(errors.sum(0)).sum() - np.square(errors).sum()) / (len(errors) - 1)
        return np.array([common, np.square(true - true.mean(0)).sum()])

    def _beside_truth(self, sent: Array, *others: Array | None) -> list[Array | None]:
        true = self._channel.empty(len(self._index))
        runs = messages(sent, self._outgoing), messages(true, self._incoming)
        self._channel.transport.exchange(*runs, "control", self._tag).wait()
        return [true, *others]
