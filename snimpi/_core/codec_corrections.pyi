import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Halves = NDArray[np.uint16]
_Rows = _Floats | _Halves
_Index = NDArray[np.int32]
_Bytes = NDArray[np.uint8]

def score(
    rows: _Rows, index: _Index, forecast: _Rows, weights: _Floats, out: _Floats, threads: int
) -> None: ...
def move(
    rows: _Rows | None,
    index: _Index | None,
    forecast: _Halves,
    moves: object,
    key: int,
    shapes: _Floats,
    weights: _Floats | None,
    message: _Bytes,
    scores: _Floats | None,
    threads: int,
) -> None: ...
def choose(
    scores: _Floats,
    layout: object,
    key: int,
    tracking: bool,
    message: _Bytes,
    chosen: _Index,
    threads: int,
) -> None: ...
def encode(
    rows: _Rows,
    index: _Index,
    forecast: _Halves,
    chosen: _Index,
    layout: object,
    code: object,
    key: int,
    message: _Bytes,
    threads: int,
) -> None: ...
def decode(
    message: _Bytes,
    layout: object,
    code: object,
    key: int,
    rows: _Halves,
    chosen: _Index,
    renewed: _Halves | None,
    threads: int,
) -> None: ...
