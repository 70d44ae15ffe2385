"""Scores, losses and ranks of pairs."""

import numpy as np

from snimpi._core import pairs as kernels
from snimpi.backends.base import PAIR_LOSSES, Array, Sparse, require_shapes
from snimpi.backends.cpu.device import CpuDevice


class CpuPairs(CpuDevice):
    def multiply(self, x: Array, y: Array, out: Array) -> None:
        with np.errstate(all="ignore"):  # a run that diverges is reported by its loss
            np.multiply(x, y, out)

    def score_pairs(self, pairs: Sparse, queries: Array, targets: Array) -> None:
        sizes = len(queries), len(targets)
        require_shapes((pairs.shape, sizes), (queries.shape[1], targets.shape[1]))
        kernels.scores(pairs.starts, pairs.columns, queries, targets, pairs.values, self.threads)

    def pair_loss(
        self, starts: Array, edges: Array, drawn: Array, kind: str, scale: float, out: Array
    ) -> None:
        require_shapes((len(starts) - 1, len(out)), (len(drawn), len(out)))
        kernels.loss(starts, edges, drawn, PAIR_LOSSES.index(kind), scale, out, self.threads)

    def count_above(self, scores: Array, rows: Array, bounds: Array, halves: Array) -> None:
        require_shapes((bounds.shape, (len(rows), 2)), (len(rows), len(halves)))
        kernels.count_above(scores, rows, bounds, halves, self.threads)
