"""Parameters that all ranks hold alike: keeps them equal, and sums their gradients."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from snimpi.errors import InputError
from snimpi.torch.functions import as_array, on_host, sum_in_place, summing_type
from snimpi.torch.shard import Shard
from snimpi.torch.steps import Steps, after_backward

ROUNDING = 1e-4  # by which ranks may differ in a value that they compute alike
SAMPLE = 2**16  # entries, by which the ranks tell whether they hold the same tensor
MOST_MATRIX_ROWS = 2048  # a longer weight is a table of embeddings, whose gradient has no low rank
WHOLE_NUMBERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
LOSS_CURE = (
    "Take each term that depends on nodes or edges through `graph.mean`.\n"
    "A count such as `len(x)` or `mask.sum()` is one rank's alone."
)
_ADOPTED: Any = WeakIdKeyDictionary()  # of each replica: its `Replicas`, its hook and its name
_OWN: Any = WeakIdKeyDictionary()  # the trained tensors of which each rank has its own
_UNDER_WAY: set["Replicas"] = set()  # those that this backward pass has reached


class Replicas:
    """Some parameters, whose gradients are summed in one all-reduce as `backward` ends."""

    shared_loss: ClassVar[bool] = False  # whether each rank has a share of this pass's gradient

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._parameters: list[Tensor] = []
        self._earlier: list[Tensor | None] | None = None  # gradients from before this pass

    def adopt(self, parameters: Iterable[Tensor]) -> None:
        """Take rank 0's values if any parameter is new, as a lazy layer's are at its first call."""
        made = [each for each in parameters if not is_lazy(each) and each.is_floating_point()]
        if new := [each for each in made if not is_replica(each)]:
            copy_from_root(made, self.steps)  # a lazy layer draws its bias anew too
        release(new)  # from a graph that is closed
        for parameter in new:
            trained = parameter.requires_grad  # it may be thawed later
            hook = parameter.requires_grad_().register_hook(self._begin)  # type: ignore[no-untyped-call]
            _ADOPTED[parameter] = self, hook, str(next(self.steps.replica_numbers))
            parameter.requires_grad_(trained)
            self._parameters.append(parameter)

    @property
    def _trained(self) -> list[Tensor]:
        return [x for x in self._parameters if _ADOPTED[x][0] is self and x.requires_grad]

    def _begin(self, _: Tensor) -> None:
        alone = self.steps.comm.size == 1
        if alone or Replicas.shared_loss:
            self.steps.end_after_backward()
        if self._earlier is None and not alone:
            self._earlier = [each.grad for each in self._trained]
            for parameter in self._trained:
                parameter.grad = None
            _UNDER_WAY.add(self)
            after_backward(self._end)

    @torch.no_grad()
    def _end(self) -> None:
        trained, found = self._trained, self._put_back()
        try:
            if Replicas.shared_loss:
                found = summed(trained, found, self.steps)
            elif _unlike(found, self.steps):  # an unmarked loss must be of the weights alone
                raise InputError(f"This loss is not the same on all ranks.\n{LOSS_CURE}")
        except InputError:
            for other in list(_UNDER_WAY):  # whose turn will not come
                other._put_back()
            raise
        for parameter, gradient in zip(trained, found, strict=True):
            if gradient is not None:
                before = parameter.grad
                parameter.grad = gradient if before is None else before.add_(gradient)

    def _put_back(self) -> list[Tensor | None]:
        """Restore the gradients from before this pass, and return those of this pass."""
        found = [each.grad for each in self._trained]
        for parameter, before in zip(self._trained, self._earlier or [], strict=True):
            parameter.grad = before
        self._earlier = None
        _UNDER_WAY.discard(self)
        return found


def require_equal(weights: list[Tensor], steps: Steps) -> None:
    """Refuse weights that the ranks have used with different values."""
    if (unequal := differing(weights, steps)) and _unlike(unequal, steps):
        raise InputError(
            f"A trained tensor of shape {tuple(unequal[0].shape)} is used outside the distributed "
            "model, and its values differ between the ranks.\nUse it within the model, or call "
            "`torch.manual_seed` with one seed on all ranks before you make or reset it."
        )


def equalise(weights: list[Tensor], steps: Steps) -> None:
    """Take rank 0's values of the weights that differ, as they do after `reset_parameters`."""
    copy_from_root(differing(weights, steps), steps)


def _unlike(tensors: Iterable[Tensor | None], steps: Steps) -> bool:
    """Whether the ranks' tensors differ by more than rounding."""
    dense = [torch.zeros(1) if each is None else each.to_dense().double() for each in tensors]
    own = [[each.clamp(min=0).norm().item(), each.abs().sum().item()] for each in dense]
    return not alike(steps.of_all_ranks(own))


def summed(parameters: list[Tensor], gradients: list[Any], steps: Steps) -> list[Tensor | None]:
    """Return each parameter's gradient summed over the ranks, or None if no rank has one."""
    own = [None if each is None else each.is_sparse for each in gradients]
    kinds = [set(each) - {None} for each in zip(*steps.of_all_ranks(own), strict=True)]
    require_equal([each for each, kind in zip(parameters, kinds, strict=True) if kind], steps)
    sizes = [each.numel() * (False in kind) for each, kind in zip(parameters, kinds, strict=True)]
    flat = parameters[0].new_zeros(sum(sizes), dtype=summing_type(*parameters))
    pieces = flat.split(sizes)  # type: ignore[no-untyped-call]
    for piece, gradient in zip(pieces, gradients, strict=True):
        if gradient is not None and len(piece):
            piece.copy_(gradient.to_dense().reshape(-1))
    if flat.dtype == torch.float32:
        starts = np.cumsum([0, *sizes]).tolist()
        matrices = {
            _ADOPTED[each][2]: (start, len(each), size // len(each))
            for each, start, size in zip(parameters, starts, sizes, strict=False)
            if size and each.dim() > 1 and len(each) <= MOST_MATRIX_ROWS
        }
        rank = steps.streams.gradient_rank(steps.gradient_rank, matrices)
        steps.streams.low_rank.allreduce(as_array(flat), matrices, rank)
    else:
        sum_in_place(as_array(flat), steps)

    def whole(parameter: Tensor, gradient: Any, piece: Tensor, kind: set[Any]) -> Tensor | None:
        if False in kind:
            return torch.empty_like(parameter).copy_(piece.view(parameter.shape))
        return _summed_sparse(parameter, gradient, steps) if kind else None

    return list(map(whole, parameters, gradients, pieces, kinds))


def _summed_sparse(parameter: Tensor, gradient: Tensor | None, steps: Steps) -> Tensor:
    """Only the rows of an embedding that were used travel."""
    rows, values = torch.zeros(0, dtype=torch.int64), parameter[:0]
    if gradient is not None:
        rows, values = gradient.coalesce().indices()[0], gradient.coalesce().values()
    comm = steps.comm
    rows, values = (
        torch.from_numpy(np.concatenate(comm.alltoall([on_host(each)] * comm.size, "weights")))
        for each in (rows, values.to(summing_type(values)))
    )
    whole = torch.sparse_coo_tensor(rows[None], values, parameter.shape, check_invariants=False)
    return whole.coalesce().to(parameter)


def is_replica(tensor: Tensor) -> bool:
    return tensor in _ADOPTED and not _ADOPTED[tensor][0].steps.closed


def is_new(tensor: Tensor) -> bool:
    """Whether the ranks have yet to settle if this trained tensor is a replica."""
    return not is_replica(tensor) and tensor not in _OWN


def settle(new: list[tuple[Tensor, bool]], shard: Shard, *, used: bool) -> None:
    """Adopt those of the trained tensors outside any model that are not a rank's own.

    A rank's own tensor differs in shape between the ranks, or has a row for each own node or edge
    and does not come with True, which says that it serves as a layer's weight. Replicas that have
    been `used` already must be equal, and others get rank 0's values.
    """
    comm, counts = shard.comm, [(count,) for count in shard.row_counts]
    own = [(tuple(x.shape), x.shape[:1] in counts and not weight) for x, weight in new]
    everyone = comm.allgather(own, "control")
    if len(set(map(len, everyone))) > 1:
        raise InputError(
            "The ranks train different tensors outside the model.\n"
            "Make them parameters of a module, and give that to `distribute`."
        )
    replicas = []
    for (tensor, _), ranks in zip(new, zip(*everyone, strict=True), strict=True):
        if len({shape for shape, _ in ranks}) > 1 or all(rows for _, rows in ranks):
            _OWN[tensor] = True
        else:
            replicas.append(tensor)
    if used:
        require_equal(replicas, shard.steps)
    Replicas(shard.steps).adopt(replicas)


def release(parameters: Iterable[Tensor]) -> None:
    """Let other `Replicas` adopt the parameters."""
    for parameter in parameters:
        if parameter in _ADOPTED:
            _ADOPTED.pop(parameter)[1].remove()


def differing(tensors: list[Tensor], steps: Steps) -> list[Tensor]:
    """Return the tensors whose values are not the same on all ranks."""
    everyone = zip(*steps.of_all_ranks(checksums(tensors)), strict=True)
    return [each for each, sums in zip(tensors, everyone, strict=True) if len(set(sums)) > 1]


def checksums(tensors: list[Tensor]) -> list[int]:
    """Sum the bits of evenly spaced entries as whole numbers, whose order does not matter."""
    samples = [each.detach().reshape(-1)[:: each.numel() // SAMPLE | 1] for each in tensors]
    sums = [each.view(WHOLE_NUMBERS[each.element_size()]).sum() for each in samples]
    return torch.stack(sums).tolist() if sums else []


def alike(values: list[Any]) -> bool:
    """Whether all ranks' numbers are the same but for rounding."""
    return all(np.allclose(each, values[0], ROUNDING, 0, equal_nan=True) for each in values)


def copy_from_root(tensors: list[Tensor], steps: Steps) -> None:
    comm = steps.comm
    for tensor in tensors if comm.size > 1 else ():
        data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
        data = torch.from_numpy(comm.broadcast(data.numpy()))
        tensor.data.copy_(data.view(tensor.dtype).view(tensor.shape))
