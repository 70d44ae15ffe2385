import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

LEAST_FULL_WIDTH: int

def matmul(thin: _Floats, full: _Floats, out: _Floats, add: bool, threads: int) -> None: ...
def outer_sums(thin: _Floats, full: _Floats, shares: _Floats) -> None: ...
