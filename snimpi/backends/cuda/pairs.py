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

    def pair_loss(self, pairs: Sparse, negatives: int, kind: str, scale: float) -> float:
        count, slopes = pairs.shape[0], self.empty(pairs.values.shape)
        settings, losses = (negatives, PAIR_LOSSES.index(kind), scale), self.empty(count)
        kernels.pair_loss(
            count * WARP, pairs.starts, pairs.values, count, *settings, slopes, losses
        )
        self.copy(slopes, pairs.values)
        return scale * float(self.download(losses).sum(dtype=float))

    def count_above(self, scores: Array, rows: Array, bounds: Array, halves: Array) -> None:
        require_shapes((bounds.shape, (len(rows), 2)), (len(rows), len(halves)))
        count, width = len(rows), scores.shape[1]
        kernels.count_above(count * WARP, scores, width, rows, count, bounds, halves)
