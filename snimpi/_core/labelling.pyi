from typing import Any

import numpy as np
from numpy.typing import NDArray

def propose(
    labels: NDArray[Any],
    loads: NDArray[np.int64],
    pull: NDArray[np.float32],
    first: int,
    sizes: NDArray[np.int64],
    indptr: NDArray[Any],
    indices: NDArray[Any],
    weights: NDArray[np.float32] | None,
    crowding: float,
    capacity: float,
) -> NDArray[np.int64]: ...
def grant(
    labels: NDArray[Any], loads: NDArray[np.int64], moves: NDArray[np.int64], capacity: float
) -> int: ...
