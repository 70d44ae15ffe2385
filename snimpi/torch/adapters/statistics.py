"""Makes a model's statistics over nodes or edges those of the whole graph.

A dry run finds the *places* in the code that take such statistics, since shapes could mislead.
"""

import inspect
import math
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from snimpi.torch.adapters.draws import draw_apart
from snimpi.torch.adapters.edges import argument
from snimpi.torch.adapters.kernels import FastKernels, may_run_again
from snimpi.torch.functions import total, total_and_count
from snimpi.torch.shard import Shard
from snimpi.torch.steps import CALLS, Steps

Function = Callable[..., Any]
HERE = f"{Path(__file__).parents[1]}{os.sep}"
NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
ALONG = {"softmax", "log_softmax", "sort", "argsort", "cumsum", "logsumexp", "median", "normalize"}
RELUS, SUMS = (torch.relu, torch.nn.functional.relu, Tensor.relu), (torch.add, Tensor.add)
DRAWS = {"rand", "rand_like", "randn", "randn_like", "bernoulli", "bernoulli_"}


@dataclass
class Places:
    """What the dry runs of one model have found."""

    statistics: dict[Hashable, Function] = field(default_factory=dict)  # what to call at each
    visited: set[Hashable] = field(default_factory=set)  # modules, and calls that may mix rows


class WholeGraphStatistics(TorchFunctionMode):
    """Sees each of torch's functions that a model calls."""

    def __init__(self, shard: Shard, places: Places) -> None:
        self.shard, self.steps, self.places = shard, shard.steps, places
        shards = [shard, *self.steps.typed]
        self.sizes = shard.row_counts | {each.own + each.edges.shape[1] for each in shards}
        self.unvisited: dict[Hashable, str] = {}  # with the module's name if rows seem to be mixed
        self._kernels = FastKernels(shard.steps, [each.node_ids for each in shards])

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.call(func, args, kwargs or {})

    def meet(self, module: str) -> None:
        if module not in self.places.visited:
            self.unvisited[module] = ""

    def call(self, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.__name__
        if func is torch.nn.functional.linear:
            return self._kernels.linear(*args, **kwargs)
        dropout, fast = func is torch.nn.functional.dropout, None
        if dropout:
            fast = self._kernels.dropout(*args, **kwargs)
        elif func in RELUS and len(args) == 1:
            fast = self._kernels.relu(*args, **kwargs)
        elif func in SUMS and len(args) == 2 and not kwargs:
            fast = self._kernels.add(*args)
        if fast is not None:
            return fast
        if self.steps.comm.size == 1:
            return func(*args, **kwargs)
        if (name in DRAWS or (dropout and kwargs["training"])) and self._is_for_rows(args):
            return draw_apart(
                self.shard.comm.rank, self.shard.device, partial(func, *args, **kwargs)
            )
        if func is torch.nn.functional.batch_norm:
            return batch_norm(self.steps, func, *args, **kwargs)
        if (name not in REDUCTIONS and name not in ALONG) or (at := place()) is None:
            return func(*args, **kwargs)
        if at in self.places.statistics:
            return self.places.statistics[at](self.shard, func, args, kwargs)
        result = func(*args, **kwargs)
        if at not in self.places.visited:
            floats = any(each.is_floating_point() for each in tensors_in(args))
            mixes = floats and self.mixes_rows(name, args, kwargs, result)
            self.unvisited[at] = CALLS[-1].name if mixes else ""
        return result

    def mixes_rows(self, name: str, args: Any, kwargs: Any, result: Any) -> bool:
        """Whether the shapes say that the function has worked across nodes or edges."""
        given, left = (
            self.sizes & {size for each in tensors_in(value) for size in each.shape}
            for value in (args, result)
        )
        if name == "instance_norm":
            return bool(given) and len(result) == 1
        if name in ALONG and left:
            dim = argument(args, kwargs, 1, "dim")
            return args[0].shape[dim if isinstance(dim, int) else -1] in self.sizes
        return bool(given) and not left

    def _is_for_rows(self, args: Any) -> bool:
        """Whether a draw is for nodes or edges. A checkpoint must be able to repeat it unseen."""
        first = next(iter(tree_leaves(args)), None)
        shape = first.shape if isinstance(first, Tensor) else first
        count = shape[0] if isinstance(shape, tuple) and shape else shape
        return count in self.sizes and not may_run_again()


def tensors_in(value: Any) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def reduce(shard: Shard, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of `REDUCTIONS` over all ranks' rows."""
    named = {NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
    return REDUCTIONS[func.__name__](shard.steps, func, *args, **named)


def place() -> Hashable:
    """Return where in the innermost module's code torch was called; None if snimpi called it."""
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


def _mean(
    steps: Steps, _: Any, rows: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return torch.div(*_sum_and_count(steps, rows.to(dtype or rows.dtype), dim, keepdim))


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
    if p == math.inf:
        return _extreme(steps, torch.amax, func(rows, p, **kwargs)[None], 0)  # type: ignore[no-any-return]
    power = 2 if p in ("fro", None) else p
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


def batch_norm(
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
    **dict.fromkeys(["sum", "matmul", "__matmul__", "mm", "mv", "dot", "bmm", "einsum"], _sum),
    **dict.fromkeys(["scatter_add", "scatter_add_", "index_add", "index_add_"], _add_into),
    **dict.fromkeys(["max", "min", "amax", "amin"], _extreme),
    **dict.fromkeys(["var", "std"], _spread),
    "mean": _mean,
    "norm": _norm,
    "instance_norm": batch_norm,
}
