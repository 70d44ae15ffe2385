"""The rules that turn a gradient into an update, and the running mean of the weights."""

import math

from snimpi.backends.base import AdamStep, Array
from snimpi.models.parameters import ALIGNMENT, Parameters

MOMENTUM = 0.9  # as Adam's, whose first moment Muon's takes the place of
MUON_STEP = 0.5  # the root mean square of a matrix's update, over the learning rate


class Adam:
    def __init__(self, parameters: Parameters, weight_decay: float) -> None:
        self._parameters, self._backend, self._decay = parameters, parameters.backend, weight_decay
        size = len(parameters.values)
        self.moments = self._backend.zeros(size), self._backend.zeros(size)

    def update(self, rate: float, number: int) -> None:
        """Take step `number`, counted from 0, along the summed gradients."""
        self._adam(slice(None), rate, number)

    def _adam(self, place: slice, rate: float, number: int) -> None:
        flat = self._parameters.values, self._parameters.gradients, *self.moments
        weights, gradient, mean, square = (each[place] for each in flat)
        self._backend.adam(weights, gradient, mean, square, AdamStep(rate, self._decay, number + 1))


class Muon(Adam):
    """Steps along each weight matrix's orthogonalised momentum. Vectors keep Adam."""

    def update(self, rate: float, number: int) -> None:
        for name, place in self._parameters.places.items():
            shape = self._parameters.shapes[name]
            if name.endswith("weight") and len(shape) == 2 and min(shape) > 1:
                self._muon(name, self.moments[0][place].reshape(shape), rate)
            else:
                self._adam(place, rate, number)

    def _muon(self, name: str, momentum: Array, rate: float) -> None:
        backend, weight = self._backend, self._parameters[name]
        gradient = self._parameters.gradient(name)
        if self._decay:
            backend.combine(1, gradient, self._decay, weight, gradient)
        backend.combine(MOMENTUM, momentum, 1 - MOMENTUM, gradient, momentum)
        backend.combine(MOMENTUM, momentum, 1 - MOMENTUM, gradient, gradient)  # Nesterov's
        size = rate * MUON_STEP * math.sqrt(max(weight.shape))
        backend.orthogonalise(gradient)
        backend.combine(1, weight, -size, gradient, weight)


OPTIMISERS: dict[str, type[Adam]] = {"adam": Adam, "muon": Muon}


def average(mean: Parameters, present: Parameters, decay: float, number: int) -> None:
    """Move the running mean toward the weights after step `number`.

    The decay starts low and rises, so that the mean forgets the first, untrained weights.
    """
    decay = min(decay, number / (number + 9))
    kept, weights = (each.values.reshape(-1, ALIGNMENT) for each in (mean, present))
    present.backend.combine(decay, kept, 1 - decay, weights, kept)
