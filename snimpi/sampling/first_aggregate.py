"""A linear first layer's exact sums of the features, each computed when it is first needed."""

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.directory import swap_rows
from snimpi.halo.streams import Streams
from snimpi.sampling.sampler import Sampler, distinct, renumbered

ROWS_AT_ONCE = 2**15  # keeps the copy of their edges small


class _Kept:
    """Rows in the order of their first use, so that a few of them touch only a few pages."""

    def __init__(self, rows: Array) -> None:
        self.rows, self.count = rows, 0
        self.places = np.full(len(rows), -1, np.int32)

    def missing(self, numbers: HostArray) -> HostArray:
        return distinct(numbers[self.places[numbers] < 0])

    def room_for(self, numbers: HostArray) -> Array:
        first, self.count = self.count, self.count + len(numbers)
        self.places[numbers] = np.arange(first, self.count)
        return self.rows[first : self.count]


class FirstAggregate:
    """A sum has the same bits whenever it is computed, and a peer's features travel at most once.

    All ranks make every call.
    """

    def __init__(self, sampler: Sampler, features: Array, streams: Streams) -> None:
        self._sampler, self._features, self._streams = sampler, features, streams
        self._backend = backend = streams.backend
        self._sums = _Kept(backend.rows(*features.shape))
        self._halo = _Kept(backend.rows(sampler.whole.incoming.rows, features.shape[1]))
        self._whole: Array | None = None

    def of(self, rows: HostArray) -> Array:
        """Return the sums of these own rows."""
        backend, sums = self._backend, self._whole
        if sums is None:
            with backend.stopwatch("first_aggregate"):
                missing = self._sums.missing(rows)
                self._compute(missing, self._sums.room_for(missing), fetch=True)
            sums, rows = self._sums.rows, self._sums.places[rows]
        backend.gather(sums, backend.upload(rows), out := backend.rows(len(rows), sums.shape[1]))
        return out

    def whole(self) -> Array:
        """Return the sums of all own rows, in order, and let go of what they were made from."""
        if self._whole is not None:
            return self._whole
        backend, places, (count, width) = self._backend, self._sums.places, self._features.shape
        self._fetch(np.arange(len(self._halo.places), dtype=np.int32))
        self._whole, known = backend.rows(count, width), np.flatnonzero(places >= 0)
        rows = known[np.argsort(places[known])].astype(np.int32)
        backend.scatter(self._sums.rows[: len(rows)], backend.upload(rows), self._whole)
        del self._sums
        missing = np.flatnonzero(places < 0).astype(np.int32)
        for rows in np.split(missing, range(ROWS_AT_ONCE, len(missing), ROWS_AT_ONCE)):
            self._compute(rows, out := backend.rows(len(rows), width), fetch=False)
            backend.scatter(out, backend.upload(rows), self._whole)
        del self._halo, self._features
        backend.trim()
        return self._whole

    def _compute(self, rows: HostArray, out: Array, *, fetch: bool) -> None:
        backend, halo = self._backend, self._halo
        local, remote = self._sampler.edges(rows, self._streams.comm.threads)
        if fetch:
            self._fetch(remote.indices)
        backend.spmm(backend.sparse(local), self._features, out)
        if remote.nnz:
            remote = renumbered(remote, halo.places[remote.indices], len(halo.places))
            backend.spmm(backend.sparse(remote), halo.rows, out, add=True)

    def _fetch(self, halo_rows: HostArray) -> None:
        backend, missing = self._backend, self._halo.missing(halo_rows)
        asked, *segments = self._sampler.request(missing, self._streams.comm, "setup")
        sent = backend.rows(len(asked), self._features.shape[1])
        backend.gather(self._features, backend.upload(asked.astype(np.int32)), sent)
        received = swap_rows(self._streams, segments[0], segments[1], "setup", sent)
        backend.copy(received, self._halo.room_for(missing))
