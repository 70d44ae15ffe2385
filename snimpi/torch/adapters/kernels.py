"""torch's functions of the own rows that snimpi's kernels compute faster, in pooled memory."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from snimpi.backends.base import Array, Backend, Dropout
from snimpi.torch.functions import as_array, as_tensor, linear, pooled_like
from snimpi.torch.steps import Steps, in_backward


class FastKernels:
    def __init__(self, steps: Steps, node_ids: list[Tensor]) -> None:
        """`node_ids` holds the ids of all own nodes, and then of each type's."""
        self._steps, self._backend = steps, steps.streams.backend
        self._node_ids = {len(ids): ids for ids in reversed(node_ids)}

    def dropout(self, rows: Tensor, p: float, training: bool, inplace: bool) -> Tensor | None:
        """Drop entries without keeping a mask, and alike on any partition. None if it cannot."""
        if not (self._suit(rows) and training and 0 < p < 1) or inplace:
            return None
        draw = Dropout(p, int(torch.randint(2**62, ())), as_array(self._node_ids[len(rows)]))

        def drop(array: Array) -> Array:
            out = self._backend.empty(array.shape)
            self._backend.dropout(array, draw, out)
            return out

        return linear(rows, self._steps, drop, drop)

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Use snimpi's product on the CPU only: on a GPU, both would call cuBLAS."""
        given = [input, weight] if bias is None else [input, weight, bias]
        if (
            self._suit(input)
            and all(each.is_cpu and _is_plain(each) and each.numel() for each in given)
            and weight.shape[1:] == input.shape[1:]
            and (bias is None or bias.shape == weight.shape[:1])
            and not torch.is_autocast_enabled("cpu")
        ):
            return _Dense.apply(self._backend, input, weight, bias)  # type: ignore[no-untyped-call,no-any-return]
        return functional.linear(input, weight, bias)

    def relu(self, input: Tensor, inplace: bool = False) -> Tensor | None:
        """Write torch's own result into pooled memory, whose pages need not be faulted in."""
        if inplace or not self._may_pool(input):
            return None
        return _Relu.apply(self._backend, input)  # type: ignore[no-untyped-call,no-any-return]

    def add(self, rows: Any, other: Any) -> Tensor | None:
        """Add a bias, or other rows, likewise."""
        fits = _is_plain(other) and other.is_cpu and self._may_pool(rows)
        if not fits or other.shape not in (rows.shape, rows.shape[1:]):
            return None
        return _Sum.apply(self._backend, rows, other)  # type: ignore[no-untyped-call,no-any-return]

    def _may_pool(self, rows: Tensor) -> bool:
        """On a GPU, torch has a pool of its own."""
        return self._suit(rows) and rows.is_cpu and rows.is_contiguous() and rows.numel() > 0

    def _suit(self, rows: Tensor) -> bool:
        own = _is_plain(rows) and rows.dim() == 2 and len(rows) in self._node_ids
        return own and not may_run_again()


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Backend, rows: Tensor, weight: Tensor, bias: Any) -> Tensor:
        ctx.backend, out = backend, backend.empty((len(rows), len(weight)))
        ctx.save_for_backward(rows, weight)
        backend.matmul(as_array(rows), as_array(weight), out, transpose=True)
        if bias is not None:
            backend.add_row(as_array(bias), out)
        return as_tensor(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), backend = ctx.saved_tensors, ctx.backend
        _, for_rows, for_weight, for_bias = ctx.needs_input_grad
        of_bias = _column_sums(backend, gradient) if for_bias else None
        if torch.is_grad_enabled():  # it will be differentiated again
            return None, gradient @ weight, gradient.T @ rows, of_bias
        array, of_rows, of_weight = as_array(gradient), None, None
        if for_weight:
            of_weight = weight.new_empty(weight.shape)
            backend.transposed_matmul(array, as_array(rows), as_array(of_weight))
        if for_rows:
            of_rows = pooled_like(rows, backend)
            backend.matmul(array, as_array(weight), as_array(of_rows))
        return None, of_rows, of_weight, of_bias


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Backend, rows: Tensor) -> Tensor:
        ctx.backend, out = backend, torch.clamp_min(rows, 0, out=pooled_like(rows, backend))
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given = gradient, *ctx.saved_tensors, 0
        into = {} if torch.is_grad_enabled() else {"grad_input": pooled_like(gradient, ctx.backend)}
        return None, torch.ops.aten.threshold_backward(*given, **into)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Backend, rows: Tensor, other: Tensor) -> Tensor:
        ctx.backend, ctx.of_bias = backend, other.dim() == 1
        return torch.add(rows, other, out=pooled_like(rows, backend))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, gradient, _column_sums(ctx.backend, gradient) if ctx.of_bias else gradient


def _column_sums(backend: Backend, gradient: Tensor) -> Tensor:
    if torch.is_grad_enabled():  # it will be differentiated again
        return gradient.sum(0)
    backend.column_sums(as_array(gradient), as_array(out := gradient.new_empty(gradient.shape[1])))
    return out


def _is_plain(tensor: Tensor) -> bool:
    dense = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return dense and tensor.dtype == torch.float32


def may_run_again() -> bool:
    """Whether this may be under `torch.utils.checkpoint`, whose second pass is not seen here."""
    return not torch.is_grad_enabled() or is_hooked() or in_backward()


def is_hooked() -> bool:
    """Whether autograd hands what it saves to hooks, as it does under a checkpoint."""
    return bool(torch._C._autograd._top_saved_tensors_default_hooks(True))
