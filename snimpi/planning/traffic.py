"""What each policy, at its defaults, costs one stream in a mean epoch."""

from dataclasses import dataclass

from snimpi.halo.policies import POLICIES
from snimpi.planning.workload import FLOAT, Exchange

ROW_NOTES = 8  # bytes of id, scale and the like beside a coded row


@dataclass(frozen=True)
class Traffic:
    sends: float = 1.0  # share of the epochs that send
    size: float = 1.0  # of a message then, against plain float32
    edges: float = 1.0  # share of the cut edges that are aggregated
    passes: float = 1.0  # over the boundary rows
    kept: float = 0.0  # lasting copies of the halo
    forecast: float = 0.0  # share of the halo that the predictor delivers
    late: bool = False  # whether the message has a whole epoch to arrive


def traffic(policy: str, exchange: Exchange) -> Traffic:
    kind = POLICIES[policy]
    if exchange.backward and kind.exact_backward:
        return Traffic()
    defaults, row = kind.defaults, FLOAT * exchange.width
    coded = (exchange.width * defaults.get("bits", 32) / 8 + ROW_NOTES) / row
    ratio, sends = defaults.get("ratio", 1), 1 / defaults.get("interval", 1)
    return {
        "exact": Traffic(),
        "local": Traffic() if exchange.first else Traffic(sends=0, edges=0, passes=0),
        "stale": Traffic(sends=sends, edges=2 * sends, passes=sends, kept=2),
        "sni": Traffic(sends=sends, passes=4, kept=1 + 8 * ratio, forecast=ratio),
        "sampled": Traffic(size=ratio, edges=0.5, passes=3 * ratio),
        "pipelined": Traffic(kept=3, late=True),
        "quantized": Traffic(size=coded, passes=4),
        "corrected": Traffic(size=ratio * coded, passes=2, kept=4, forecast=ratio),
    }[policy]
