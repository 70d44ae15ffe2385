"""Graph attention on the CPU."""

from snimpi._core import attention
from snimpi.backends.attention import Attention, Sources
from snimpi.backends.base import Array, require_shapes
from snimpi.backends.cpu.device import CpuDevice


class CpuAttention(Attention):
    takes_bf16 = True

    def __init__(self, device: CpuDevice) -> None:
        self._device = device

    def attend(self, sources: Sources, softmax: Array, out: Array, *, add: bool = False) -> None:
        sources.require_fit(out, softmax)
        attention.attend(sources, softmax, out, add, self._device.threads)

    def targets_backward(
        self,
        own: Sources,
        halo: Sources | None,
        gradient: Array,
        softmax: Array,
        score_gradient: Array,
    ) -> None:
        for sources in filter(None, (own, halo)):
            sources.require_fit(gradient, softmax)
        require_shapes((score_gradient.shape, (len(gradient), own.scores.shape[1])))
        threads = self._device.threads
        attention.targets_backward(own, halo, gradient, softmax, score_gradient, threads)

    def sources_backward(
        self, sources: Sources, gradient: Array, softmax: Array, score_gradient: Array, out: Array
    ) -> None:
        sources.require_fit(gradient, softmax)
        require_shapes(
            (score_gradient.shape, sources.scores.shape), (out.shape, sources.rows.shape)
        )
        threads = self._device.threads
        attention.sources_backward(sources, gradient, softmax, score_gradient, out, threads)
