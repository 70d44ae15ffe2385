"""`snimpi.torch.distribute`: makes a model work on all ranks' shards as one."""

import inspect
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from torch.fx import GraphModule
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.nn import HANConv, HeteroDictLinear, MessagePassing

from snimpi.errors import InputError
from snimpi.torch.adapters.layers import Messages, Method, copy_whole
from snimpi.torch.checks.dry_run import UnfitError, forget_caches
from snimpi.torch.distribution import Distribution
from snimpi.torch.graph import EDGE_MEMBERS, NODE_MEMBERS, Graph
from snimpi.torch.replicas import copy_from_root, release

M = TypeVar("M", bound=Module)


def distribute(model: M, graph: Graph, *, check: bool = True) -> M:
    """Change `model` so that all ranks together compute what it would on the whole graph.

    The model gets rank 0's weights, and `backward` leaves the whole graph's gradient on every rank.
    Each way of calling it is first tried on a tiny graph, whole and split, and `InputError` names a
    layer that differs. Without `check`, nothing is tried, and only batch norms see all ranks' rows.
    """
    if isinstance(compiled := getattr(model, "_orig_mod", None), Module):
        distribute(compiled, graph, check=check)
        return model
    _require_same_shapes(model.to(graph.device), graph)
    _require_every_type(model, graph)
    forget_caches(model)
    distribution = Distribution(type(model).__name__, graph, check)
    release(model.parameters())  # from an earlier graph
    distribution.replicas.adopt(model.parameters())
    copy_from_root([each for each in model.buffers() if not is_lazy(each)], graph._steps)
    graph._steps.model = model
    guessed = _guess_arguments(model, graph)
    _wrap(model, distribution)
    if guessed:
        with suppress(UnfitError):  # if the guess does not suit the model, its first call will tell
            distribution.dry_run(vars(model)["forward"], guessed, {})
    return model


def _wrap(model: Module, distribution: Distribution) -> None:
    """Wrap each module's `forward`, and the model's own public methods, such as `encode`."""
    library = isinstance(model, MessagePassing | GraphModule)
    methods = () if library else inspect.getmembers(type(model))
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
        if isinstance(module, GraphModule):  # from `to_hetero`, with a class of its own
            type(module).__deepcopy__ = copy_whole  # type: ignore[method-assign,assignment]
        if isinstance(module, HeteroDictLinear) and hasattr(module, "_hook"):
            module._forward_pre_hooks[module._hook.id] = _initialise_lazily
        if isinstance(module, MessagePassing):
            for attribute in ("propagate", "edge_updater"):
                vars(module)[attribute] = Messages(module, attribute, name)


def _initialise_lazily(layer: Any, given: Any) -> None:
    """PyG finds a type's width from its first row, but a rank may own no node of the type."""
    rows = {name: x.new_empty(1, x.shape[-1]) for name, x in given[0].items()}
    layer.initialize_parameters(layer, [rows])


def _guess_arguments(model: Module, graph: Graph) -> tuple[Any, ...]:
    """Return the graph's members that `forward` asks for by name, if it asks for nothing else."""
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.default is each.empty]
    if not {*NODE_MEMBERS, *EDGE_MEMBERS, "edge_index"}.issuperset(names):
        return ()
    members = tuple(getattr(graph, name) for name in names)
    return () if any(each is None for each in members) else members


def _require_every_type(model: Module, graph: Graph) -> None:
    """`HANConv` skips its mean over a type that a rank lacks, so the others would wait for ever."""
    if any(isinstance(each, HANConv) for each in model.modules()):
        for name in graph.node_types:
            if not np.diff(graph[name]._shard.offsets).all():
                raise InputError(
                    f"HANConv cannot be distributed, since a rank owns no node of type {name}.\n"
                    "Use fewer ranks, or HGTConv."
                )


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
