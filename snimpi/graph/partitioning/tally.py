"""Counts what each part holds and exchanges."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_array


class Tally:
    """Each part's figures, gathered as its edges are written."""

    def __init__(self, offsets: list[int]) -> None:
        self.offsets = offsets
        counts = np.zeros((5, len(self.offsets) - 1), np.int64)
        self.edges, self.cut_edges, self.halo_rows, self.sent_rows, self.feature_entries = counts
        self.typed_edges = np.zeros_like(self.edges)

    def counted(self, blocks: Iterable[csr_array], part: int) -> Iterator[csr_array]:
        first, last = self.offsets[part : part + 2]
        needed = np.zeros(self.offsets[-1], bool)
        for block in blocks:
            remote = block.indices[(block.indices < first) | (block.indices >= last)]
            needed[remote] = True
            self.edges[part] += block.nnz
            self.cut_edges[part] += len(remote)
            yield block
        halo = np.flatnonzero(needed)
        self.halo_rows[part] = len(halo)
        self.sent_rows += np.diff(np.searchsorted(halo, self.offsets))
