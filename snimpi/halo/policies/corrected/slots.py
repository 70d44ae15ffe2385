"""Where corrections lie in each peer's message."""

import numpy as np

from snimpi.backends.base import Backend, HostArray
from snimpi.backends.codec import LEAST_CHANCE, RANGE_BYTES, SHAPE_BITS, Code, Moves, Offsets
from snimpi.halo.segments import Segments


class Slots:
    """A slot holds one row's correction. Slots are fixed in number, so both ends know lengths.

    A peer's message is a bitmap of its rows and then the slots. A forward message begins with the
    common move: two shapes, and a byte for each row.
    """

    def __init__(
        self,
        backend: Backend,
        rows: Segments,
        share: float,
        code: Code,
        rank: int,
        *,
        sending: bool,
    ) -> None:
        slots, counts = rows.share(max(share, LEAST_CHANCE)), np.array(rows.counts)
        shape_bytes = RANGE_BYTES + code.width * SHAPE_BITS // 8
        moves = (2 * shape_bytes + counts) * (counts > 0) * code.tracking
        bitmaps = -(-counts // 8)
        self.count = slots.rows
        self.message = Segments.of(moves + bitmaps + np.multiply(slots.counts, code.record_bytes))
        places, ids = np.zeros((2, slots.rows), np.int64)
        for (peer, run), (_, place) in zip(slots, self.message, strict=True):
            numbers = np.arange(run.stop - run.start)
            owner, receiver = (rank, peer) if sending else (peer, rank)
            places[run] = place.start + moves[peer] + bitmaps[peer] + numbers * code.record_bytes
            ids[run] = ((owner * len(rows.counts) + receiver) << 31) + numbers
        starts, counts = _bounds(self.message)[:-1], counts[counts > 0]
        marks = starts + (2 * shape_bytes + counts) * code.tracking
        self.layout = Offsets(
            *map(backend.upload, (_bounds(rows), _bounds(slots), marks, places, ids))
        )
        self._backend, self._counts, self._starts, self._shape_bytes = (
            backend,
            counts,
            starts,
            shape_bytes,
        )

    def moves(self, masses: HostArray) -> Moves:
        peers = np.repeat(np.arange(len(self._counts), dtype=np.int32), self._counts)
        first_rows = self._counts.cumsum() - self._counts
        places = (self._starts + 2 * self._shape_bytes - first_rows)[peers] + np.arange(len(peers))
        shapes = np.add.outer(self._starts, [0, self._shape_bytes]).ravel()
        return Moves(*map(self._backend.upload, (places, peers, masses, shapes)))


def _bounds(segments: Segments) -> HostArray:
    return np.array([0, *(run.stop for _, run in segments)], np.int64)
