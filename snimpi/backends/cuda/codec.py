"""Rows into short messages and back."""

from pathlib import Path
from typing import Any

from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.codec import ITERATIONS, Code, Codec, Corrections, Moves, Offsets, Sample
from snimpi.backends.cuda.device import CudaDevice
from snimpi.backends.cuda.kernels import MOST_THREADS, WARP, Kernels, power_of_two

WIDEST_SHARED = 512  # columns, as in codec_rotation.cuh
MOST_WARPS = 8192  # about as many as a large GPU holds at once

kernels = Kernels(__file__)
choice = Kernels(Path(__file__).with_name("codec_choice"))
shapes = Kernels(Path(__file__).with_name("codec_shapes"))


class CudaCodec(Codec):
    def __init__(self, backend: CudaDevice) -> None:
        self._backend = backend

    def score(self, rows: Array, index: Array, forecast: Array, weights: Array, out: Array) -> None:
        require_shapes((forecast.shape, (len(index), rows.shape[1])), (weights.shape, out.shape))
        kernels.score(len(out) * WARP, rows, index, forecast, weights, *forecast.shape, out)

    def fit_shapes(
        self, rows: Array, forecast: Array, sample: Sample, moves: Moves, key: int, message: Array
    ) -> None:
        require_shapes((rows.shape, (len(sample.index), forecast.shape[1])))
        count, width = rows.shape
        work = self._backend.empty(2 * width + count)
        shapes.fit_shapes.in_blocks(
            *(min(1, count), _block_for(count)),
            *(rows, forecast, sample.index, sample.fit, sample.less_mass, sample.start),
            *(count, width, ITERATIONS, work, moves.shapes, len(moves.shapes), key, message),
        )

    def move(
        self,
        forecast: Array,
        moves: Moves,
        key: int,
        message: Array,
        owner: tuple[Array, Array, Array, Array] | None = None,
    ) -> None:
        rows, index, weights, scores = owner or (None,) * 4
        require_shapes((len(forecast), len(moves.places)))
        arrays = moves.places, moves.peers, moves.masses, moves.shapes, weights
        given = rows, index, forecast, *arrays, *forecast.shape, key
        kernels.move(len(forecast) * WARP, *given, message, scores)

    def choose(
        self, scores: Array, layout: Offsets, code: Code, key: int, message: Array, out: Array
    ) -> None:
        require_shapes((out.shape, layout.places.shape))
        choice.choose.in_blocks(
            *(len(layout.marks), _block_for(len(scores))),
            *(scores, layout.rows, layout.slots, layout.marks, layout.places, layout.ids),
            *(code.record_bytes, key, code.tracking, message, out),
        )

    def encode(
        self,
        rows: Array,
        index: Array,
        forecast: Array,
        chosen: Array,
        layout: Offsets,
        code: Code,
        key: int,
        message: Array,
    ) -> None:
        require_shapes((forecast.shape, (len(index), code.width)), (rows.shape[1], code.width))
        threads, coding = self._coding(layout, code, key)
        kernels.encode(threads, rows, index, forecast, chosen, *coding, code.step, message)

    def decode(
        self, message: Array, layout: Offsets, code: Code, key: int, rows: Array, out: Corrections
    ) -> None:
        require_shapes((out.chosen.shape, layout.places.shape), (rows.shape[1], code.width))
        choice.read_marks.in_blocks(
            *(len(layout.marks), _block_for(len(rows))),
            *(message, layout.rows, layout.slots, layout.marks, out.chosen),
        )
        threads, coding = self._coding(layout, code, key)
        kernels.decode(
            threads, message, out.chosen, *coding, code.use, code.tracking, rows, out.renewed
        )

    def quantize(
        self, rows: Array, index: Array, bits: Array, places: Array, key: int, message: Array
    ) -> None:
        require_shapes((index.shape, bits.shape), (index.shape, places.shape))
        shape = len(index), rows.shape[1]
        kernels.quantize(len(index) * WARP, rows, index, bits, places, *shape, key, message)

    def dequantize(self, message: Array, bits: Array, places: Array, out: Array) -> None:
        require_shapes((len(out), len(bits)), (len(out), len(places)))
        kernels.dequantize(len(out) * WARP, message, bits, places, *out.shape, out)

    def pick(self, matrix: Sparse, index: Array, scales: Array, rows: Array, out: Array) -> None:
        require_shapes((out.shape, (len(index), rows.shape[1])), (matrix.shape[1], len(rows)))
        entries = matrix.starts, matrix.columns, matrix.values
        kernels.pick(out.size, *entries, index, scales, rows, *out.shape, out)

    def add_along(self, rows: Array, left: Array, right: Array, out: Array) -> None:
        require_shapes((rows.shape, out.shape))
        dots = self._backend.empty((2, 1))
        for dot, a, b in [(dots[:1], left, right), (dots[1:], rows, rows)]:
            self._backend.transposed_matmul(a.reshape(a.size, 1), b.reshape(b.size, 1), dot)
        kernels.add_along(out.size, rows, dots, out.size, out)

    def _coding(self, layout: Offsets, code: Code, key: int) -> tuple[int, tuple[Any, ...]]:
        """The threads for `encode` or `decode`, and the arguments that the two share."""
        slots, wide = len(layout.places), code.padded > WIDEST_SHARED
        warps = min(slots, MOST_WARPS) if wide else slots
        work = self._backend.empty((warps, 2, code.padded)) if wide else None
        form = code.width, code.padded, code.bits, code.rounds, code.stages, code.gain
        return warps * WARP, (layout.places, layout.ids, slots, *form, key, work, warps)


def _block_for(rows: int) -> int:
    return min(MOST_THREADS, max(WARP, power_of_two(rows // 4)))
