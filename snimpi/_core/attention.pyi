from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Rows = NDArray[np.float32 | np.uint16]

def attend(sources: Any, softmax: _Floats, out: _Rows, add: bool, threads: int) -> None: ...
def targets_backward(
    own: Any, halo: Any, gradient: _Rows, softmax: _Floats, score_gradient: _Floats, threads: int
) -> None: ...
def sources_backward(
    sources: Any,
    gradient: _Rows,
    softmax: _Floats,
    score_gradient: _Floats,
    out: _Rows,
    threads: int,
) -> None: ...
