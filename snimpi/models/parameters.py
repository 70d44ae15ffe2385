"""A model's weights and gradients, each in one flat array so that one call updates or sums all."""

import math
from collections.abc import Mapping

import numpy as np

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.backends.random import random_key

ALIGNMENT = 4  # floats: a GPU reads 16 bytes at a time
SCALARS = 2  # summed over the ranks in the gradients' all-reduce, such as the loss
LEARNED = "learned_rows"  # the one weight that ranks do not share: each has its own nodes' rows


class Parameters:
    def __init__(self, backend: Backend, initial: Mapping[str, HostArray]) -> None:
        self.backend = backend
        self.shapes = {name: value.shape for name, value in initial.items()}
        self.places, end, first_shared = {}, 0, 0
        for name in sorted(initial, key=lambda name: name != LEARNED):
            size = initial[name].size
            self.places[name] = slice(end, end + size)
            end += size + -size % ALIGNMENT
            first_shared = end if name == LEARNED else first_shared
        self.values, flat = backend.zeros(end), backend.zeros(end + SCALARS)
        self.gradients, self.scalars, self.message = flat[:end], flat[end:], flat[first_shared:]
        self.matrices = {  # where they lie in the message
            name: (self.places[name].start - first_shared, math.prod(shape[:-1]), shape[-1])
            for name, shape in self.shapes.items()
            if len(shape) > 1 and name != LEARNED
        }
        self.load(initial)

    def __getitem__(self, name: str) -> Array:
        return self.values[self.places[name]].reshape(self.shapes[name])

    def gradient(self, name: str) -> Array:
        return self.gradients[self.places[name]].reshape(self.shapes[name])

    def export(self, flat: Array | None = None) -> dict[str, HostArray]:
        """Return the weights on the host by name, or else another `flat` array of their layout."""
        values = self.backend.download(self.values if flat is None else flat)
        return {name: values[at].reshape(self.shapes[name]) for name, at in self.places.items()}

    def load(self, named: Mapping[str, HostArray], flat: Array | None = None) -> None:
        """Overwrite the weights, or else the `flat` array, with arrays that `export` gave."""
        values = np.zeros(len(self.values), np.float32)
        for name, place in self.places.items():
            values[place] = named[name].ravel()
        self.backend.copy(self.backend.upload(values), self.values if flat is None else flat)


def glorot(seed: int, name: str, *shape: int) -> HostArray:
    """Return a matrix of this shape, or a stack of matrices."""
    limit = np.sqrt(6 / sum(shape[-2:]))
    generator = np.random.default_rng(random_key(seed, "weights", name))
    return generator.uniform(-limit, limit, shape).astype(np.float32)
