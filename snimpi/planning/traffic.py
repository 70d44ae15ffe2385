"""What each policy, at its defaults, costs one stream in a mean epoch."""

from dataclasses import dataclass

from snimpi.backends.codec import RANGE_BYTES, Code
from snimpi.halo.policies import POLICIES
from snimpi.planning.workload import FLOAT, Exchange


@dataclass(frozen=True)
class Traffic:
    sends: float = 1.0  # share of the epochs that send
    size: float = 1.0  # of a message then, against plain float32
    edges: float = 1.0  # share of the cut edges that are aggregated
    passes: float = 1.0  # over the boundary rows
    flops: float = 0.0  # per halo row
    kept: float = 0.0  # lasting copies of the halo
    forecast: float = 0.0  # share of the halo that the predictor delivers
    late: bool = False  # whether the message has a whole epoch to arrive


def traffic(policy: str, exchange: Exchange) -> Traffic:
    kind = POLICIES[policy]
    if exchange.backward and kind.exact_backward:
        return Traffic()
    defaults, row = kind.defaults, FLOAT * exchange.width
    bits = defaults.get("bits", 32)
    quantized = (exchange.width * bits / 8 + RANGE_BYTES) / row
    correction = Code(exchange.width, bits, gain=0).record_bytes / row
    ratio, sends = defaults.get("ratio", 1), 1 / defaults.get("interval", 1)
    mapping = (1 - sends) * (1 + ratio) * 2 * exchange.width**2  # by the drift summary
    return {
        "exact": Traffic(),
        "local": Traffic() if exchange.first else Traffic(sends=0, edges=0, passes=0),
        "stale": Traffic(sends=sends, edges=2 * sends, passes=sends, kept=2),
        "sni": Traffic(sends=sends, passes=5, flops=mapping, kept=3 + 8 * ratio, forecast=ratio),
        "sampled": Traffic(size=ratio, edges=0.3),
        "pipelined": Traffic(kept=3, late=True),
        "quantized": Traffic(size=quantized, passes=3),
        "corrected": Traffic(size=ratio * correction + 1 / 8 / row, passes=4, kept=4, forecast=1),
    }[policy]
