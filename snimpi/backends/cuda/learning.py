"""Losses and the optimiser's step."""

from snimpi.backends.base import AdamStep, Array, require_shapes
from snimpi.backends.cuda.kernels import WARP, Kernels
from snimpi.backends.cuda.sums import CudaSums

kernels = Kernels(__file__)


class CudaLearning(CudaSums):
    def softmax_loss(
        self, logits: Array, labels: Array, scale: float, loss: Array, weights: Array | None = None
    ) -> None:
        require_shapes((len(logits), len(labels)))
        if weights is not None:
            require_shapes((weights.shape, logits.shape[1:]))
        losses = self.empty((len(logits), 1))
        kernels.softmax_loss(
            len(logits) * WARP, logits, labels, weights, *logits.shape, scale, losses
        )
        self.column_sums(losses, loss[:1], scale)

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
        losses = self.empty((len(logits), 1))
        kernels.sigmoid_loss(
            len(logits) * WARP, logits, labels, counted, weights, *logits.shape, scale, losses
        )
        self.column_sums(losses, loss[:1], scale)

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
        losses = self.empty((len(values), 1))
        kernels.regression_loss(
            len(values) * WARP, values, targets, counted, *values.shape, absolute, scale, losses
        )
        self.column_sums(losses, loss[:1], scale)

    def adam(
        self, weights: Array, gradient: Array, mean: Array, square: Array, step: AdamStep
    ) -> None:
        require_shapes(*((each.shape, weights.shape) for each in (gradient, mean, square)))
        rate, correction = step.rate / (1 - 0.9**step.number), (1 - 0.999**step.number) ** -0.5
        kernels.adam(
            len(weights),
            *(weights, gradient, mean, square, len(weights), rate, correction, step.weight_decay),
        )
