"""Graph attention on a GPU."""

from typing import Any

from snimpi.backends.attention import Attention, Sources
from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.cuda.kernels import WARP, Kernels, power_of_two, quads
from snimpi.backends.cuda.products import CudaProducts
from snimpi.backends.cuda.tasks import SplitSparse

DOT_FIELDS, TALLY_FIELDS = 3, 2  # as in attention.cu


class CudaAttention(Attention):
    def __init__(self, device: CudaProducts) -> None:
        self._device = device

    @property
    def _kernels(self) -> Kernels:
        return self._device.tuning.kernels(__file__)

    def attend(self, sources: Sources, softmax: Array, out: Array, *, add: bool = False) -> None:
        sources.require_fit(out, softmax)
        edges = _split(sources.edges)
        self._normalise(edges, sources, softmax, out, add)
        partial = self._partial(edges, out)
        walk = self._walk(edges, sources, softmax, sources.rows, add)
        self._kernels.attend(*walk, add, out, partial)
        self._device.join_pieces(edges, partial, out, add)

    def targets_backward(
        self,
        own: Sources,
        halo: Sources | None,
        gradient: Array,
        softmax: Array,
        score_gradient: Array,
    ) -> None:
        require_shapes((score_gradient.shape, (len(gradient), own.scores.shape[1])))
        dots = self._dots(own)[: len(gradient)]
        for sources in filter(None, (own, halo)):
            sources.require_fit(gradient, softmax)
            edges, add = _split(sources.edges), sources is halo
            partial = self._partial(edges, dots)
            walk = self._walk(edges, sources, softmax, sources.rows, add)
            self._kernels.targets_backward(*walk, gradient, add, dots, partial)
            self._device.join_pieces(edges, partial, dots, add)
        count, heads = len(dots), own.heads
        self._kernels.score_gradients(count * heads, dots, softmax, score_gradient, count, heads)

    def sources_backward(
        self, sources: Sources, gradient: Array, softmax: Array, score_gradient: Array, out: Array
    ) -> None:
        sources.require_fit(gradient, softmax)
        require_shapes(
            (score_gradient.shape, sources.scores.shape), (out.shape, sources.rows.shape)
        )
        edges, dots = _split(sources.transposed), self._dots(sources)
        partial, partial_dots = self._partial(edges, out), self._partial(edges, dots)
        walk = self._walk(edges, sources, softmax, gradient, add=False)
        self._kernels.sources_backward(*walk, sources.rows, out, partial, dots, partial_dots)
        self._device.join_pieces(edges, partial, out, add=False)
        self._device.join_pieces(edges, partial_dots, dots, add=False)
        count, heads = len(out), sources.heads
        self._kernels.score_gradients(count * heads, dots, None, score_gradient, count, heads)

    def _normalise(
        self, edges: SplitSparse, sources: Sources, softmax: Array, out: Array, add: bool
    ) -> None:
        heads, count, long_count = sources.heads, edges.task_count(add), len(edges.long_rows)
        tallies = self._device.empty((edges.pieces, heads, TALLY_FIELDS))
        span = min(WARP, power_of_two(heads))
        shared = sources.scores, softmax, out, heads, out.shape[1] // heads, span, add, tallies
        entries = edges.columns, edges.values, sources.present
        self._kernels.normalise(count * WARP, edges.tasks, count, edges.pieces, *entries, *shared)
        if edges.pieces:
            long_rows = edges.long_rows, edges.first_piece, long_count
            self._kernels.join_tallies(long_count * WARP, *long_rows, *shared)

    def _walk(
        self, edges: SplitSparse, sources: Sources, softmax: Array, summed: Array, add: bool
    ) -> tuple[Any, ...]:
        """The threads for a pass over the edges, and the arguments that all three begin with."""
        heads, count = sources.heads, edges.task_count(add)
        head_width = summed.shape[1] // heads
        lanes = self._device.tuning.lanes(quads(head_width))
        return (
            *(count * heads * lanes, edges.tasks, count, edges.pieces, heads, lanes),
            *(edges.columns, edges.values, sources.present, sources.scores, softmax),
            *(self._device.on_device(summed), head_width),
        )

    def _dots(self, sources: Sources) -> Array:
        return self._device.empty((len(sources.rows), DOT_FIELDS * sources.heads))

    def _partial(self, edges: SplitSparse, whole: Array) -> Array:
        return self._device.empty((edges.pieces, whole.shape[1]))


def _split(matrix: Sparse | None) -> SplitSparse:
    assert isinstance(matrix, SplitSparse)
    return matrix
