"""Counts the bytes that one rank hands to a transport."""

from collections.abc import Mapping

import numpy as np

KINDS = ("halo", "weights", "evaluation", "setup", "control", "trace")


def halo_under_exact(counts: Mapping[str, int]) -> int:
    """What savings are quoted against. Release 0.1 sent every halo row, and has no such count."""
    return counts.get("halo_under_exact", counts["halo_if_exact"])


class ByteCounter:
    def __init__(self, ranks: int) -> None:
        self.by_kind = dict.fromkeys(KINDS, 0)
        self.halo_by_peer = np.zeros(ranks, np.int64)

    def count(self, kind: str, size: int, peer: int | None = None) -> None:
        """Count a message to `peer`, or this rank's contribution to a collective."""
        if len(self.halo_by_peer) == 1:
            return  # a lone rank's collectives go nowhere
        self.by_kind[kind] += size
        if kind == "halo" and peer is not None:
            self.halo_by_peer[peer] += size
