"""Shares tensors with a backend without a copy, and makes its linear operations differentiable."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.halo.directory import swap_rows
from snimpi.halo.segments import Segments
from snimpi.torch.steps import Steps

Map = Callable[[Array], Array]  # its result is a new array


def device_of(backend: Backend) -> torch.device:
    number = getattr(backend, "number", None)
    return torch.device("cpu" if number is None else f"cuda:{number}")


def as_array(tensor: Tensor) -> Array:
    tensor = tensor.detach().contiguous()
    if tensor.is_cuda:
        return importlib.import_module("cupy").from_dlpack(tensor)
    return tensor.numpy()


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else from_dlpack(array)


def pooled_like(rows: Tensor, backend: Backend) -> Tensor:
    """Return an unwritten float32 tensor of that shape, from the backend's pool."""
    return as_tensor(backend.empty(tuple(rows.shape)))


def summing_type(*tensors: Tensor) -> torch.dtype:
    """Return float32, or float64 if any of the tensors is of that type."""
    return torch.float64 if any(each.dtype == torch.float64 for each in tensors) else torch.float32


def on_host(tensor: Tensor) -> HostArray:
    return tensor.numpy(force=True)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, steps: Steps, forward: Map, adjoint: Map, wide: bool
    ) -> Tensor:
        ctx.reversed = steps, adjoint, forward, wide
        return as_tensor(forward(as_array(rows)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ctx.reversed[0].end_after_backward()
        return linear(gradient, *ctx.reversed), None, None, None, None


def linear(rows: Tensor, steps: Steps, forward: Map, adjoint: Map, wide: bool = False) -> Tensor:
    """Apply a linear map, whose gradient is the adjoint map's result.

    The maps are given float32, unless they are `wide` and the rows are float64.
    """
    given = rows.to(summing_type(rows) if wide else torch.float32)
    result: Tensor = _Linear.apply(given, steps, forward, adjoint, wide)  # type: ignore[no-untyped-call]
    return result.to(rows.dtype)


def swap(sent: Tensor, steps: Steps, outgoing: Segments, incoming: Segments, kind: str) -> Tensor:
    """Send the peers their rows, and return the rows that they send. Gradients travel back."""
    flat = sent.reshape(len(sent), math.prod(sent.shape[1:]))
    there = partial(swap_rows, steps.streams, outgoing, incoming, kind)
    back = partial(swap_rows, steps.streams, incoming, outgoing, kind)
    floats = sent.is_floating_point()
    received = (
        linear(flat, steps, there, back, wide=True) if floats else as_tensor(there(as_array(flat)))
    )
    return received.view(incoming.rows, *sent.shape[1:])


def total(values: Tensor, steps: Steps) -> Tensor:
    """Return the sum over the ranks. Each rank then holds a share of the result's gradient."""
    if steps.comm.size == 1:
        return values
    if not values.is_floating_point():
        return values.new_tensor(sum(steps.comm.allgather(on_host(values), "control")))
    backend = steps.streams.backend

    def summed(array: Array) -> Array:
        out = backend.empty(array.shape, array.dtype)
        backend.copy(array, out)
        sum_in_place(out, steps)
        return out

    return linear(values.reshape(-1), steps, summed, summed, wide=True).view(values.shape)


def sum_in_place(values: Array, steps: Steps) -> None:
    """The transports sum only float32, so float64 goes by way of the host."""
    backend = steps.streams.backend
    if values.dtype == np.float32:
        steps.streams.transport.allreduce(values)
    else:
        sums = steps.comm.allreduce(backend.download(values), "weights")
        backend.copy(backend.upload(sums), values)


def total_and_count(sums: Tensor, count: float, steps: Steps) -> tuple[Tensor, Tensor]:
    """Return the totals of the sums and of the count, from one all-reduce."""
    counted = sums.new_tensor([count], dtype=summing_type(sums))
    both = total(torch.cat([sums.reshape(-1).to(counted), counted]), steps)
    return both[:-1].view(sums.shape).to(sums.dtype), both[-1].detach()
