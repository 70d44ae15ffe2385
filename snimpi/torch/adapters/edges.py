"""Indices that may point into the halo.

Layers hold only the own rows, but an edge's source may be a halo node. So `edge_index`, and what
is cut or joined from it, remembers where it came from. Reading rows at such an index fetches the
halo, and adding into them returns the halo's sums to their owners, whichever code does it. An
operation that is not known here gives a plain tensor, whose halo entries are then out of range.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from snimpi.errors import InputError
from snimpi.torch.shard import Shard

COPIES = {"clone", "contiguous", "detach", "to", "long", "int", "cpu", "cuda"}
SELECTIONS = {"__getitem__", "index_select", "masked_select", "unbind", "flip"}
JOINS = {"cat", "concat", "hstack", "stack", "repeat"}
RESHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "expand_as"}
READS = {"index_select", "gather"}
ADDITIONS = {"scatter_add", "scatter_add_", "index_add", "index_add_"}


class Nodes(Tensor):
    """Node indices, any of which may be a halo node."""

    shard: Shard

    @classmethod
    def of(cls, indices: Tensor, shard: Shard) -> Self:
        marked = indices.as_subclass(cls)
        marked.shard = shard
        return marked

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name == "max" and len(args) == 1 and not kwargs:  # how PyG counts the nodes
                return args[0].new_tensor(args[0].shard.own - 1)
            if ("sparse_c" in name or "_coo_" in name) and _is_split(*args, *kwargs.values()):
                # These check no bounds, so a halo node would corrupt the memory.
                raise InputError("A sparse matrix cannot be made of a rank's `edge_index`.")
            if name == "__getitem__":
                return _marked(_item(*args), name, args, kwargs)
            if name in READS | ADDITIONS:
                dim, index = argument(args, kwargs, 1, "dim"), argument(args, kwargs, 2, "index")
                if isinstance(index, Nodes) and name in READS:
                    return func(index.shard.extended(args[0], dim).rows, *args[1:], **kwargs)
                if isinstance(index, Nodes) and index.shard.comm.size > 1:
                    return _add_at(func, index.shard, dim, args, kwargs)
            return _marked(func(*args, **kwargs), name, args, kwargs)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class EdgeIndex(Nodes):
    """Edges, 2 × E. Any source may be a halo node, but the targets are own nodes."""


def argument(args: Any, kwargs: Any, place: int, name: str, default: Any = None) -> Any:
    return args[place] if len(args) > place else kwargs.get(name, default)


def _is_split(*args: Any) -> bool:
    return any(isinstance(x, Nodes) and x.shard.comm.size > 1 for x in args)


def _item(rows: Tensor, key: Any) -> Tensor:
    parts = key if isinstance(key, tuple) else (key,)
    for dim, part in enumerate(parts):
        if isinstance(part, Nodes):
            return part.shard.extended(rows, dim).rows[key]
        if not _is_all(part):
            break
    return rows[key]


def _add_at(func: Callable[..., Tensor], shard: Shard, dim: int, args: Any, kwargs: Any) -> Tensor:
    out = args[0]
    shard.require_own(out.movedim(dim, 0))
    shape = list(out.shape)
    shape[dim] = shard.nodes
    sums = shard.folded(func(out.new_zeros(shape), *args[1:], **kwargs), dim)
    return out.add_(sums) if func.__name__.endswith("_") else out + sums  # type: ignore[no-any-return]


def _marked(result: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Mark the result as far as the operation keeps what is known of its first argument."""
    if name not in COPIES | SELECTIONS | JOINS | RESHAPES or not args:
        return result
    inputs = args[0] if isinstance(args[0], list | tuple) else args[:1]
    marked = [each for each in inputs if isinstance(each, Nodes)]
    if not marked or result is args[0]:
        return result
    shard, edges = marked[0].shard, all(isinstance(each, EdgeIndex) for each in marked)
    if any(each.shard is not shard for each in marked):  # whose halos are numbered differently
        raise InputError("The `edge_index` of different relations or graphs cannot be joined.")
    dim = argument(args, kwargs, 1, "dim", 0)
    if name == "unbind":
        targets = edges and dim == 0
        return (Nodes.of(result[0], shard), result[1]) if targets else result
    if result.dtype not in (torch.int32, torch.int64):
        return result
    if name == "__getitem__":
        row = dim[0] if isinstance(dim, tuple) else dim
        if edges and isinstance(row, int) and row % 2:
            return result
        edges &= _is_all(row)
    elif name == "stack":
        edges = dim == 0 and len(inputs) == 2 and not isinstance(inputs[1], Nodes)
    elif name not in COPIES:
        edges &= name == "hstack" or (name in ("cat", "concat", "index_select") and dim in (1, -1))
    return (EdgeIndex if edges and result.dim() == 2 else Nodes).of(result, shard)


def _is_all(part: Any) -> bool:
    return isinstance(part, slice) and part == slice(None)
