"""A run's bytes and seconds, gathered over its ranks and carried across resumptions."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from snimpi.halo.streams import Streams

MOST_RANK_PAIRS = 256**2  # beyond this the table of bytes by pair is left out


class RunCounters:
    """All ranks make each call, and only rank 0 gets the gathered figures."""

    def __init__(self, streams: Streams, began: float) -> None:
        self._streams, self._comm, self._began = streams, streams.comm, began
        self._reported = self._counts()
        self._earlier: dict[str, Any] = {}  # totals of the jobs that this one resumes
        self._recording = 0.0  # seconds, since the last epoch's were gathered

    def carry_over(self, totals: dict[str, Any]) -> None:
        self._earlier = totals

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Time the work on an epoch's record, and count it in the next epoch's."""
        began = time.perf_counter()
        yield
        self._recording += time.perf_counter() - began

    def of_epoch(self, seconds: dict[str, float], evaluation_seconds: float) -> dict[str, Any]:
        """Return an epoch's figures: the ranks' mean times, and their bytes since the last call."""
        counts = self._counts()
        spent = [count - self._reported[name] for name, count in counts.items()]
        self._reported = counts
        seconds, self._recording = seconds | {"records": self._recording}, 0.0
        own = np.array([*seconds.values(), *spent], np.float64)
        with self.recording():
            times, sizes = np.split(self._comm.gather_record(own), [len(seconds)], axis=1)
        return {
            "seconds": float(times.sum(1).mean()),
            "time": dict(zip(seconds, times.mean(0).tolist(), strict=True)),
            "evaluation_seconds": evaluation_seconds,
            "bytes": dict(zip(counts, map(int, sizes.sum(0)), strict=True)),
        }

    def totals(self) -> dict[str, Any]:
        comm, predictor, earlier = self._comm, self._streams.predictor, self._earlier
        counts = self._counts()
        own = np.array([*counts.values(), predictor.fallbacks if predictor else 0], np.int64)
        *sizes, fallbacks = comm.gather_record(own).sum(0).tolist()
        totals = {
            "seconds": time.perf_counter() - self._began + earlier.get("seconds", 0),
            "fallbacks": fallbacks + earlier.get("fallbacks", 0),
            "bytes": {
                name: size + earlier.get("bytes", {}).get(name, 0)
                for name, size in zip(counts, sizes, strict=True)
            },
            "halo_bytes_by_pair": None,
        }
        if comm.size**2 <= MOST_RANK_PAIRS:
            pairs, before = (
                comm.gather_record(comm.counter.halo_by_peer),
                earlier.get("halo_bytes_by_pair"),
            )
            if comm.rank == 0 and before and len(before) == comm.size:
                pairs += before
            totals["halo_bytes_by_pair"] = pairs.tolist()
        return totals

    def _counts(self) -> dict[str, int]:
        comm, predictor = self._comm, self._streams.predictor
        near = np.equal(comm.node_of, comm.node_of[comm.rank])
        return comm.counter.by_kind | {
            "halo_within_nodes": int(comm.counter.halo_by_peer[near].sum()),
            "halo_between_nodes": int(comm.counter.halo_by_peer[~near].sum()),
            **self._streams.plain_bytes(),
            "predictor_link": predictor.link_bytes if predictor else 0,
        }
