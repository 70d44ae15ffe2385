"""`--ratio auto`: the largest share of the halo whose forecast is ready when it is needed."""

import math
import time
from collections.abc import Sequence

from snimpi.halo.policies.sni.sample import ForecastRows, most_important
from snimpi.halo.policy import Policy
from snimpi.transport.communicator import Communicator

PROBED_SHARE = 0.25
RING_DEPTH = 4
MARGIN = 0.5  # of an epoch, so that jitter and a slower peer's turn on the predictor stay hidden
STEP = 0.01


def largest_hidden_ratio(
    policies: Sequence[Policy], computing_seconds: float, comm: Communicator
) -> float:
    """A forecast is asked for one epoch ahead, so all streams' forecasts must fit in that time.

    Ranks probe at the same moment, and so load a shared predictor as they will in training.
    """
    latency = sum(map(_full_latency, policies))
    hidden = min(1.0, MARGIN * computing_seconds / latency)
    return round(max(STEP, math.floor(min(comm.allgather(hidden)) / STEP) * STEP), 2)


def _full_latency(policy: Policy) -> float:
    """Return the seconds that a forecast of the whole halo takes, by timing a share of it."""
    channel = policy.channel
    chosen = most_important(channel.halo_edges, PROBED_SHARE)
    sample = ForecastRows(channel, chosen, policy.settings["forecaster"])
    rows = channel.empty(sample.segments.rows)
    channel.backend.clear(rows)
    seconds = []
    for epoch in range(RING_DEPTH + 3):
        start = time.perf_counter()
        sample.history.push(rows, epoch)
        sample.history.request(epoch + 1)
        if (forecast := sample.history.collect()) is not None:
            channel.backend.download(forecast[:1])  # a device may still be working on it
        seconds.append(time.perf_counter() - start)
    sample.history.close()
    return min(seconds[RING_DEPTH:]) / PROBED_SHARE
