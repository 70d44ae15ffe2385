"""Losses and the optimiser's step."""

import numpy as np

from snimpi._core import learning
from snimpi.backends.base import NEWTON_SCHULZ, AdamStep, Array, require_shapes
from snimpi.backends.cpu.device import CpuDevice


class CpuLearning(CpuDevice):
    def softmax_loss(
        self, logits: Array, labels: Array, scale: float, loss: Array, weights: Array | None = None
    ) -> None:
        require_shapes((len(logits), len(labels)))
        if weights is not None:
            require_shapes((weights.shape, logits.shape[1:]))
        loss[0] = learning.softmax_loss(logits, labels, weights, scale, self.threads)

    def sigmoid_loss(
        self,
        logits: Array,
        labels: Array,
        counted: Array,
        scale: float,
        loss: Array,
        weights: Array | None = None,
    ) -> None:
        require_shapes((logits.shape, labels.shape), (len(logits), len(counted)))
        if weights is not None:
            require_shapes((weights.shape, (2, logits.shape[1])))
        loss[0] = learning.sigmoid_loss(logits, labels, counted, weights, scale, self.threads)

    def regression_loss(
        self,
        values: Array,
        targets: Array,
        counted: Array,
        scale: float,
        loss: Array,
        *,
        absolute: bool,
    ) -> None:
        require_shapes((values.shape, targets.shape), (len(values), len(counted)))
        loss[0] = learning.regression_loss(values, targets, counted, absolute, scale)

    def orthogonalise(self, matrix: Array) -> None:
        """BLAS halves the symmetric products, and these matrices are too small for our threads."""
        tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
        with np.errstate(all="ignore"):  # a run that diverges is reported by its loss
            result = tall / (np.linalg.norm(tall) or np.float32(1))
            for a, b, c in NEWTON_SCHULZ:
                gram = result.T @ result
                polynomial = b * gram + c * (gram.T @ gram)
                polynomial.flat[:: len(gram) + 1] += a
                result = result @ polynomial
        tall[:] = result

    def adam(
        self, weights: Array, gradient: Array, mean: Array, square: Array, step: AdamStep
    ) -> None:
        learning.adam(weights, gradient, mean, square, step.rate, step.weight_decay, step.number)
