"""The operations that turn rows into short messages and back, on whichever device."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass

from snimpi.backends.base import Array, Backend, Sparse

# The uniform step that rounds a standard normal value with the least error (Max 1960).
STEPS = {1: 1.596, 2: 0.9957, 4: 0.3352, 8: 0.0308}
NOISE = {1: 0.571, 2: 0.133, 4: 0.0116, 8: 0.0001}  # an unbiased correction's, against its square
LEAST_CHANCE = 2.0**-15  # of a row with any error at all; a layout must have that share of slots
RANGE_BYTES = 4  # before a quantized row's values
SHAPE_BITS = 8  # so few that decoding rounds once, and so gives the same bits on every device
ITERATIONS = 2  # of the power method, for the common move's direction


@dataclass(frozen=True)
class Code:
    """How one row's correction is written."""

    width: int
    bits: int
    gain: float  # the share of a correction that joins the forecast
    use: float = 1.0  # and the share that joins this epoch's estimate
    tracking: bool = False  # the largest errors are sent, and not divided by their chances

    @property
    def padded(self) -> int:
        return -(-self.width // 16) * 16

    @property
    def record_bytes(self) -> int:
        return 2 + self.padded * self.bits // 8

    @property
    def stages(self) -> int:
        return (self.padded // 8 - 1).bit_length()

    @property
    def rounds(self) -> int:
        """Short rows mix slowly, and a sparse row that is not well mixed comes back biased."""
        return 6 if self.padded == 16 else 3 if self.padded < 128 else 2

    @property
    def step(self) -> float:
        return STEPS[self.bits]


@dataclass(frozen=True)
class Offsets:
    """Where corrections lie in a message: per peer, a bitmap of its rows and then its slots.

    The arrays are int64.
    """

    rows: Array  # where each peer's begin, and the last one's end
    slots: Array  # likewise; each peer has at least one
    marks: Array  # the byte at which each peer's bitmap begins
    places: Array  # each slot's first byte
    ids: Array  # each slot's counter for random draws, the same at both ends


@dataclass(frozen=True)
class Corrections:
    """What `decode` learns of each slot."""

    chosen: Array  # its row, as int32
    renewed: Array | None  # the owner's new forecast of that row, if it is not the estimate


@dataclass(frozen=True)
class Moves:
    """For each row of a tracked block: how it takes part in its owner's common move."""

    places: Array  # int64: the byte that says how far it goes along the direction
    peers: Array  # int32: whose shapes it takes, counted from 0
    masses: Array  # how often it takes the mean
    shapes: Array  # int64, two per peer: the first byte of its mean and of its unit direction


@dataclass(frozen=True)
class Sample:
    """The rows of a tracked block that its common move is fitted to."""

    index: Array  # int32
    fit: Array  # a column: each row's weight in the mean
    less_mass: Array  # a column: minus each row's mass
    start: Array  # one row, from which the search for the direction starts


class Codec(ABC):
    """Messages are flat uint8. An `index` is int32, and picks the rows to send from `rows`.

    Forecasts are bf16, and each change to one is rounded at random by the `key`, alike at both
    ends. The `rows` that an `index` picks may be bf16 too, except in `quantize`.
    `score` also takes a float32 forecast.
    """

    @abstractmethod
    def score(self, rows: Array, index: Array, forecast: Array, weights: Array, out: Array) -> None:
        """Overwrite `out` with each picked row's distance from its forecast, times its weight."""

    @abstractmethod
    def fit_shapes(
        self, rows: Array, forecast: Array, sample: Sample, moves: Moves, key: int, message: Array
    ) -> None:
        """Write into the message the mean move of the sampled `rows`, which are spoilt, from their
        forecast, and the main direction of what that leaves."""

    @abstractmethod
    def move(
        self,
        forecast: Array,
        moves: Moves,
        key: int,
        message: Array,
        owner: tuple[Array, Array, Array, Array] | None = None,
    ) -> None:
        """Add the common move to `forecast`, with the shapes that the message holds.

        The `owner` gives the rows, index, weights and `out` of a `score`. It first writes each
        row's move into the message, and afterwards scores what is left.
        """

    @abstractmethod
    def choose(
        self, scores: Array, layout: Offsets, code: Code, key: int, message: Array, out: Array
    ) -> None:
        """Draw a row for each slot: the highest scores if tracking, or else in proportion to them.

        Begins the message, and overwrites the int32 `out` with the rows.
        """

    @abstractmethod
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
        """Complete the message, and add to `forecast` the very changes that `decode` will find."""

    @abstractmethod
    def decode(
        self, message: Array, layout: Offsets, code: Code, key: int, rows: Array, out: Corrections
    ) -> None:
        """Turn the forecast `rows` into an estimate of the owners', and fill `out`."""

    @abstractmethod
    def quantize(
        self, rows: Array, index: Array, bits: Array, places: Array, key: int, message: Array
    ) -> None:
        """Round each picked row at random to its uint8 `bits`; write it at its int64 place."""

    @abstractmethod
    def dequantize(self, message: Array, bits: Array, places: Array, out: Array) -> None: ...

    @abstractmethod
    def pick(self, matrix: Sparse, index: Array, scales: Array, rows: Array, out: Array) -> None:
        """Overwrite `out` with `matrix[index] @ rows`, each row times its scale."""

    @abstractmethod
    def add_along(self, rows: Array, left: Array, right: Array, out: Array) -> None:
        """Add to `out` the multiple of `rows` whose dot product with `rows` is `left · right`."""


def codec_of(backend: Backend) -> Codec:
    twin = importlib.import_module(f"snimpi.backends.{backend.name}.codec")
    codec: Codec = getattr(twin, f"{backend.name.title()}Codec")(backend)
    return codec
