import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Index = NDArray[np.int32]
_Bytes = NDArray[np.uint8]
_Places = NDArray[np.int64]

def quantize(
    rows: _Floats,
    index: _Index,
    bits: _Bytes,
    places: _Places,
    key: int,
    message: _Bytes,
    threads: int,
) -> None: ...
def dequantize(
    message: _Bytes, bits: _Bytes, places: _Places, out: _Floats, threads: int
) -> None: ...
def pick(
    starts: _Places,
    columns: _Index,
    values: _Floats,
    index: _Index,
    scales: _Floats,
    rows: _Floats | NDArray[np.uint16],
    out: _Floats,
    threads: int,
) -> None: ...
