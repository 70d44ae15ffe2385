"""The ranks that partition a graph together. A lone process is a team of one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError, RunError
from snimpi.graph import limits

T = TypeVar("T")


class Collectives(Protocol):
    """What a team needs of a communicator."""

    rank: int
    size: int

    def allgather(self, value: Any) -> list[Any]: ...
    def allreduce(self, values: NDArray[Any]) -> NDArray[Any]: ...


class Team:
    """All ranks must call each method but `share`, in the same order."""

    def __init__(self, comm: Collectives | None = None) -> None:
        self.comm, self.rank, self.size = comm, *((comm.rank, comm.size) if comm else (0, 1))
        self.failure: Exception | None = None  # that all ranks know of

    def share(self, count: int) -> range:
        """Return this rank's consecutive share of `count` things."""
        return range(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, or raise the lowest rank's error if any gives one."""
        values = self.comm.allgather(value) if self.comm else [value]
        values[self.rank] = value
        self.failure = next((each for each in values if isinstance(each, Exception)), None)
        if self.failure:
            raise self.failure
        return values

    def total(self, count: Any) -> int:
        return sum(self.gather(int(count)))

    def on_root(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and all get its result."""
        return cast(T, self.gather(None if self.rank else work())[0])

    def add_up(self, values: NDArray[Any]) -> NDArray[Any]:
        """Overwrite a flat array with its sum over the ranks, and return it."""
        if self.comm:
            self.gather(None)  # which is where a rank that has failed waits
            for piece in np.array_split(values, values.nbytes // limits.BLOCK_ENTRIES + 1):
                piece[:] = self.comm.allreduce(piece)
        return values

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raise one rank's error on all, each of which hears of it when it next talks."""
        try:
            yield
            self.gather(None)
        except (InputError, RunError, OSError, MemoryError) as error:
            if self.failure:
                raise
            self.gather(error)
        finally:
            self.failure = None
