"""Gives every rank the whole graph's gradient.

A row's gradient is whole at its owner. Of a value that all ranks hold alike, such as a weight or
a mean, each rank has a share of the gradient, and the shares add up. The loss is such a value, so
its own gradient, 1, is divided among the ranks.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from snimpi.errors import InputError
from snimpi.torch.functions import total
from snimpi.torch.replicas import LOSS_CURE, Replicas, alike, is_new, is_replica, settle
from snimpi.torch.shard import Shard
from snimpi.torch.steps import in_backward

BACKWARD = Tensor.backward, torch.autograd.backward, torch.autograd.grad
ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "rdiv", "neg", "float"}
WEIGHT_INPUTS = {  # of autograd's nodes: the inputs that are a layer's weights
    "TBackward0": (0,),
    "AddmmBackward0": (0, 2),
    "MmBackward0": (1,),
    "NativeLayerNormBackward0": (1, 2),
    "NativeBatchNormBackward0": (1, 2),
}


class Marked(Tensor):
    """A tensor that knows how it lies on the ranks. It is printed and saved as a plain one."""

    shard: Shard

    def __format__(self, spec: str) -> str:
        return format(plain(self).detach(), spec)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(plain(self))

    def __deepcopy__(self, memo: Any) -> Tensor:
        return plain(self).detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def plain(tensor: Tensor) -> Tensor:
    return tensor.as_subclass(Tensor) if isinstance(tensor, Marked) else tensor


class Loss(Marked):
    """A value that all ranks hold alike and that needs a gradient, such as `graph.mean` gives."""

    # A sum over the ranks, and what arithmetic makes of it, remembers this rank's part.
    own: Tensor  # the same value from this rank's terms alone, which `graph.mean` takes
    counts: frozenset[float] = frozenset()  # of those terms, in each way that a script may count
    miscounted = False  # whether the sum has been divided by such a count

    @classmethod
    def of_sum(cls, own: Tensor, terms: Tensor, axis: int, shard: Shard) -> Tensor:
        whole = cls.of(total(own, shard.steps), shard)
        counts = {*terms.shape[axis : axis + 1], terms.numel(), int(terms.count_nonzero())}
        vars(whole).update(own=own, counts=frozenset(counts))
        return whole

    @classmethod
    def of(cls, value: Tensor, shard: Shard) -> Tensor:
        if not value.requires_grad or value.is_leaf or isinstance(value, Marked):
            return value
        marked = value.as_subclass(cls)
        marked.shard = shard
        return marked

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(not issubclass(cls, kind) for kind in types):
            return NotImplemented  # `Rows` and `Nodes` go first
        kwargs = kwargs or {}
        shard = next(each.shard for each in tree_leaves((args, kwargs)) if isinstance(each, Loss))
        if func in BACKWARD:
            return differentiate(func, shard, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            sums = [each for each in args if isinstance(each, Loss) and hasattr(each, "own")]
            memory = {}
            if sums and (name := func.__name__.strip("_")) in ARITHMETIC:
                owns = tree_map_only(Tensor, lambda x: vars(x).get("own", x).clone(), args)
                memory = {"own": func(*owns, **kwargs), "counts": sums[0].counts}
                by = args[1] if name == "div" and not isinstance(args[1], Loss) else None
                one = by is not None and torch.as_tensor(by).numel() == 1
                memory["miscounted"] = one and torch.as_tensor(by).item() in sums[0].counts
                memory["miscounted"] |= any(each.miscounted for each in sums)
            result = tree_map_only(Tensor, lambda t: cls.of(t, shard), func(*args, **kwargs))
            for key, value in memory.items():
                setattr(result, key, value)
            return result


def differentiate(func: Callable[..., Any], shard: Shard, args: Any, kwargs: Any) -> Any:
    """Run a backward pass from marked tensors, on all ranks together."""
    outputs, steps = args[0], shard.steps
    with ExitStack() as stack:
        # A pass within a pass, as under a checkpoint, only hands gradients on.
        shared = not in_backward() and any(isinstance(x, Marked) for x in tree_leaves(outputs))
        if shared:
            _agree(tree_leaves(outputs), shard)
            outputs = tree_map_only(Tensor, lambda each: _share(each, shard), outputs)
            Replicas.shared_loss = True
            stack.callback(setattr, Replicas, "shared_loss", False)
        for each in tree_leaves((outputs, args, kwargs)):
            if isinstance(each, Marked):  # autograd must be given the very same tensors
                stack.callback(setattr, each, "__class__", type(each))
                each.__class__ = Tensor  # type: ignore[assignment]
        found = func(outputs, *args[1:], **kwargs)
    if func is not torch.autograd.grad or not shared:
        return found
    return tuple(
        total(gradient, steps) if gradient is not None and is_replica(of) else gradient
        for of, gradient in zip(args[1], found, strict=True)
    )


def _is_whole(output: Tensor) -> bool:
    return isinstance(output, Loss) or not isinstance(output, Marked)


def _share(output: Tensor, shard: Shard) -> Tensor:
    return plain(output) / shard.comm.size if _is_whole(output) else output


def _agree(outputs: list[Tensor], shard: Shard) -> None:
    """Make sure that all ranks have the same loss, and know every tensor that it trains."""
    losses = [plain(each).sum().item() for each in outputs if _is_whole(each)]
    if shard.comm.size > 1:
        new = _new_leaves(outputs)
        own = losses, len(new), any(getattr(each, "miscounted", False) for each in outputs)
        all_losses, news, miscounted = zip(*shard.steps.of_all_ranks(own), strict=True)
        if any(news):
            settle(new, shard, used=True)
        losses = all_losses[0]  # policies decide by it, so it must not differ even by rounding
        if all(miscounted):  # which the values would not show if all ranks' counts are equal
            raise InputError(
                "This loss divides a sum over all ranks by one rank's count, such as `len(x)` or "
                "`mask.sum()`.\nTake a mean instead, as in `values[mask].mean()`."
            )
        if not alike(list(all_losses)):
            values = sorted(map(sum, all_losses))
            raise InputError(
                f"This loss is not the same on all ranks: it lies between {values[0]:.6g} and "
                f"{values[-1]:.6g}.\n{LOSS_CURE}"
            )
    shard.steps.loss = sum(losses) if losses else None


def _new_leaves(outputs: list[Tensor]) -> list[tuple[Tensor, bool]]:
    """Return the unsettled tensors that the outputs train, each with whether it is a weight."""
    pending: list[Any] = [each.grad_fn for each in outputs if each.grad_fn]
    seen = set(pending)
    found: dict[int, tuple[Tensor, bool]] = {}
    while pending:
        node = pending.pop()
        for place, (earlier, _) in enumerate(node.next_functions):
            leaf = getattr(earlier, "variable", None)
            if leaf is not None and is_new(leaf) and not isinstance(leaf, Marked):
                weight = place in WEIGHT_INPUTS.get(node.name(), ())
                found[id(leaf)] = leaf, weight or found.get(id(leaf), (0, False))[1]
            elif earlier is not None and earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    return list(found.values())
