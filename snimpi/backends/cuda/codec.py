"""Rows into short messages and back."""

from typing import Any

import numpy as np

from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.codec import Code, Codec, Corrections, Layout, Moves
from snimpi.backends.cuda.device import Device
from snimpi.backends.cuda.kernels import WARP, Kernels

CHUNK = 512  # rows, as in codec_choice.cuh
MOST_WARPS = 8192  # about as many as a large GPU holds at once

kernels = Kernels(__file__)


class DeviceCodec(Codec):
    def __init__(self, backend: Device) -> None:
        self._backend = backend

    def score(self, rows: Array, index: Array, forecast: Array, weights: Array, out: Array) -> None:
        require_shapes((forecast.shape, (len(index), rows.shape[1])), (weights.shape, out.shape))
        kernels.score(len(out) * WARP, rows, index, forecast, weights, *forecast.shape, out)

    def move(
        self,
        forecast: Array,
        moves: Moves,
        shapes: Array,
        message: Array,
        owner: tuple[Array, Array, Array, Array] | None = None,
    ) -> None:
        rows, index, weights, scores = owner or (None,) * 4
        require_shapes((len(forecast), len(moves.places)), (forecast.shape[1], shapes.shape[1]))
        arrays = moves.places, moves.peers, moves.masses, shapes, weights
        kernels.move(
            len(forecast) * WARP, rows, index, forecast, *arrays, *forecast.shape, message, scores
        )

    def choose(
        self, scores: Array, layout: Layout, code: Code, key: int, message: Array, out: Array
    ) -> None:
        require_shapes((out.shape, layout.places.shape))
        peers, threads = len(layout.marks), _chunk_threads(len(scores), layout)
        falls = self._backend.empty((peers,), np.int32)
        totals = self._backend.empty((threads,), np.int64)
        self._backend.clear(falls)
        for step in (WARP**2, WARP, 1):
            kernels.try_bars(
                threads, scores, layout.rows, peers, falls, step, code.tracking, totals
            )
            kernels.lower_bars(peers * WARP, totals, layout.rows, layout.slots, peers, step, falls)
        arrays = layout.rows, layout.slots, layout.marks, layout.places, layout.ids
        kernels.draw(
            threads, scores, *arrays, peers, falls, totals, key, code.tracking, message, out
        )

    def encode(
        self,
        rows: Array,
        index: Array,
        forecast: Array,
        chosen: Array,
        layout: Layout,
        code: Code,
        key: int,
        message: Array,
    ) -> None:
        require_shapes((forecast.shape, (len(index), code.width)), (rows.shape[1], code.width))
        threads, coding = self._coding(layout, code, key)
        kernels.encode(threads, rows, index, forecast, chosen, *coding, code.step, message)

    def decode(
        self, message: Array, layout: Layout, code: Code, key: int, rows: Array, out: Corrections
    ) -> None:
        require_shapes((out.chosen.shape, layout.places.shape), (rows.shape[1], code.width))
        peers = layout.rows, layout.slots, layout.marks, len(layout.marks)
        kernels.read_marks(_chunk_threads(len(rows), layout), message, *peers, out.chosen)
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

    def _coding(self, layout: Layout, code: Code, key: int) -> tuple[int, tuple[Any, ...]]:
        """The threads for `encode` or `decode`, and the arguments that the two share."""
        slots = len(layout.places)
        warps = min(slots, MOST_WARPS)
        work = self._backend.empty((warps, 2, code.padded))
        form = code.width, code.padded, code.bits, code.rounds, code.stages, code.gain
        return warps * WARP, (layout.places, layout.ids, slots, *form, key, work, warps)


def _chunk_threads(rows: int, layout: Layout) -> int:
    return (rows // CHUNK + len(layout.marks)) * WARP
