from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Chosen: TypeAlias = tuple[_Array, _Array]  # int64 starts, and the entries that they divide

def shuffled(start: int, stop: int, count: int, key: int) -> _Array: ...
def choose(
    local_starts: _Array,
    local_columns: _Array,
    remote_starts: _Array,
    remote_columns: _Array,
    own_ids: _Array,
    halo_ids: _Array,
    targets: _Array,
    fanout: int,
    key: int,
    threads: int,
) -> tuple[_Chosen, _Chosen, _Array]: ...
def take(
    starts: _Array,
    columns: _Array,
    values: _Array | None,
    loops: bool,
    row_scale: _Array | None,
    column_scale: _Array | None,
    targets: _Array,
    chosen: _Chosen | None,
    boosts: _Array | None,
    threads: int,
) -> tuple[_Array, _Array, _Array]: ...
