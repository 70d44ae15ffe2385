"""Makes a model's statistics over nodes or edges those of the whole graph.

A dry run finds the *places* in the code that take such statistics, since shapes could mislead.
"""

import inspect
import math
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snimpi.torch.adapters.kernels import FastKernels
from snimpi.torch.functions import total, total_and_count
from snimpi.torch.steps import CALLS, Steps

Function = Callable[..., Any]
HERE = f"{Path(__file__).parents[1]}{os.sep}"
NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


class WholeGraph(TorchFunctionMode):
    """Sees each of torch's functions that a model calls."""

    def __init__(self, steps: Steps, node_ids: Tensor, places: set[Hashable]) -> None:
        self.steps, self.places, self._kernels = steps, places, FastKernels(steps, node_ids)

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.call(func, args, kwargs or {})

    def call(self, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is torch.nn.functional.dropout:
            return self._kernels.dropout(*args, **kwargs)
        if func is torch.nn.functional.linear:
            return self._kernels.linear(*args, **kwargs)
        if self.steps.comm.size > 1:
            if func is torch.nn.functional.batch_norm:
                return _batch_norm(self.steps, func, *args, **kwargs)
            if self.places and func.__name__ in REDUCTIONS and place() in self.places:
                named = {NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
                return REDUCTIONS[func.__name__](self.steps, func, *args, **named)
        return func(*args, **kwargs)


def place() -> Hashable:
    """Where in the innermost module's code torch was called; None if snimpi called it."""
    frames, frame = [], inspect.currentframe()
    while frame and frame.f_code.co_name != "__torch_function__":
        frame = frame.f_back
    while frame and (frame := frame.f_back):
        if not frame.f_code.co_filename.startswith(HERE):
            frames.append((frame.f_code, frame.f_lasti))
        elif not frames or frame.f_code.co_name == "run":
            break
    return (CALLS[-1].name, *frames) if frames else None


def _sum(steps: Steps, func: Function, *args: Any, **kwargs: Any) -> Tensor:
    return total(func(*args, **kwargs), steps)


def _add_into(steps: Steps, func: Function, out: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    sums = total(func(torch.zeros_like(out), *args, **kwargs), steps)
    return out.add_(sums) if func.__name__.endswith("_") else out + sums


def _sum_and_count(steps: Steps, rows: Tensor, dim: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    sums = rows.sum(dim, keepdim)
    return total_and_count(sums, rows.numel() // sums.numel(), steps)


def _mean(steps: Steps, _: Any, rows: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return torch.div(*_sum_and_count(steps, rows, dim, keepdim))


def _spread(
    steps: Steps,
    func: Function,
    rows: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Tensor:
    squares = (rows - _mean(steps, None, rows, dim, True)).square()
    sums, count = _sum_and_count(steps, squares, dim, keepdim)
    variance = sums / (count - (int(unbiased) if correction is None else correction))
    return variance.sqrt() if func.__name__ == "std" else variance


def _norm(steps: Steps, func: Function, rows: Tensor, p: Any = 2, **kwargs: Any) -> Tensor:
    power = 2 if p == "fro" else p
    return total(func(rows, p, **kwargs) ** power, steps) ** (1 / power)


def _extreme(steps: Steps, func: Function, *args: Any, **kwargs: Any) -> Any:
    """The indices that come with the values of `max(dim)` stay this rank's."""
    own = func(*args, **kwargs)
    values = own if isinstance(own, Tensor) else own.values
    slots = [torch.zeros_like(values)] * steps.comm.size
    slots[steps.comm.rank] = values
    every = total(torch.stack(slots), steps)
    values = every.amax(0) if "max" in func.__name__ else every.amin(0)
    return values if isinstance(own, Tensor) else type(own)((values, own.indices))


def _batch_norm(
    steps: Steps,
    func: Function,
    rows: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    **mode: bool,
) -> Tensor:
    """Compute a batch norm, or one sample's instance norm, whose `training` has another name."""
    if not any(mode.values()):
        return func(rows, running_mean, running_var, weight, bias, False, momentum, eps)  # type: ignore[no-any-return]
    moved = rows.movedim(1, -1)
    flat = moved.reshape(math.prod(moved.shape[:-1]), rows.shape[1])
    mean = _mean(steps, None, flat, 0)
    centred = flat - mean
    squares, count = _sum_and_count(steps, centred.square(), 0, False)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().to(running_mean), momentum)
        running_var.lerp_((squares.detach() / (count - 1)).to(running_var), momentum)
    scale = (squares / count + eps).rsqrt()
    out = centred * (scale if weight is None else scale * weight)
    return (out if bias is None else out + bias).view(moved.shape).movedim(-1, 1)


REDUCTIONS: dict[str, Function] = {
    **dict.fromkeys(["sum", "matmul", "__matmul__", "mm", "bmm", "einsum"], _sum),
    **dict.fromkeys(["scatter_add", "scatter_add_", "index_add", "index_add_"], _add_into),
    **dict.fromkeys(["max", "min", "amax", "amin"], _extreme),
    **dict.fromkeys(["var", "std"], _spread),
    "mean": _mean,
    "norm": _norm,
    "instance_norm": _batch_norm,
}
