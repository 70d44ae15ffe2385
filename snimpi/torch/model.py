"""`snimpi.torch.distribute`: makes a model work on all ranks' shards as one."""

import copy
import inspect
from collections.abc import Hashable
from functools import partial
from typing import Any, Self, TypeVar

from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_flatten, tree_leaves
from torch_geometric.nn import MessagePassing

from snimpi.errors import InputError
from snimpi.torch.adapters.edges import Nodes
from snimpi.torch.adapters.layers import Method, pass_messages
from snimpi.torch.adapters.statistics import WholeGraph
from snimpi.torch.checks.dry_run import DryRun, UnfitError, forget_caches
from snimpi.torch.constants import keep
from snimpi.torch.gradients import Replicas, copy_from_root, release
from snimpi.torch.graph import EDGE_MEMBERS, NODE_MEMBERS, Graph
from snimpi.torch.steps import in_backward

M = TypeVar("M", bound=Module)


def distribute(model: M, graph: Graph, *, check: bool = True) -> M:
    """Change `model` so that all ranks together compute what it would on the whole graph.

    It gets rank 0's weights, and `backward` leaves the whole graph's gradient on every rank. Each
    way of calling it is first tried on a tiny graph, whole and split, and `InputError` names a
    layer that differs. Without `check`, nothing is tried, and only batch norms see all ranks' rows.
    """
    _require_same_shapes(model.to(graph.device), graph)
    forget_caches(model)
    distribution = Distribution(type(model).__name__, graph, check)
    release(model.parameters())  # from an earlier graph
    distribution.replicas.adopt(model.parameters())
    copy_from_root([each for each in model.buffers() if not is_lazy(each)], graph._steps)
    graph._steps.model = model
    guessed = _guess_arguments(model, graph)
    _wrap(model, distribution)
    if guessed:
        distribution.check_early(model, guessed)
    return model


class Distribution:
    """What the modules of one model share. Every call of theirs goes through `enter`."""

    def __init__(self, root: str, graph: Graph, check: bool) -> None:
        self._root = root
        self.graph, self.replicas = graph, Replicas(graph._steps)
        self._check = check and graph.ranks > 1
        self._places: set[Hashable] = set()  # of statistics over nodes or edges
        self._checked: set[Hashable] = set()
        self._seen: set[Hashable] = set()
        self._active = False

    def __deepcopy__(self, memo: Any) -> Self:
        other = copy.copy(self)
        other.replicas, other._active = Replicas(self.graph._steps), False
        return other

    def enter(self, method: Method, args: Any, kwargs: Any) -> Any:
        module, graph = method.module, self.graph
        if self._active:
            self.replicas.adopt(module.parameters(recurse=False))
            return method.run(args, kwargs)
        leaves = tree_leaves((args, kwargs))
        if method.attribute != "forward" and not any(isinstance(x, Nodes | Graph) for x in leaves):
            return method.__wrapped__(*args, **kwargs)
        self.replicas.adopt(module.parameters())
        if (way := _way_of_calling(method, args, kwargs)) not in self._seen and not in_backward():
            self._dry_run(method, args, kwargs)
            self._seen.add(way)
            for tensor in (each for each in leaves if isinstance(each, Tensor)):
                keep(tensor)
        self._active, graph._steps.model = True, module
        try:
            with WholeGraph(graph._steps, graph.node_ids, self._places):
                if graph._steps.training:
                    graph._steps.begin()
                return method.run(args, kwargs)
        finally:
            self._active = False
            if graph._edge_attr is not None and not graph._edge_attr_read:
                graph._steps.note("note: the graph has `edge_attr`, which this model is not given.")

    def check_early(self, model: Module, args: tuple[Any, ...]) -> None:
        """If the guessed arguments do not suit the model, its first call will tell."""
        try:
            self._dry_run(vars(model)["forward"], args, {})
        except UnfitError:
            return

    def _dry_run(self, method: Method, args: Any, kwargs: Any) -> None:
        way = _way_of_calling(method, args, kwargs)
        # A part such as a `Linear` head may be called by one rank alone.
        simple = method.name != self._root and _is_torchs_own(method.module)
        if self._check and way not in self._checked and not simple:
            DryRun(self.graph, self._places, method, args, kwargs).run()
            self._checked.add(way)


def _wrap(model: Module, distribution: Distribution) -> None:
    """Wrap each module's `forward`, and the model's own public methods, such as `encode`."""
    methods = () if isinstance(model, MessagePassing) else inspect.getmembers(type(model))
    public = [
        name
        for name, value in methods
        if inspect.isfunction(value) and not name.startswith("_") and not hasattr(Module, name)
    ]
    for path, module in model.named_modules():
        name = f"{path} ({type(module).__name__})" if path else type(module).__name__
        for attribute in ["forward", *(public if module is model else ())]:
            original = getattr(module, attribute)
            original = original.__wrapped__ if isinstance(original, Method) else original
            vars(module)[attribute] = Method(distribution, name, module, attribute, original)
        if isinstance(module, MessagePassing):
            for attribute in ("propagate", "edge_updater"):
                vars(module)[attribute] = partial(pass_messages, module, attribute, name)


def _way_of_calling(method: Method, args: Any, kwargs: Any) -> Hashable:
    leaves, layout = tree_flatten((args, kwargs))
    return method.name, method.attribute, str(layout), tuple(map(_kind, leaves))


def _is_torchs_own(module: Module) -> bool:
    return type(module).__module__.startswith("torch.nn.") and not list(module.children())


def _kind(value: Any) -> Any:
    if isinstance(value, Tensor):
        return type(value), value.dim(), value.dtype
    return value if isinstance(value, bool | str) else type(value)


def _guess_arguments(model: Module, graph: Graph) -> tuple[Any, ...]:
    """The graph's members that `forward` asks for by name, if it asks for nothing else."""
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.default is each.empty]
    if not {*NODE_MEMBERS, *EDGE_MEMBERS, "edge_index"}.issuperset(names):
        return ()
    members = tuple(getattr(graph, name) for name in names)
    return () if any(each is None for each in members) else members


def _require_same_shapes(model: Module, graph: Graph) -> None:
    tensors = [*model.named_parameters(), *model.named_buffers()]
    own = {(name, None if is_lazy(each) else tuple(each.shape)) for name, each in tensors}
    everyone = graph._steps.comm.allgather(own)
    if differing := set.union(*everyone) - set.intersection(*everyone):
        raise InputError(
            f"{min(name for name, _ in differing)} of this {type(model).__name__} differs in shape "
            "between the ranks.\nKeep tensors with a row for each own node outside the model, and "
            "pass them to it."
        )
