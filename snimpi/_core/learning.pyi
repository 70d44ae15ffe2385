import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

def softmax_loss(
    logits: _Floats, labels: NDArray[np.int32], weights: _Floats | None, scale: float, threads: int
) -> float: ...
def sigmoid_loss(
    logits: _Floats,
    labels: NDArray[np.uint8],
    counted: NDArray[np.uint8],
    weights: _Floats | None,
    scale: float,
    threads: int,
) -> float: ...
def regression_loss(
    values: _Floats, targets: _Floats, counted: NDArray[np.uint8], absolute: bool, scale: float
) -> float: ...
def adam(
    weights: _Floats,
    gradient: _Floats,
    mean: _Floats,
    square: _Floats,
    rate: float,
    weight_decay: float,
    number: int,
) -> None: ...
