import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

LEAST_FULL_WIDTH: int

def matmul(sparse: _Floats, full: _Floats, out: _Floats, add: bool, threads: int) -> None: ...
def transposed_matmuls(sparse: _Floats, full: _Floats, shares: _Floats) -> None: ...
