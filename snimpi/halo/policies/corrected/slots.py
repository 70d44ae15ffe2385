"""Where corrections lie in each peer's message."""

from dataclasses import dataclass

import numpy as np

from snimpi.backends.base import Backend
from snimpi.backends.codec import LEAST_CHANCE, Code, Layout
from snimpi.halo.segments import Segments


@dataclass(frozen=True)
class Slots:
    """A slot holds one row's correction. Their number is fixed, so both ends know every length."""

    count: int
    layout: Layout
    message: Segments  # in bytes

    @classmethod
    def of(
        cls, backend: Backend, rows: Segments, ratio: float, code: Code, rank: int, *, sending: bool
    ) -> "Slots":
        slots = rows.share(max(ratio, LEAST_CHANCE))
        bitmaps = [-(-count // 8) for count in rows.counts]
        message = Segments.of(np.add(bitmaps, np.multiply(slots.counts, code.record_bytes)))
        places, ids = np.zeros((2, slots.rows), np.int64)
        for (peer, run), (_, place) in zip(slots, message, strict=True):
            numbers = np.arange(run.stop - run.start)
            owner, receiver = (rank, peer) if sending else (peer, rank)
            places[run] = place.start + bitmaps[peer] + numbers * code.record_bytes
            ids[run] = ((owner * len(rows.counts) + receiver) << 31) + numbers
        arrays = _bounds(rows), _bounds(slots), _bounds(message)[:-1], places, ids
        layout = Layout(*(backend.upload(np.asarray(each, np.int64)) for each in arrays))
        return cls(slots.rows, layout, message)


def _bounds(segments: Segments) -> list[int]:
    return [0, *(run.stop for _, run in segments)]
