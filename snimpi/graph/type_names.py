"""The user's types of nodes or edges, as numbers from 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.labels import label_text
from snimpi.graph.spelling import as_integer, is_integer

MOST_TYPES = 1 << 16


class TypeNames:
    """Types get a code as they stream past, and their number once all are known."""

    def __init__(self, what: str, names: list[Any] | None) -> None:
        """`what` is for messages, and `names` is given if the types are numbered already."""
        self.what, self.given, self.seen = what, names, dict[str, int]()

    def codes(self, types: NDArray[Any]) -> NDArray[np.int32]:
        values = types.tolist()
        known = {
            value: self.seen.setdefault(as_integer(label_text(value)), len(self.seen))
            for value in dict.fromkeys(values)
        }
        if len(self.seen) > MOST_TYPES:
            raise InputError(f"{self.what} has over {MOST_TYPES:,} types. Give fewer, or none.")
        return np.fromiter(map(known.__getitem__, values), np.int32, len(values))

    def settled(self) -> tuple[list[Any], NDArray[np.int32]]:
        """Return each type's name and each code's type. Numbers from 0 stay; the rest is sorted."""
        seen: list[Any] = list(self.seen)
        if all(map(is_integer, seen)):
            seen = [*map(int, seen)]
            if all(0 <= each < MOST_TYPES for each in seen):
                return self.given or [*range(max(seen, default=-1) + 1)], np.array(seen, np.int32)
        return sorted(seen), np.array(seen, object).argsort().argsort().astype(np.int32)
