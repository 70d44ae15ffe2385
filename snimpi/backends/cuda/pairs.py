"""Scores, losses and ranks of pairs."""

from snimpi.backends.base import PAIR_LOSSES, Array, Sparse, require_shapes
from snimpi.backends.cuda.device import CudaDevice
from snimpi.backends.cuda.kernels import WARP, Kernels

kernels = Kernels(__file__)


class CudaPairs(CudaDevice):
    def multiply(self, x: Array, y: Array, out: Array) -> None:
        require_shapes((x.shape, out.shape), (y.shape, out.shape))
        kernels.multiply(out.size, x, y, out, out.size)

    def score_pairs(self, pairs: Sparse, queries: Array, targets: Array) -> None:
        sizes = len(queries), len(targets)
        require_shapes((pairs.shape, sizes), (queries.shape[1], targets.shape[1]))
        entries = pairs.starts, pairs.columns, pairs.values
        kernels.score_pairs(len(queries) * WARP, *entries, queries, *queries.shape, targets)

    def pair_loss(
        self, starts: Array, edges: Array, drawn: Array, kind: str, scale: float, out: Array
    ) -> None:
        require_shapes((len(starts) - 1, len(out)), (len(drawn), len(out)))
        settings, pulls = (PAIR_LOSSES.index(kind), scale), self.empty(drawn.shape)
        kernels.pair_loss(
            len(out) * WARP, starts, edges, drawn, *drawn.shape, *settings, pulls, out
        )

    def count_above(self, scores: Array, rows: Array, bounds: Array, halves: Array) -> None:
        require_shapes((bounds.shape, (len(rows), 2)), (len(rows), len(halves)))
        count, width = len(rows), scores.shape[1]
        kernels.count_above(count * WARP, scores, width, rows, count, bounds, halves)
