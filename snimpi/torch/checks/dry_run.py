"""Tries a call of a model on a tiny graph, whole and split, before it is trusted with the real one.

The whole run is plain PyG, and shows where the model takes statistics over nodes or edges. The
split run must then give the same rows, module by module.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from itertools import takewhile
from typing import Any

import torch
from mpi4py import MPI
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import Module
from torch.nn.parameter import is_lazy

from snimpi.errors import InputError
from snimpi.torch.adapters.draws import own_generators
from snimpi.torch.adapters.edges import ADDITIONS, READS, Nodes, argument
from snimpi.torch.adapters.kernels import is_hooked
from snimpi.torch.adapters.layers import Method
from snimpi.torch.adapters.statistics import (
    ALONG,
    DRAWS,
    REDUCTIONS,
    Function,
    Places,
    WholeGraphStatistics,
    place,
    reduce,
    tensors_in,
)
from snimpi.torch.checks.probe_graph import ProbeGraph
from snimpi.torch.functions import total
from snimpi.torch.gradients import plain
from snimpi.torch.graph import Graph
from snimpi.torch.shard import Shard
from snimpi.torch.steps import CALLS, Steps, in_backward
from snimpi.transport.communicator import Communicator
from snimpi.transport.job import joined

TOLERANCE = 1e-3  # of the largest value
GRADIENT_TOLERANCE = 0.1  # of its length, since rounding may tip a ReLU over
ROUNDING = 1e-4
NOISE = 0.03  # on the weights, since one that starts at zero would hide what it multiplies
DRAWN = 0.999
CURE = (
    "Reach other nodes only through `graph.edge_index`, `graph.aggregate`, `graph.rows` and "
    "`graph.mean`,\nand pass the model every tensor that has a row for each node or edge."
)


class UnfitError(InputError):
    """The model fails on the tiny graph even when that is whole."""


def forget_caches(model: Module) -> None:
    """Drop what PyG's `cached=True` has kept, which belongs to another graph."""
    for module in model.modules():
        vars(module).update({name: None for name in vars(module) if name.startswith("_cached_")})


class _Run(WholeGraphStatistics):
    """One pass without randomness, which keeps each module's results."""

    is_dry = True  # so every module is called as in plain PyG, and their results can be paired

    def __init__(self, graph: Graph, places: Places) -> None:
        super().__init__(graph._shard, places)
        self.results: dict[tuple[str, int], list[Tensor]] = {}
        self.failed_in: str | None = None
        self._calls = Counter[str]()

    def enter(self, method: Method, args: Any, kwargs: Any) -> Any:
        self.places.visited.add(method.name)
        try:
            with nullcontext() if CALLS else self:
                result = method.run(args, kwargs)
        except Exception:
            self.failed_in = self.failed_in or method.name
            raise
        if not in_backward():
            self._calls[method.name] += 1
            self.results[method.name, self._calls[method.name]] = [
                each.detach().clone() for each in tensors_in(result) if each.is_floating_point()
            ]
        return result

    def call(self, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.__name__
        if "dropout" in name:
            return args[0]
        if name in DRAWS:
            with own_generators(self.shard.device):
                drawn = func(*args, **kwargs)
            return drawn.fill_(1 if "bernoulli" in name else DRAWN)
        _check_range(name, args, kwargs)
        result = super().call(func, args, kwargs)
        if name not in REDUCTIONS.keys() | ALONG or (at := place()) is None:
            return result
        self.places.visited.add(at)
        whole = self.steps.comm.size == 1
        if whole and name in REDUCTIONS and self.mixes_rows(name, args, kwargs, result):
            indices = name == "max" and not args[0].is_floating_point()
            if not indices or len(args[0]) == self.shard.own or args[0].max() < self.shard.own - 1:
                self.places.statistics[at] = reduce
            elif len(args) == 1 and not kwargs:
                self.places.statistics[at] = _last_own_node
        return result


def _last_own_node(shard: Shard, *_: Any) -> Tensor:
    """Stand in for `index.max()` where a layer counts the nodes by it."""
    return torch.tensor(shard.own - 1, device=shard.device)


def _check_range(name: str, args: Any, kwargs: Any) -> None:
    """Raise before torch would: on a GPU, an index out of range ends all use of the device."""
    pairs: list[tuple[Any, int]] = []  # each index, with the size that it must stay below
    if name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
        parts = args[1] if isinstance(args[1], tuple) else (args[1],)
        leading = takewhile(lambda part: part is not None and part is not Ellipsis, parts)
        pairs = list(zip(leading, args[0].shape, strict=False))
        if Ellipsis in [part for part in parts if not isinstance(part, Tensor)]:
            pairs += [(parts[-1], args[0].shape[-1])]
    elif name == "embedding":
        pairs = [(args[0], len(args[1]))]
    elif name.startswith(("index_", "scatter", "gather")) and args[0].dim():
        dim, index = argument(args, kwargs, 1, "dim"), argument(args, kwargs, 2, "index")
        pairs = [(index, args[0].shape[dim])]
    for index, size in pairs:
        if isinstance(index, Nodes) and name in {"__getitem__"} | READS | ADDITIONS:
            continue  # which reach the halo
        if isinstance(index, Tensor) and index.dtype in (torch.int32, torch.int64):
            indices = index.as_subclass(Tensor)
            if len(beyond := indices[(indices >= size) | (indices < -size)]):
                raise IndexError(
                    f"`{name}` is given row {int(beyond[0])} of {size}. Only `edge_index`, and "
                    "what is cut from it, can read or add to another rank's rows."
                )


class DryRun:
    def __init__(
        self, graph: Graph, places: Places, method: Method, args: Any, kwargs: Any
    ) -> None:
        """The places of the statistics that the run finds are added to `places`."""
        self._graph, self._places, self._method = graph, places, method
        self._comm, self._arguments = graph._shard.comm, (args, kwargs)

    def run(self) -> None:
        comm, module = self._comm, self._method.module
        with ExitStack() as stack:
            stack.enter_context(joined(comm.mpi, comm.timeout))  # in case not all ranks fail
            stack.enter_context(self._apart())
            known = [each for each in module.parameters() if not is_lazy(each)]
            shapes = [each.shape for each in known]
            shapes += [each.shape[1:] for each in tensors_in(self._arguments)]
            widths = set().union(*comm.allgather({size for shape in shapes for size in shape}))
            self._probe = ProbeGraph(self._graph, self._arguments, widths)
            if not self._probe.involved:
                return
            alone = stack.enter_context(closing(Communicator(MPI.COMM_SELF)))
            if any(map(is_lazy, module.parameters())):
                module = self._pass(module, alone, training=False)[0]
            for training in (False, True):
                self._compare(module, alone, training)

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """Shut out the caller's random numbers, gradient mode, precision and checkpoint."""
        device, outer = self._graph.device, CALLS[:]
        CALLS.clear()
        try:
            with (
                own_generators(device),
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(device.type, enabled=False),
                saved_tensors_hooks(Tensor.detach, Tensor.detach) if is_hooked() else nullcontext(),
            ):
                yield
        finally:
            CALLS[:] = outer

    def _compare(self, module: Module, alone: Communicator, training: bool) -> None:
        whole_model, whole, random = self._pass(module, alone, training)
        if random and training:
            return  # it draws in a way that cannot be repeated, so evaluation has to do
        split_model, split, _ = self._pass(module, self._comm, training)
        order, last = list(whole.results), list(whole.results)[-1]
        differing = [
            number
            for number, key in enumerate(order)
            if key in split.results
            and not all(
                self._agree(*pair, key == last)
                for pair in zip(whole.results[key], split.results[key], strict=False)
            )
        ]
        if found := [each[0] for each in self._comm.allgather(differing) if each]:
            raise InputError(
                f"{order[min(found)][0]} cannot be distributed: on a tiny graph, its result on "
                f"{self._comm.size} ranks differs from one process's.\n{CURE}"
            )
        if training:
            self._compare_gradients(whole_model, split_model, split.steps)
        if training and split.steps.sites:
            widths = {str(each.shape[-1]) for each in split.results[last] if each.dim()}
            if split.steps.sites[-1].rpartition("/")[2] in widths:
                self._graph._steps.last_sites.add(split.steps.sites[-1])

    def _compare_gradients(self, whole: Module, split: Module, steps: Steps) -> None:
        """Gradients may differ where results agree, if a layer has a backward pass of its own."""
        errors, lengths = {}, {}
        for (name, ours), theirs in zip(split.named_parameters(), whole.parameters(), strict=True):
            if theirs.grad is not None:
                expected = theirs.grad.to_dense()
                own = torch.zeros_like(expected) if ours.grad is None else ours.grad.to_dense()
                errors[name] = (total(own, steps) - expected).norm().item()
                lengths[name] = expected.norm().item()
        rounding = ROUNDING * math.hypot(*lengths.values())  # of a gradient that cancels to zero
        differing = [n for n in errors if errors[n] > GRADIENT_TOLERANCE * lengths[n] + rounding]
        if found := [each[-1] for each in self._comm.allgather(differing) if each]:
            raise InputError(
                f"{self._method.name} cannot be distributed: on a tiny graph, the gradient of its "
                f"{found[0]} on {self._comm.size} ranks differs from one process's.\n"
                "Take no statistics over nodes in a backward pass, or in a checkpointed function."
            )

    def _agree(self, whole: Tensor, split: Tensor, outermost: bool) -> bool:
        probe = self._probe
        largest = whole.nan_to_num(0, 0, 0).abs().max().item() if whole.numel() else 0
        if probe.nodes in whole.shape and whole.shape != split.shape:
            whole = whole.narrow(whole.shape.index(probe.nodes), probe.own_nodes.start, probe.rows)
        elif outermost and whole.shape[:1] == (probe.edges,):
            whole = whole[probe.own_edges]
        elif not outermost or whole.shape != split.shape:
            return True  # there is no telling which of the whole's rows these are
        return whole.shape == split.shape and torch.allclose(
            whole, split, 0, TOLERANCE * largest + 1e-6, equal_nan=True
        )

    def _pass(
        self, module: Module, comm: Communicator, training: bool
    ) -> tuple[Module, _Run, bool]:
        """Run a copy of the module. Also say whether it drew random numbers."""
        graph, (args, kwargs) = self._probe.build(comm)
        run = _Run(graph, self._places)
        torch.manual_seed(0)
        members = {
            id(real): vars(graph).get(name)
            for name, real in vars(self._graph).items()
            if isinstance(real, Tensor)
        }
        model = _shaken_copy(module, run, members).train(training)
        before = _random_state(graph.device)
        try:
            with _standing_in(graph, self._graph):
                result = tensors_in(getattr(model, self._method.attribute)(*args, **kwargs))
                rows = [x for x in result if x.requires_grad and graph.num_nodes in x.shape]
                if rows and training:
                    torch.cat([plain(x).sin().flatten() for x in rows]).sum().backward()  # type: ignore[no-untyped-call]
        except Exception as error:
            kind, how = (UnfitError, "whole") if comm.size == 1 else (InputError, "split")
            raise kind(
                f"{run.failed_in or self._method.name} cannot be distributed: on a tiny graph of "
                f"{self._probe.nodes} nodes, {how}, it fails with\n"
                f"{type(error).__name__}: {error}\n{CURE}"
            ) from error
        return model, run, not torch.equal(before, _random_state(graph.device))


def _shaken_copy(module: Module, host: _Run, members: dict[int, Any]) -> Module:
    """Copy the module, with noise on its weights and `members` for the graph's tensors."""
    attributes = [value for each in module.modules() for value in vars(each).values()]
    memo: dict[int, Any] = {id(x): x.detach() for x in tensors_in(attributes) if not x.is_leaf}
    memo |= {id(each.host): host for each in attributes if isinstance(each, Method)}
    model = copy.deepcopy(module, memo | members)
    forget_caches(model)
    for weight in model.parameters():
        weight.grad = None
        if not is_lazy(weight) and weight.is_floating_point():
            weight.data.add_(torch.randn_like(weight), alpha=NOISE)
    return model


@contextmanager
def _standing_in(probe: Graph, real: Graph) -> Iterator[None]:
    """The model may reach the real graph by any name, so that object itself is changed."""
    kept = real.__class__, real.__dict__
    real.__class__, real.__dict__ = probe.__class__, probe.__dict__
    try:
        yield
    finally:
        real.__class__, real.__dict__ = kept


def _random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
