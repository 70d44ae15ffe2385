import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

def spmm(
    starts: NDArray[np.int64],
    columns: NDArray[np.int32],
    values: _Floats,
    rows: _Floats,
    present: NDArray[np.uint8] | None,
    out: _Floats,
    add: bool,
    threads: int,
) -> None: ...
def copy_columns(rows: _Floats, first: int, out: _Floats, threads: int) -> None: ...
def matmul(
    rows: _Floats, weight: _Floats, out: _Floats, add: bool, transpose: bool, threads: int
) -> None: ...
def transposed_matmuls(left: _Floats, right: _Floats, shares: _Floats) -> None: ...
