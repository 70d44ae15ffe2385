from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def tickets(first: _Array, second: _Array, key: int) -> _Array: ...
def scores(
    starts: _Array, columns: _Array, queries: _Array, rows: _Array, out: _Array, threads: int
) -> None: ...
def loss(
    starts: _Array, edges: _Array, drawn: _Array, kind: int, scale: float, out: _Array, threads: int
) -> None: ...
def count_above(
    scores: _Array, queries: _Array, bounds: _Array, halves: _Array, threads: int
) -> None: ...
def keep_best(scores: _Array, names: _Array, best: _Array, named: _Array) -> None: ...
