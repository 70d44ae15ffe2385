"""Rows into short messages and back."""

import numpy as np

from snimpi._core import codec_corrections, codec_rows
from snimpi.backends.base import Array, Sparse, require_shapes
from snimpi.backends.codec import (
    ITERATIONS,
    SHAPE_BITS,
    Code,
    Codec,
    Corrections,
    Moves,
    Offsets,
    Sample,
)
from snimpi.backends.cpu.device import CpuDevice


class CpuCodec(Codec):
    def __init__(self, backend: CpuDevice) -> None:
        self._backend, self._threads = backend, backend.threads

    def score(self, rows: Array, index: Array, forecast: Array, weights: Array, out: Array) -> None:
        require_shapes((forecast.shape, (len(index), rows.shape[1])), (weights.shape, out.shape))
        codec_corrections.score(rows, index, forecast, weights, out, self._threads)

    def fit_shapes(
        self, rows: Array, forecast: Array, sample: Sample, moves: Moves, key: int, message: Array
    ) -> None:
        backend, count = self._backend, len(moves.shapes)
        then, along = backend.empty(rows.shape), backend.empty((len(rows), 1))
        shapes = backend.empty((2, rows.shape[1]))
        mean, direction = shapes[:1], shapes[1:]
        backend.gather(forecast, sample.index, then)
        backend.combine(1, rows, -1, then, rows)
        backend.transposed_matmul(sample.fit, rows, mean)
        backend.matmul(sample.less_mass, mean, rows, add=True)
        for iteration in range(ITERATIONS):
            backend.matmul(rows, direction if iteration else sample.start, along, transpose=True)
            backend.transposed_matmul(along, rows, direction)
            backend.orthonormalise(direction)
        for_each_peer = np.arange(count, dtype=np.int32) % 2
        self.quantize(shapes, for_each_peer, _shape_bits(moves), moves.shapes, key, message)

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
        shapes = self._backend.empty((len(moves.shapes), forecast.shape[1]))
        self.dequantize(message, _shape_bits(moves), moves.shapes, shapes)
        codec_corrections.move(
            rows, index, forecast, moves, key, shapes, weights, message, scores, self._threads
        )

    def choose(
        self, scores: Array, layout: Offsets, code: Code, key: int, message: Array, out: Array
    ) -> None:
        require_shapes((out.shape, layout.places.shape))
        codec_corrections.choose(scores, layout, key, code.tracking, message, out, self._threads)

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
        codec_corrections.encode(
            rows, index, forecast, chosen, layout, code, key, message, self._threads
        )

    def decode(
        self, message: Array, layout: Offsets, code: Code, key: int, rows: Array, out: Corrections
    ) -> None:
        require_shapes((out.chosen.shape, layout.places.shape), (rows.shape[1], code.width))
        codec_corrections.decode(
            message, layout, code, key, rows, out.chosen, out.renewed, self._threads
        )

    def quantize(
        self, rows: Array, index: Array, bits: Array, places: Array, key: int, message: Array
    ) -> None:
        require_shapes((index.shape, bits.shape), (index.shape, places.shape))
        codec_rows.quantize(rows, index, bits, places, key, message, self._threads)

    def dequantize(self, message: Array, bits: Array, places: Array, out: Array) -> None:
        require_shapes((len(out), len(bits)), (len(out), len(places)))
        codec_rows.dequantize(message, bits, places, out, self._threads)

    def pick(self, matrix: Sparse, index: Array, scales: Array, rows: Array, out: Array) -> None:
        require_shapes((out.shape, (len(index), rows.shape[1])), (matrix.shape[1], len(rows)))
        codec_rows.pick(
            matrix.starts, matrix.columns, matrix.values, index, scales, rows, out, self._threads
        )

    def add_along(self, rows: Array, left: Array, right: Array, out: Array) -> None:
        if square := np.vdot(rows, rows):
            self._backend.combine(1, out, np.vdot(left, right) / square, rows, out)


def _shape_bits(moves: Moves) -> Array:
    return np.full(len(moves.shapes), SHAPE_BITS, np.uint8)
