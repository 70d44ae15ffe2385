from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

def attend(sources: Any, softmax: _Floats, out: _Floats, add: bool, threads: int) -> None: ...
def targets_backward(
    own: Any, halo: Any, gradient: _Floats, softmax: _Floats, score_gradient: _Floats, threads: int
) -> None: ...
def sources_backward(
    sources: Any,
    gradient: _Floats,
    softmax: _Floats,
    score_gradient: _Floats,
    out: _Floats,
    threads: int,
) -> None: ...
