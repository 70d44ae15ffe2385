"""What happens around each call of a distributed model."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only
from torch_geometric.data import Data

from snimpi.errors import InputError
from snimpi.torch.adapters.edges import Nodes
from snimpi.torch.adapters.layers import Method
from snimpi.torch.adapters.statistics import Places, WholeGraphStatistics, tensors_in
from snimpi.torch.checks.dry_run import CURE, DryRun
from snimpi.torch.constants import constant, keep
from snimpi.torch.gradients import plain
from snimpi.torch.graph import Graph
from snimpi.torch.replicas import Replicas, equalise
from snimpi.torch.rows import Rows, find_axes, mark, whole_sums
from snimpi.torch.steps import in_backward


class Distribution:
    """What the modules of one model share. Each of their calls goes through `enter`."""

    is_dry = False

    def __init__(self, root: str, graph: Graph, check: bool) -> None:
        self._root = root
        self.graph, self.replicas = graph, Replicas(graph._steps)
        self._check = check and graph.ranks > 1
        self._places = Places()
        self._checked: set[Hashable] = set()  # the ways of calling that have had a dry run
        self._axes: dict[Hashable, dict[Hashable, int | None]] = {}  # of each way's latest results
        self._mode: WholeGraphStatistics | None = None  # of the outermost call that is under way

    def __deepcopy__(self, memo: Any) -> Self:
        other = copy.copy(self)
        other.replicas, other._mode = Replicas(self.graph._steps), None
        return other

    def enter(self, method: Method, args: Any, kwargs: Any) -> Any:
        module, graph = method.module, self.graph
        if self._mode:
            self._mode.meet(method.name)
            self.replicas.adopt(module.parameters(recurse=False))
            return method.run(args, kwargs)
        leaves = tree_leaves((args, kwargs))
        if method.attribute != "forward" and not any(isinstance(x, Nodes | Graph) for x in leaves):
            with whole_sums():
                return method.__wrapped__(*args, **kwargs)
        self.replicas.adopt(module.parameters())
        if self._is_batch(leaves):
            return self._run_on_batch(method, args, kwargs)
        way, marked = _way_of_calling(method, args, kwargs), [x for x in leaves if type(x) is Rows]
        if any(each.requires_grad for each in marked):
            args, kwargs = tree_map_only(Tensor, _unmarked, (args, kwargs))
        if way not in self._axes and not in_backward():
            self.dry_run(method, args, kwargs)
            self._axes[way] = {}
            for tensor in (each for each in leaves if isinstance(each, Tensor)):
                keep(tensor)

        # A part such as a `Linear` head may be called by one rank alone, unless it is trained.
        trained = torch.is_grad_enabled() and (marked or any(x is graph.x for x in leaves))
        if graph.ranks > 1 and not in_backward() and (trained or not self._is_simple(method)):
            result, made, self._axes[way] = self._run_together(method, args, kwargs)
            axes = self._axes[way]
        else:
            result = self._run(method, args, kwargs)[0]
            made, axes = _results(result, leaves), self._axes.get(way, {})
            if not in_backward():
                axes = dict.fromkeys(made, marked[0].axis) if marked else {}
        for key in made.keys() & axes.keys():
            mark(made[key], graph._shard, axes[key])
        return result

    def dry_run(self, method: Method, args: Any, kwargs: Any) -> None:
        way = _way_of_calling(method, args, kwargs)
        if self._check and way not in self._checked and not self._is_simple(method):
            self._equalise(method.module)
            DryRun(self.graph, self._places, method, args, kwargs).run()
            self._checked.add(way)

    def _is_batch(self, leaves: list[Any]) -> bool:
        """Whether the arguments are of a loader's batch, or hold edges that were cut from one."""
        if not self.graph._batched or any(isinstance(each, Nodes | Graph) for each in leaves):
            return False
        tensors = tensors_in([x.to_dict() if isinstance(x, Data) else x for x in leaves])
        edges = any(x.dim() == 2 and len(x) == 2 and x.dtype == torch.int64 for x in tensors)
        return edges or any(each in self.graph._batched for each in tensors)

    def _run_on_batch(self, method: Method, args: Any, kwargs: Any) -> Any:
        """A batch holds all that its seeds need, so only batch norms reach across the ranks."""
        shard, given = self.graph._shard, tensors_in((args, kwargs))
        if shard.comm.size > 1 and not in_backward():
            self._equalise(method.module)
        mode = WholeGraphStatistics(shard, Places())
        mode.sizes = {x.shape[-(x.dtype == torch.int64)] for x in given if x.dim()}
        args, kwargs = tree_map_only(Tensor, _unmarked, (args, kwargs))
        result = self._run(method, args, kwargs, mode)[0]
        if shard.comm.size > 1 and not in_backward():
            made = _results(result, given)
            for key, axis in find_axes(made, shard).items():
                mark(made[key], shard, axis)
        return result

    def _run(
        self, method: Method, args: Any, kwargs: Any, on_batch: WholeGraphStatistics | None = None
    ) -> tuple[Any, WholeGraphStatistics]:
        graph, steps = self.graph, self.graph._steps
        self._mode, steps.model = (
            on_batch or WholeGraphStatistics(graph._shard, self._places),
            method.module,
        )
        try:
            with self._mode:
                if steps.training and not on_batch:  # which is no epoch to the policies
                    steps.begin()
                return method.run(args, kwargs), self._mode
        finally:
            self._mode = None
            if graph._edge_attr_is_unread:
                steps.note("note: the graph has `edge_attr`, which this model is not given.")

    def _run_together(
        self, method: Method, args: Any, kwargs: Any
    ) -> tuple[Any, dict[Hashable, Tensor], dict[Hashable, int | None]]:
        """Return the call's result, the tensors that the call made, and their axes."""
        module, shard = method.module, self.graph._shard
        self._equalise(module)
        before, restore = _attributes(module), _snapshot(module)
        result, mode = self._run(method, args, kwargs)
        checked = self._check and not self._is_simple(method)
        if checked and any(shard.steps.of_all_ranks(bool(mode.unvisited))):
            keep_result, known = _snapshot(module), len(self._places.statistics)
            restore()
            self._check_new_branch(method, args, kwargs, mode)
            if len(self._places.statistics) > known:
                result = self._run(method, args, kwargs)[0]
            else:
                keep_result()
        made = _results(result, tree_leaves((args, kwargs)))
        kept = _attributes(module).items()  # as `VGAE` keeps its means for `kl_loss`
        made |= {key: each for key, each in kept if each is not before.get(key)}
        return result, made, find_axes(made, shard)

    def _check_new_branch(
        self, method: Method, args: Any, kwargs: Any, mode: WholeGraphStatistics
    ) -> None:
        """Repeat the dry run, since the call has run code that no dry run has."""
        DryRun(self.graph, self._places, method, args, kwargs).run()
        missed = {name for at, name in mode.unvisited.items() if at not in self._places.visited}
        if names := set.intersection(*self.graph._shard.comm.allgather(missed - {""})):
            raise InputError(
                f"{min(names)} cannot be distributed: it reduces over nodes or edges in a branch "
                f"that is not taken on a tiny graph.\n{CURE}"
            )
        self._places.visited.update(mode.unvisited)

    def _equalise(self, module: Module) -> None:
        equalise([each for each in module.parameters() if not is_lazy(each)], self.graph._steps)

    def _is_simple(self, method: Method) -> bool:
        """Whether the method is that of one of torch's own layers within the model."""
        torchs = type(method.module).__module__.startswith("torch.nn.")
        return method.name != self._root and torchs and not list(method.module.children())


def _unmarked(tensor: Tensor) -> Tensor:
    return plain(tensor) if tensor.requires_grad else tensor


def _results(result: Any, given: list[Any]) -> dict[Hashable, Tensor]:
    """Return the floating-point tensors in a call's result that are new, by their place."""
    return {
        place: each
        for place, each in enumerate(tree_leaves(result))
        if _is_values(each) and not constant(each) and not any(each is one for one in given)
    }


def _attributes(model: Module) -> dict[Hashable, Tensor]:
    pairs = ((path, vars(module).items()) for path, module in model.named_modules())
    return {(path, name): x for path, items in pairs for name, x in items if _is_values(x)}


def _is_values(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided


def _snapshot(model: Module) -> Callable[[], None]:
    """Return a function that puts the model's counters, caches and buffers back as they are now."""
    made = [x for x in model.modules() if not any(map(is_lazy, x.parameters(recurse=False)))]
    attributes = [(vars(each), dict(vars(each))) for each in made]
    buffers = [(x, x.detach().clone()) for each in made for x in each.buffers(recurse=False)]

    def restore() -> None:
        for current, saved in attributes:
            current.update(saved)
        for buffer, values in buffers:
            buffer.data.copy_(values)

    return restore


def _way_of_calling(method: Method, args: Any, kwargs: Any) -> Hashable:
    leaves, layout = tree_flatten((args, kwargs))
    return method.name, method.attribute, str(layout), tuple(map(_kind, leaves))


def _kind(value: Any) -> Any:
    if isinstance(value, Tensor):
        return type(value) if isinstance(value, Nodes) else Tensor, value.dim(), value.dtype
    return value if isinstance(value, bool | str) else type(value)
