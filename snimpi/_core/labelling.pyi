from typing import Any

import numpy as np
from numpy.typing import NDArray

class Labelling:
    def __init__(
        self, labels: NDArray[np.int64], sizes: NDArray[np.float64], count: int
    ) -> None: ...
    @property
    def loads(self) -> NDArray[np.float64]: ...
    def sweep(
        self,
        first: int,
        indptr: NDArray[Any],
        indices: NDArray[Any],
        weights: NDArray[np.float32] | None,
        crowding: float,
        capacity: float,
    ) -> int: ...
