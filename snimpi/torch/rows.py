"""Follows a model's rows through the script, so that its loss is that of the whole graph.

A marked tensor knows its *axis*: the dimension that is divided among the ranks. An operation that
is not understood here gives a plain tensor, and `backward` refuses a loss that then differs
between the ranks.
"""

import inspect
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter, functional
from torch.utils._pytree import tree_leaves, tree_map_only

from snimpi.torch.adapters.edges import Nodes, argument
from snimpi.torch.adapters.statistics import REDUCTIONS, Function, batch_norm, reduce
from snimpi.torch.functions import summing_type, total_and_count
from snimpi.torch.gradients import BACKWARD, Loss, Marked, differentiate, plain
from snimpi.torch.replicas import checksums, equalise, is_new, is_replica, settle
from snimpi.torch.shard import Shard
from snimpi.torch.steps import CALLS

PRODUCTS = {"matmul", "__matmul__", "mm", "mv", "dot"}
LAYERS = {"linear", "layer_norm", "batch_norm", "rms_norm", "prelu", *PRODUCTS}
MOVES = {"t", "T", "mT", "transpose", "swapaxes", "permute", "movedim", "flatten", "unsqueeze"}
RESIZES = {"cat", "concat", "split", "chunk", "narrow", "index_select", "repeat_interleave"}
ONLY_OF_FIRST = "scatter", "index_", "to", "type_as"  # prefixes
DIM_PLACES = {  # of the functions that drop dimensions: which argument names them
    **dict.fromkeys(["sum", "mean", "var", "std", "max", "min", "amax", "amin"], 1),
    **dict.fromkeys(["prod", "logsumexp", "median", "unbind", "select"], 1),
    **dict.fromkeys(["norm", "linalg_norm", "linalg_vector_norm"], 2),
}


class Rows(Marked):
    """This rank's rows of a floating-point tensor that is divided among the ranks."""

    axis: int
    always_whole: ClassVar[bool] = False  # whether sums that need no gradient span the ranks too

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__  # type: ignore[attr-defined]
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        marked = [each for each in given if isinstance(each, Rows)]
        if marked and func in BACKWARD:
            return differentiate(func, marked[0].shard, args, kwargs)
        if at_nodes := marked and any(issubclass(kind, Nodes) for kind in types):
            bare_args, bare_kwargs = tree_map_only(Marked, plain, (args, kwargs))
            result = func(*bare_args, **bare_kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            if CALLS or not marked:  # within a model, the dry run has found the statistics
                return result if at_nodes else func(*args, **kwargs)
            rows = max(marked, key=Tensor.dim)
            if not at_nodes:
                if (whole := _over_all_ranks(func, name, rows, args, kwargs)) is not None:
                    return whole
                _adopt_weights(name, given, rows.shard)
                result = func(*args, **kwargs)
            for each in (
                result if isinstance(result, tuple | list) and name != "tolist" else [result]
            ):
                if type(each) is Tensor and not any(each is one for one in given):
                    _mark(each, rows.shard, _axis_after(func, name, rows, args, kwargs, each))
            return result


@contextmanager
def whole_sums() -> Iterator[None]:
    """Let sums span the ranks even without gradients, as a model's own `loss` method needs."""
    before, Rows.always_whole = Rows.always_whole, True
    try:
        yield
    finally:
        Rows.always_whole = before


def find_axes(
    tensors: dict[Hashable, Tensor], shard: Shard, guess: int = 0
) -> dict[Hashable, int | None]:
    """Compare tensors with the other ranks', and `guess` the axis where the shapes do not tell.

    The axis of a tensor that all ranks hold alike is None.
    """
    sums = checksums(list(map(plain, tensors.values())))
    shapes = [tuple(each.shape) for each in tensors.values()]
    own = dict(zip(tensors, zip(shapes, sums, strict=True), strict=True))
    everyone, counts = shard.comm.allgather(own, "control"), tuple(np.diff(shard.offsets))
    axes: dict[Hashable, int | None] = {}
    for key in (key for key in own if all(key in each for each in everyone)):
        sizes = list(zip(*(each[key][0] for each in everyone), strict=False))  # by dimension
        if len(sizes) > 1 and sizes[0] == counts:
            axes[key] = 0
        elif len({each[key] for each in everyone}) == 1:
            axes[key] = None
        elif divided := [d for d, size in enumerate(sizes) if size == counts or len(set(size)) > 1]:
            axes[key] = divided[0]
        elif sizes:
            axes[key] = guess
    return axes


def mark(tensor: Tensor, shard: Shard, axis: int | None) -> Tensor:
    """Mark a new tensor in place: as divided along `axis`, or as alike on all ranks if None."""
    if shard.comm.size > 1 and axis is not None:
        _mark(tensor, shard, axis)
    elif shard.comm.size > 1 and type(tensor) is Tensor and tensor.grad_fn:
        tensor.__class__, vars(tensor)["shard"] = Loss, shard
    return tensor


def _mark(tensor: Tensor, shard: Shard, axis: int | None) -> None:
    if axis is not None and type(tensor) in (Tensor, Loss) and tensor.is_floating_point():
        tensor.__class__ = Rows
        vars(tensor).update(shard=shard, axis=axis)


def _adopt_weights(name: str, given: list[Tensor], shard: Shard) -> None:
    """Give a head outside the model rank 0's weights before it meets the rows."""
    weights: list[Tensor] = [
        each for each in given if type(each) is Parameter and each.requires_grad
    ]
    if weights and torch.is_grad_enabled():
        if new := [(x, name in LAYERS and x is not given[0]) for x in weights if is_new(x)]:
            settle(new, shard, used=False)
        equalise([each for each in weights if is_replica(each)], shard.steps)


def _over_all_ranks(func: Function, name: str, rows: Rows, args: Any, kwargs: Any) -> Any:
    """Return the whole graph's result if the function reduces over the axis, and else None."""
    shard, steps = rows.shard, rows.shard.steps
    if "reduction" in kwargs and func.__module__ == functional.__name__:
        return _loss(func, shard, args, kwargs)
    if not (Rows.always_whole or (rows.requires_grad and torch.is_grad_enabled())):
        return None
    if func is functional.batch_norm and rows.axis == 0:
        _adopt_weights(name, [rows, kwargs["weight"], kwargs["bias"]], shard)
        return mark(batch_norm(steps, func, *args, **kwargs), shard, 0)
    if name in PRODUCTS:
        inner = [getattr(each, "axis", None) for each in args]
        reduces = len(args) == 2 and inner == [args[0].dim() - 1, max(args[1].dim() - 2, 0)]
    else:
        reduces = name in REDUCTIONS and rows.axis in _dropped(name, rows, args, kwargs)
    if not reduces:
        return None
    if name == "sum":
        return Loss.of_sum(func(*args, **kwargs), rows, rows.axis, shard)
    return tree_map_only(Tensor, lambda x: Loss.of(x, shard), reduce(shard, func, args, kwargs))


def _loss(func: Function, shard: Shard, args: Any, kwargs: Any) -> Tensor | None:
    """Compute one of `torch.nn.functional`'s losses, or return None if it stays this rank's."""
    name, reduction = func.__name__, kwargs["reduction"]
    if func is functional.l1_loss:  # which does not hand its `weight` on to a subclass
        frame = inspect.currentframe()
        while frame and frame.f_code is not func.__code__:
            frame = frame.f_back
        if frame and frame.f_locals.get("weight") is not None:
            kwargs["weight"] = frame.f_locals["weight"]
    if kwargs.get("reduce") is False or reduction == "none":
        return None
    reduction = "sum" if kwargs.get("size_average") is False else reduction
    modern = {key: value for key, value in kwargs.items() if key not in ("size_average", "reduce")}
    values, weight = func(*args, **modern | {"reduction": "none"}), kwargs.get("weight")
    own = values.sum(dtype=summing_type(values))
    if reduction == "sum":
        return Loss.of_sum(values.sum(), values, 0, shard) if values.requires_grad else None
    count = len(values) if reduction == "batchmean" else values.numel()
    if "ignore_index" in kwargs and not args[1].is_floating_point():
        classes = args[1][args[1] != kwargs["ignore_index"]]
        count = len(classes) if weight is None else weight[classes].sum().item()
    elif name in ("mse_loss", "l1_loss") and weight is not None:
        count = weight.sum().item()
    return Loss.of(torch.div(*total_and_count(own, count, shard.steps)).to(values.dtype), shard)


def _dropped(name: str, rows: Rows, args: Any, kwargs: Any) -> list[int]:
    """Return the dimensions that the function reduces over."""
    if name not in DIM_PLACES:
        return []
    default = kwargs.get("axis", 0 if name == "unbind" else None)
    dims = argument(args, kwargs, DIM_PLACES[name], "dim", default)
    if isinstance(dims, Tensor) or "other" in kwargs:  # the maximum of two tensors
        return []
    if dims is None or isinstance(dims, bool) or not rows.dim():
        return list(range(max(1, rows.dim())))
    return [each % rows.dim() for each in ([dims] if isinstance(dims, int) else dims)]


def _axis_after(
    func: Function, name: str, rows: Rows, args: Any, kwargs: Any, result: Tensor
) -> int | None:
    """Return the result's axis, or None if it has none that is known."""
    axis, grown, first = rows.axis, result.dim() - rows.dim(), bool(args) and args[0] is rows
    if name.startswith(("new_", "grad", "_base")) or (name.startswith(ONLY_OF_FIRST) and not first):
        return None
    if name == "squeeze":  # which may leave a rank with one row no dimension at all
        gone = [d for d in range(axis) if rows.shape[d] == 1 and grown]
        return axis - len(gone)
    if not rows.dim():
        return 0
    if dropped := _dropped(name, rows, args, kwargs):
        return None if axis in dropped else axis - (grown < 0) * sum(d < axis for d in dropped)
    if name in MOVES and first:
        probe = torch.empty([1 + (d == axis) for d in range(rows.dim())])
        return list(func(probe, *args[1:], **kwargs).shape).index(2)
    if name == "stack":
        return axis + (argument(args, kwargs, 1, "dim", 0) % result.dim() <= axis)  # type: ignore[no-any-return]
    if name == "__getitem__":
        return _axis_of_item(rows, args[1]) if first else None
    if name in RESIZES and not grown:
        return axis
    if name in PRODUCTS | {"einsum"}:
        return _axis_of_product(name, args, result)
    axis += max(grown, 0) * (name not in ("view", "reshape"))  # by broadcasting
    if (axis == 0 or grown >= 0) and result.shape[axis : axis + 1] == (rows.shape[rows.axis],):
        return axis
    shape = tree_leaves([*args[1:], kwargs]) if name in ("view", "reshape") else []
    return shape.index(-1) if -1 in shape else None


def _axis_of_item(rows: Rows, key: Any) -> int | None:
    parts = key if isinstance(key, tuple) else (key,)
    old = new = 0  # the dimensions that the parts so far have taken and given
    for part in parts:
        dims = part.dim() if isinstance(part, Tensor) else int(not isinstance(part, int))
        takes, gives = (dims, 1) if getattr(part, "dtype", None) == torch.bool else (1, dims)
        if part is None:
            takes = 0
        elif part is Ellipsis:
            takes = gives = rows.dim() - sum(each is not None for each in parts) + 1
        if old + takes > rows.axis and part is not Ellipsis:
            return new if gives == 1 else None
        if old + takes > rows.axis:
            break
        old, new = old + takes, new + gives
    return new + rows.axis - old


def _axis_of_product(name: str, args: Any, result: Tensor) -> int | None:
    if name == "einsum":
        inputs, arrow, output = str(args[0]).replace(" ", "").partition("->")
        pairs = zip(inputs.split(","), tree_leaves(args[1:]), strict=False)
        letter = next(word[x.axis] for word, x in pairs if isinstance(x, Rows)) if arrow else "."
        return output.index(letter) if letter in output and "." not in inputs else None
    left = args[0] if args else None
    known = isinstance(left, Rows) and left.axis < left.dim() - 1 and result.dim() <= left.dim()
    return left.axis if known else None  # type: ignore[union-attr]
