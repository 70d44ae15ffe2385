"""Watches one stream. During the epoch it only copies rows aside, on the device."""

from collections.abc import Sequence

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.halo.policy import Halo
from snimpi.halo.segments import messages
from snimpi.halo.stream import Stream
from snimpi.runs.trace.options import Selection
from snimpi.runs.trace.rows import TracedRows
from snimpi.transport.base import Transfer


class Tap:
    """A stream's observer. On a `lone` rank the own rows stand in for the halo."""

    def __init__(
        self, stream: Stream, traced: TracedRows, epochs: Selection, *, lone: bool
    ) -> None:
        channel, width = stream.policy.channel, stream.width
        self.traced, self.width, self._tag = traced, width, stream.observer_tag
        self.exact = False  # whether the rows last seen were the true ones
        self._transport, self._backend = channel.transport, channel.backend
        self._epochs, self._lone = epochs, lone
        self._index = self._backend.upload(traced.index)
        self._pack = self._backend.sparse(traced.pack)
        self._sent, self._true, self._used = (
            self._backend.zeros((segments.rows, width))
            for segments in (traced.outgoing, traced.incoming, traced.incoming)
        )
        self._present: Array | None = None
        self._absence = "none"  # or "some", or "all"

    def __call__(self, rows: Array, halo: Halo, epoch: int) -> None:
        if epoch not in self._epochs:
            return
        halo = Halo(rows, exact=True) if self._lone else halo
        self._backend.spmm(self._pack, rows, self._sent)
        self._absence = "all" if halo.rows is None else "none" if halo.present is None else "some"
        self.exact = halo.exact and self._absence == "none"
        if halo.rows is not None:
            self._backend.gather(halo.rows, self._index, self._used)
        if halo.present is not None:
            if self._present is None:
                self._present = self._backend.zeros(len(halo.present), np.uint8)
            self._backend.copy(halo.present, self._present)

    def fetch_truth(self, exact: Sequence[bool]) -> Transfer:
        """Send the true rows to the ranks whose halo was not `exact`."""
        sends = [each for each in messages(self._sent, self.traced.outgoing) if not exact[each[0]]]
        receives = [] if self.exact else messages(self._true, self.traced.incoming)
        return self._transport.exchange(sends, receives, "trace", self._tag)

    def download(self) -> dict[str, HostArray]:
        """Return the true and the used rows, once the truth has arrived. Absent rows are NaN."""
        used = self._backend.download(self._used)
        if self._absence == "all":
            used[:] = np.nan
        elif self._absence == "some":
            used[self._backend.download(self._present)[self.traced.index] == 0] = np.nan
        return {"true": used if self.exact else self._backend.download(self._true), "used": used}
