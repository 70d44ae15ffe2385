"""Graph attention on a GPU."""

from snimpi.backends.attention import Attention, Sources
from snimpi.backends.base import Array, require_shapes
from snimpi.backends.cuda import products
from snimpi.backends.cuda.device import Device
from snimpi.backends.cuda.kernels import WARP, Kernels, quads

ATTEND, TARGETS_BACKWARD, SOURCES_BACKWARD = range(3)  # as in attention.cu
DOT_FIELDS = 3

kernels = Kernels(__file__)


class FusedAttention(Attention):
    def __init__(self, device: Device) -> None:
        self._device = device

    def attend(self, sources: Sources, softmax: Array, out: Array, *, add: bool = False) -> None:
        sources.require_fit(out, softmax)
        edges, heads = sources.edges, sources.heads
        kernels.normalise(
            len(out) * WARP,
            *(edges.starts, edges.columns, edges.values, sources.present, sources.scores),
            *(softmax, out, len(out), heads, out.shape[1] // heads, add),
        )
        self._sum(ATTEND, sources, softmax, out=out, add=add)

    def targets_backward(
        self,
        own: Sources,
        halo: Sources | None,
        gradient: Array,
        softmax: Array,
        score_gradient: Array,
    ) -> None:
        require_shapes((score_gradient.shape, own.scores.shape))
        dots = self._dots(own)
        for sources in filter(None, (own, halo)):
            sources.require_fit(gradient, softmax)
            self._sum(TARGETS_BACKWARD, sources, softmax, gradient, dots, add=sources is halo)
        count, heads = len(dots), own.heads
        kernels.score_gradients(count * heads, dots, softmax, score_gradient, count, heads)

    def sources_backward(
        self, sources: Sources, gradient: Array, softmax: Array, score_gradient: Array, out: Array
    ) -> None:
        sources.require_fit(gradient, softmax)
        require_shapes(
            (score_gradient.shape, sources.scores.shape), (out.shape, sources.rows.shape)
        )
        dots, count, heads = self._dots(sources), len(out), sources.heads
        self._sum(SOURCES_BACKWARD, sources, softmax, gradient, dots, out)
        kernels.score_gradients(count * heads, dots, None, score_gradient, count, heads)

    def _dots(self, sources: Sources) -> Array:
        return self._device.empty((len(sources.rows), DOT_FIELDS * sources.heads))

    def _sum(
        self,
        which: int,
        sources: Sources,
        softmax: Array,
        gradient: Array | None = None,
        dots: Array | None = None,
        out: Array | None = None,
        add: bool = False,
    ) -> None:
        edges, summed, own = sources.edges, sources.rows, gradient
        if which == SOURCES_BACKWARD:
            assert sources.transposed
            edges, summed, own = sources.transposed, gradient, sources.rows
        assert isinstance(edges, products.SplitSparse)
        heads, width, pieces = sources.heads, sources.rows.shape[1], len(edges.pieces)
        lanes = min(WARP, 1 << (quads(width // heads) - 1).bit_length())
        partial = self._device.empty((pieces, width))
        partial_dots = self._device.empty((pieces, DOT_FIELDS * heads))
        long_rows = edges.first_piece, edges.long_rows
        kernels.sum_edges(
            (pieces + edges.shape[0]) * heads * lanes,
            *(which, edges.starts, edges.columns, edges.values, edges.shape[0]),
            *(products.LONGEST_PIECE, edges.pieces, pieces, *long_rows, len(edges.long_rows)),
            *(sources.present, sources.scores, softmax, summed, own, heads, width // heads),
            *(lanes, add, out, partial, dots, partial_dots),
        )
        for parts, whole in [(partial, out), (partial_dots, dots)]:
            if whole is not None:
                shape = len(edges.long_rows), whole.shape[1]
                threads = shape[0] * quads(shape[1])
                products.kernels.join_pieces(threads, parts, *long_rows, whole, *shape, add)
