import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Rows = NDArray[np.float32 | np.uint16]
_Index = NDArray[np.int32]

def simd_level() -> str: ...
def copy(
    rows: _Rows, sources: _Index | None, out: _Rows, targets: _Index | None, threads: int
) -> None: ...
def combine(a: float, x: _Rows, b: float, y: _Rows, out: _Rows, threads: int) -> None: ...
def add_row(row: _Floats, out: _Floats, threads: int) -> None: ...
def column_sums(rows: _Floats, threads: int) -> NDArray[np.float64]: ...
def activate(
    rows: _Rows, bias: _Floats, norm: object, draw: object, out: _Rows, threads: int
) -> None: ...
def activate_backward(
    gradient: _Rows, rows: _Rows, scale: float, norm: object, threads: int
) -> NDArray[np.float64]: ...
def dropout(rows: _Rows, draw: object, out: _Rows, threads: int) -> None: ...
def sparse_dropout(
    starts: NDArray[np.int64],
    columns: NDArray[np.int32],
    values: _Floats,
    draw: object,
    out: _Floats,
    transposed: bool,
    threads: int,
) -> None: ...
