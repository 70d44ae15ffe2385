"""Splits the device's time by activity."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

ACTIVITIES = (
    "dense",  # and all else that no other activity claims
    "local_spmm",
    "halo_spmm",
    "policy",  # packing, coding, applying forecasts
    "halo_wait",
    "predictor_wait",
    "allreduce",
    "trace",
    "sampling",  # waiting for the sampler, and gathering a batch's features
    "first_aggregate",
)


class Stopwatch:
    """Time belongs to the innermost activity. Nothing is recorded outside `measuring`."""

    def __init__(self, stamp: Callable[[], Any], between: Callable[[Any, Any], float]) -> None:
        self._stamp, self._seconds_between = stamp, between
        self._marks: list[tuple[str, Any]] = []

    @contextmanager
    def measuring(self) -> Iterator[dict[str, float]]:
        """Yield the seconds by activity, which are filled in when the block ends."""
        seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self._mark("dense")
        try:
            yield seconds
            self._mark("dense")
            # The last first, so that a GPU is waited for only once.
            for (_, end), (activity, start) in pairwise(reversed(self._marks)):
                seconds[activity] += self._seconds_between(start, end)
        finally:
            self._marks.clear()

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        if not self._marks or self._marks[-1][0] == activity:
            yield
            return
        outer = self._marks[-1][0]
        self._mark(activity)
        yield
        self._mark(outer)

    def _mark(self, activity: str) -> None:
        self._marks.append((activity, self._stamp()))
