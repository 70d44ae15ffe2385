import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Rows = NDArray[np.float32 | np.uint16]

LEAST_FULL_WIDTH: int
TILED_TYPES: list[np.dtype[np.float32 | np.uint16]]

def column_tops(
    rows: _Rows, scale: _Floats | None, present: NDArray[np.uint8] | None, threads: int
) -> _Floats: ...
def spmm(
    starts: NDArray[np.int64],
    columns: NDArray[np.int32],
    values: _Floats | None,
    loops: bool,
    row_scale: _Floats | None,
    column_scale: _Floats | None,
    rows: _Rows,
    present: NDArray[np.uint8] | None,
    out: _Rows,
    add: bool,
    threads: int,
    span: slice = ...,
    panel: NDArray[np.uint32] | None = None,
    steps: _Floats | None = None,
) -> None: ...
def matmul(
    rows: _Rows,
    weight: _Floats,
    out: _Rows,
    add: bool,
    transpose: bool,
    skip_zeros: bool,
    threads: int,
) -> None: ...
def transposed_matmuls(left: _Rows, right: _Rows, shares: _Floats, skip_zeros: bool) -> None: ...
def matmul_by_tiles(
    rows: _Rows, weight: _Rows, out: _Rows, add: bool, skip_zeros: bool, threads: int
) -> None: ...
def transposed_matmuls_by_tiles(
    left: _Rows, right: _Rows, shares: _Floats, skip_zeros: bool
) -> None: ...
