"""Losses and the optimiser's step."""

from snimpi._core import learning
from snimpi.backends.base import AdamStep, Array, require_shapes
from snimpi.backends.cpu.device import Device


class Learning(Device):
    def softmax_loss(self, logits: Array, labels: Array, scale: float, loss: Array) -> None:
        require_shapes((len(logits), len(labels)))
        loss[0] = learning.softmax_loss(logits, labels, scale, self.threads)

    def sigmoid_loss(
        self, logits: Array, labels: Array, counted: Array, scale: float, loss: Array
    ) -> None:
        require_shapes((logits.shape, labels.shape), (len(logits), len(counted)))
        loss[0] = learning.sigmoid_loss(logits, labels, counted, scale, self.threads)

    def adam(
        self, weights: Array, gradient: Array, mean: Array, square: Array, step: AdamStep
    ) -> None:
        learning.adam(weights, gradient, mean, square, step.rate, step.weight_decay, step.number)
