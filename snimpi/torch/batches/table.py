"""Reads the rows of a batch's nodes or edges: this rank's own, cached ones, and the others'."""

import numpy as np
import torch
from torch import Tensor

from snimpi.backends.base import HostArray
from snimpi.halo.directory import Request
from snimpi.torch.functions import swap
from snimpi.torch.shard import Shard


class NodeData:
    """Tensors whose rows `offsets` divides among the ranks. All ranks make every call."""

    def __init__(
        self, shard: Shard, offsets: HostArray, columns: dict[str, Tensor], cached: HostArray
    ) -> None:
        """`cached` are the positions, in rising order, of the remote rows to keep here."""
        self._shard, self._offsets, self.columns = shard, offsets, columns
        self._cached, self._cache = np.append(cached, offsets[-1]), self._fetch(cached, "setup")
        self.hits = self.misses = 0

    def read(self, positions: HostArray, kind: str) -> dict[str, Tensor]:
        rank, slots = self._shard.comm.rank, np.searchsorted(self._cached, positions)
        first, last = self._offsets[rank : rank + 2]
        own, hit = (first <= positions) & (positions < last), self._cached[slots] == positions
        missed = np.flatnonzero(~own & ~hit)
        missed = missed[np.argsort(positions[missed])]
        self.hits, self.misses = self.hits + int(hit.sum()), self.misses + len(missed)
        fetched, out = self._fetch(positions[missed], kind), {}
        own_places, own_rows, hit_places, hit_slots, missed_places = map(
            self._index,
            (np.flatnonzero(own), positions[own] - first, np.flatnonzero(hit), slots[hit], missed),
        )
        for name, column in self.columns.items():
            rows = out[name] = column.new_empty((len(positions), *column.shape[1:]))
            rows.index_copy_(0, own_places, column.index_select(0, own_rows))
            rows.index_copy_(0, hit_places, self._cache[name].index_select(0, hit_slots))
            rows.index_copy_(0, missed_places, fetched[name])
        return out

    def _fetch(self, positions: HostArray, kind: str) -> dict[str, Tensor]:
        """Return the rows at positions that are in rising order."""
        if not self.columns:
            return {}
        steps = self._shard.steps
        request = Request.for_rows(positions, self._offsets, steps.comm, kind)
        asked = self._index(request.asked)
        return {
            name: swap(column[asked], steps, request.outgoing, request.incoming, kind)
            for name, column in self.columns.items()
        }

    def _index(self, values: HostArray) -> Tensor:
        return torch.from_numpy(values).to(self._shard.device, torch.int64)
