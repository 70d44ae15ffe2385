"""Gives every rank the whole graph's gradient.

A row's gradient is whole at its owner. Of a value that all ranks hold alike, such as a weight or
a mean, each rank has a share of the gradient, and the shares add up. The loss is such a value, so
its own gradient, 1, is divided among the ranks.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from snimpi.torch.arrays import as_array
from snimpi.torch.functions import total
from snimpi.torch.steps import Steps, after_backward

BACKWARD = Tensor.backward, torch.autograd.backward, torch.autograd.grad
_HOOKS: Any = WeakIdKeyDictionary()  # of each parameter that all ranks hold alike


class Loss(Tensor):
    """A result of `graph.mean`, or what is computed from one, that needs a gradient."""

    steps: Steps

    @classmethod
    def of(cls, value: Tensor, steps: Steps) -> Tensor:
        if not value.requires_grad or value.is_leaf or isinstance(value, Loss):
            return value
        marked = value.as_subclass(cls)
        marked.steps = steps
        return marked

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        loss = next(each for each in tree_leaves((args, kwargs)) if isinstance(each, Loss))
        steps = loss.steps
        if any(not issubclass(cls, kind) for kind in types):
            return NotImplemented  # `Edges` goes first
        with torch._C.DisableTorchFunctionSubclass():
            if func not in BACKWARD:
                return tree_map_only(Tensor, lambda t: cls.of(t, steps), func(*args, **kwargs))
            steps.loss = loss.item() if loss.numel() == 1 else None
            shares = tree_map_only(Loss, lambda each: each / steps.comm.size, args[0])
            rest, kwargs = tree_map_only(Loss, lambda x: x.as_subclass(Tensor), (args[1:], kwargs))
        found = func(shares, *rest, **kwargs)  # out here, since a checkpoint uses `Edges` again
        if func is not torch.autograd.grad:
            return found
        return tuple(
            total(gradient, steps) if gradient is not None and of in _HOOKS else gradient
            for of, gradient in zip(args[1], found, strict=True)
        )

    def __format__(self, spec: str) -> str:
        return format(self.detach(), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class Replicas:
    """A model's parameters, whose gradients are summed in one all-reduce as `backward` ends."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._adopted: list[tuple[Tensor, Any]] = []  # each with its hook
        self._earlier: list[Tensor | None] | None = None  # gradients from before this pass

    def adopt(self, parameters: Iterable[Tensor]) -> None:
        """Take rank 0's values if any of them is new, as a lazy layer's are at its first call."""
        made = [each for each in parameters if not is_lazy(each) and each.is_floating_point()]
        if new := [each for each in made if each not in _HOOKS]:
            copy_from_root(made, self._steps)  # a lazy layer draws its bias anew too
        for parameter in new:
            trained = parameter.requires_grad  # it may be thawed later
            _HOOKS[parameter] = parameter.requires_grad_().register_hook(self._begin)  # type: ignore[no-untyped-call]
            parameter.requires_grad_(trained)
            self._adopted.append((parameter, _HOOKS[parameter]))

    @property
    def _trained(self) -> list[Tensor]:
        return [each for each, hook in self._adopted if _HOOKS[each] is hook and each.requires_grad]

    def _begin(self, _: Tensor) -> None:
        self._steps.end_after_backward()
        if self._earlier is not None or self._steps.comm.size == 1:
            return
        if self._steps.loss is None:
            self._steps.note(
                "note: this loss does not come from `graph.mean`, so the gradient is that of the "
                "sum of all ranks' losses."
            )
        self._earlier = [each.grad for each in self._trained]
        for parameter in self._trained:
            parameter.grad = None
        after_backward(self._reduce)

    @torch.no_grad()
    def _reduce(self) -> None:
        trained, earlier, self._earlier = self._trained, self._earlier or [], None
        sizes = [each.numel() for each in trained]
        flat = trained[0].new_zeros(sum(sizes) + len(trained), dtype=torch.float32)
        *pieces, used = flat.split([*sizes, len(trained)])  # type: ignore[no-untyped-call]
        used.copy_(torch.tensor([each.grad is not None for each in trained]))
        for parameter, piece in zip(trained, pieces, strict=True):
            if parameter.grad is not None:
                piece.copy_(parameter.grad.to_dense().reshape(-1))
        self._steps.streams.transport.allreduce(as_array(flat))
        for parameter, piece, ranks in zip(trained, pieces, used.tolist(), strict=True):
            if ranks:
                sparse = parameter.grad is not None and parameter.grad.is_sparse
                whole = torch.empty_like(parameter).copy_(piece.view(parameter.shape))
                parameter.grad = whole.to_sparse(1) if sparse else whole
        for parameter, before in zip(trained, earlier, strict=True):
            if before is not None:
                parameter.grad = before if parameter.grad is None else before.add_(parameter.grad)


def release(parameters: Iterable[Tensor]) -> None:
    """So that other `Replicas` can adopt them."""
    for parameter in parameters:
        if parameter in _HOOKS:
            _HOOKS.pop(parameter).remove()


def copy_from_root(tensors: list[Tensor], steps: Steps) -> None:
    comm = steps.comm
    for tensor in tensors if comm.size > 1 else ():
        data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
        comm.counter.count("setup", data.nbytes * (comm.rank == 0))
        comm.wait(comm.mpi.Ibcast(data.numpy()))
        tensor.data.copy_(data.view(tensor.dtype).view(tensor.shape))
