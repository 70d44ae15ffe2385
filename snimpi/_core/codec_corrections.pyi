import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Index = NDArray[np.int32]
_Bytes = NDArray[np.uint8]

def score(
    rows: _Floats, index: _Index, forecast: _Floats, weights: _Floats, out: _Floats, threads: int
) -> None: ...
def choose(
    scores: _Floats, layout: object, key: int, message: _Bytes, chosen: _Index, threads: int
) -> None: ...
def encode(
    rows: _Floats,
    index: _Index,
    forecast: _Floats,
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
    rows: _Floats,
    chosen: _Index,
    changes: _Floats | None,
    renewed: _Floats,
    threads: int,
) -> None: ...
