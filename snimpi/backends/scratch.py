"""Named memory that successive steps share, so that an epoch allocates nothing."""

import math

import numpy as np
from numpy.typing import DTypeLike

from snimpi.backends.base import Array, Backend


class Scratch:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._blocks: dict[str, Array] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """The memory called `name`, in this shape. Ask at each use: it moves when it must grow."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._blocks or len(self._blocks[name]) < size:
            self._blocks.pop(name, None)  # free the old block before taking the new
            self._blocks[name] = self._backend.zeros(size, np.uint8)
        return self._blocks[name][:size].view(dtype).reshape(shape)

    def release(self) -> None:
        self._blocks.clear()
