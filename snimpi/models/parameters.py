"""A model's weights and gradients, each in one flat array so that one call updates or sums all."""

from collections.abc import Mapping

import numpy as np

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.backends.random import random_key

ALIGNMENT = 4  # floats: a GPU reads 16 bytes at a time
SCALARS = 2  # summed over the ranks in the gradients' all-reduce, such as the loss


class Parameters:
    def __init__(self, backend: Backend, initial: Mapping[str, HostArray]) -> None:
        self.backend = backend
        self.shapes = {name: value.shape for name, value in initial.items()}
        self.places, end = {}, 0
        for name, value in initial.items():
            self.places[name] = slice(end, end + value.size)
            end += value.size + -value.size % ALIGNMENT
        self.values = backend.zeros(end)
        self.message = backend.zeros(end + SCALARS)
        self.gradients, self.scalars = self.message[:end], self.message[end:]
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


def glorot(seed: int, name: str, inputs: int, outputs: int) -> HostArray:
    limit = np.sqrt(6 / (inputs + outputs))
    generator = np.random.default_rng(random_key(seed, "weights", name))
    return generator.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)
