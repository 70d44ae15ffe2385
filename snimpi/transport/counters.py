"""Counts the bytes that one rank hands to a transport."""

import numpy as np

KINDS = ("halo", "weights", "evaluation", "setup", "control", "trace")


class ByteCounter:
    def __init__(self, ranks: int) -> None:
        self.by_kind = dict.fromkeys(KINDS, 0)
        self.halo_by_peer = np.zeros(ranks, np.int64)

    def take_over(self, other: "ByteCounter") -> None:
        """Move the other counter's counts into this one."""
        for kind, size in other.by_kind.items():
            self.by_kind[kind] += size
        self.halo_by_peer += other.halo_by_peer
        other.by_kind = dict.fromkeys(KINDS, 0)
        other.halo_by_peer[:] = 0

    def count(self, kind: str, size: int, peer: int | None = None) -> None:
        """Count a message to `peer`, or this rank's contribution to a collective."""
        if len(self.halo_by_peer) == 1:
            return  # a lone rank's collectives go nowhere
        self.by_kind[kind] += size
        if kind == "halo" and peer is not None:
            self.halo_by_peer[peer] += size
