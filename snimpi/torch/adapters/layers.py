"""Stands in for a module's methods, and for a PyG layer's `propagate` and `edge_updater`.

PyG's own code would be right as it is, since `EdgeIndex` fetches the halo. The stand-ins make sums
fast, and leave out the edges from rows that a policy has left out.
"""

import copy
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch.nn.parameter import is_lazy
from torch_geometric.nn import (
    GCNConv,
    Linear,
    MeanAggregation,
    MessagePassing,
    SumAggregation,
    aggr,
)

from snimpi.torch.adapters import products, relations
from snimpi.torch.adapters.edges import EdgeIndex
from snimpi.torch.constants import constant
from snimpi.torch.steps import calling, current_call

ORDERED = (
    aggr.MLPAggregation,
    aggr.LSTMAggregation,
    aggr.GRUAggregation,
    aggr.LCMAggregation,
    aggr.PatchTransformerAggregation,
)
# PyG's functions that a distributed module's code finds replaced, and what replaces each.
REPLACED: dict[str, tuple[Any, Any]] = {
    "gcn_norm": (products.PYG_GCN_NORM, products.gcn_norm),
    "construct_bipartite_edge_index": (relations.PYG_JOIN, relations.join),
}
HOOKS = [
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate")
    for when in ("", "_pre")
]
MODULE_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
WIDEST_KEPT = 2  # features, in widths of the layer, whose sum is worth its memory


def copy_whole(original: Any, memo: Any) -> Any:
    """Make a deep copy with all the attributes, whatever the class would do."""
    other = memo[id(original)] = object.__new__(type(original))
    vars(other).update(copy.deepcopy(vars(original), memo))
    return other


class _StandIn:
    """An attribute of a module in place of a method. A deep copy of the module has its own."""

    module: Module
    attribute: str
    __deepcopy__ = copy_whole

    def __reduce__(self) -> Any:
        """Pickle the class's own method, so that a saved model is plain PyG again."""
        return getattr, (self.module, self.attribute)


@dataclass(eq=False, repr=False)
class Messages(_StandIn):
    """A layer's `propagate` or `edge_updater`."""

    module: Module
    attribute: str
    name: str  # of the module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _pass_messages(self.module, self.attribute, self.name, *args, **kwargs)


@dataclass(eq=False, repr=False)
class Method(_StandIn):
    """A module's `forward`, or a public method of the model."""

    host: Any  # whose `enter` makes the call, by way of `run`
    name: str  # of the module
    module: Module
    attribute: str
    __wrapped__: Callable[..., Any]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.host.enter(self, args, kwargs)

    def run(self, args: Any, kwargs: Any) -> Any:
        """Call the method, whose code then finds our versions of the `REPLACED` functions."""
        homes = [vars(sys.modules.get(kind.__module__, sys)) for kind in type(self.module).__mro__]
        found = [
            (names, name)
            for name, (pygs, _) in REPLACED.items()
            for names in homes
            if names.get(name) is pygs
        ]
        for names, name in found:
            names[name] = REPLACED[name][1]
        try:
            with calling(self.name, self.module):
                if not self.host.is_dry and _may_sum_first(self, args, kwargs):
                    return _sum_first(self.module, self.__wrapped__, args, kwargs)
                return self.__wrapped__(*args, **kwargs)
        finally:
            for names, name in found:
                names[name] = REPLACED[name][0]


def _may_sum_first(method: Method, args: Any, kwargs: Any) -> bool:
    """Whether a plain `GCNConv`, whose inner rows no hook watches, is given constant features."""
    layer: Any = method.module
    if not _is_just(layer, GCNConv) or not _is_just(layer.lin, Linear):
        return False
    given, lin = dict(zip(("x", "edge_index"), args, strict=False)) | kwargs, layer.lin
    rows, edges = given.get("x"), given.get("edge_index")
    return (
        isinstance(edges, EdgeIndex)
        and not edges.shard.steps.has_site(method.name)  # as in a state of an earlier release
        and isinstance(rows, Tensor)
        and constant(rows) is not None
        and (rows.dim(), rows.dtype, rows.layout) == (2, torch.float32, torch.strided)
        and rows.shape[1] <= WIDEST_KEPT * layer.out_channels
        and not torch.is_autocast_enabled(rows.device.type)
        and _only_sums(layer)
        and lin.bias is None
        and not is_lazy(lin.weight)
        and sum(len(getattr(lin, hooks)) for hooks in MODULE_HOOKS) == hasattr(lin, "_hook")
    )


def _is_just(module: Any, kind: Any) -> bool:
    """Whether the distributed module is of that very class, with the class's own `forward`."""
    wrapped = getattr(module.forward, "__wrapped__", None)
    return type(module) is kind and getattr(wrapped, "__func__", None) is kind.forward


def _sum_first(layer: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Compute `(Â x) W` for `Â (x W)`, since `Â x` is summed only once."""
    vars(layer).update(lin=lambda rows: rows, bias=None)  # which hide the module's own
    try:
        sums = forward(*args, **kwargs)
    finally:
        del vars(layer)["lin"], vars(layer)["bias"]
    return functional.linear(sums, layer.lin.weight, layer.bias)


def _only_sums(layer: Any) -> bool:
    """Whether the layer takes a sum or a mean of its messages, and nothing watches them."""
    watched = layer.explain or any(getattr(layer, hooks) for hooks in HOOKS)
    return type(layer.aggr_module) in (SumAggregation, MeanAggregation) and not watched


def _pass_messages(
    layer: Any, method: str, name: str, /, edge_index: Any, size: Any = None, **given: Any
) -> Any:
    def original(edges: Any, **values: Any) -> Any:
        return getattr(type(layer), method)(layer, edges, size=size, **values)

    if not isinstance(edge_index, EdgeIndex) or layer.flow != "source_to_target":
        return original(edge_index, **given)
    with ExitStack() as stack:
        call = current_call()
        if not call or call.module is not layer:
            call = stack.enter_context(calling(name, layer))
        call.passing = True
        stack.callback(setattr, call, "passing", False)
        if method == "propagate" and (result := _fused(layer, edge_index, size, given)) is not None:
            return result
        if method == "propagate" and any(isinstance(x, ORDERED) for x in layer.modules()):
            edge_index = _in_order_of_ids(layer, edge_index, given)
        return _over_present_rows(layer, method, original, edge_index, given)


def _in_order_of_ids(layer: Any, edges: EdgeIndex, given: dict[str, Any]) -> Tensor:
    """Sort each node's edges by their sources' ids, so that the partition has no say."""
    sources, targets = edges.as_subclass(Tensor)
    order = (targets * int(edges.shard.offsets[-1]) + edges.shard.all_ids[sources]).argsort(
        stable=True
    )
    _select_edges(given, layer._user_args, order)
    return edges[:, order]


def _select_edges(given: dict[str, Any], names: list[str], chosen: Tensor) -> None:
    """Index each argument that has a row for each edge, with a mask or a permutation."""
    lifted = {name[:-2] for name in names if name[-2:] in ("_i", "_j")}
    for name, value in given.items():
        if name not in lifted and isinstance(value, Tensor) and value.shape[:1] == chosen.shape:
            given[name] = value[chosen]


@dataclass(frozen=True)
class _Symbol:
    """Stands for a product of a message's arguments. Any other arithmetic with it fails."""

    factors: tuple[str, ...]
    column: bool  # whether it has two dimensions

    def __mul__(self, other: "_Symbol") -> "_Symbol":
        return _Symbol(self.factors + other.factors, self.column and other.column)

    def view(self, *shape: int) -> "_Symbol":
        return self._column(shape == (-1, 1))

    reshape = view

    def unsqueeze(self, dim: int) -> "_Symbol":
        return self._column(dim in (1, -1))

    def __getitem__(self, key: Any) -> "_Symbol":
        return self._column(key == (slice(None), None))

    def _column(self, asked: bool) -> "_Symbol":
        if self.column or not asked or len(self.factors) > 1:
            raise TypeError
        return _Symbol(self.factors, True)


def _fused(layer: Any, edges: EdgeIndex, size: Any, given: dict[str, Any]) -> Tensor | None:
    """Compute the result by one SpMM if the layer takes a (weighted) sum or mean of its sources."""
    kind, updates = type(layer), layer.inspector.get_param_names("update")
    if (
        not _only_sums(layer)
        or kind.aggregate is not MessagePassing.aggregate
        or not kind.propagate.__module__.endswith(("_propagate", ".message_passing"))  # PyG's
        or layer.node_dim not in (0, -2)
        or any(each not in (None, edges.shard.own, edges.shard.targets) for each in size or ())
        or not given.keys() >= set(updates)
    ):
        return None
    values = {
        name: _of_sources(given.get(name[:-2])) if name.endswith("_j") else given.get(name, default)
        for name, default in _message_defaults(layer).items()
    }
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    rows = [tensors[name] for name in tensors if name.endswith("_j")]
    weights = [tensors[name] for name in tensors if not name.endswith("_j")]
    if (
        any(name.endswith("_i") for name in values)
        or [(each.dim(), each.is_floating_point()) for each in rows] != [(2, True)]
        or [(each.shape, each.requires_grad) for each in weights]
        not in ([], [(edges.shape[1:], False)])
        or not _multiplies(layer, values, tensors)
    ):
        return None
    mean = type(layer.aggr_module) is MeanAggregation
    out = products.aggregate(rows[0], edges, next(iter(weights), None), mean=mean)
    return layer.update(out, **{name: given[name] for name in updates})  # type: ignore[no-any-return]


def _multiplies(layer: Any, values: dict[str, Any], tensors: dict[str, Tensor]) -> bool:
    """Whether the layer's message is the product of those tensors, and does nothing else."""
    symbols = {name: _Symbol((name,), value.dim() > 1) for name, value in tensors.items()}
    try:
        message = layer.message(**values | symbols)
        product = message.column and sorted(message.factors) == sorted(tensors)
    except Exception:
        return False
    return product and not any(isinstance(each, _Symbol) for each in vars(layer).values())


def _message_defaults(layer: Any) -> dict[str, Any]:
    """Return `message`'s defaults. An argument that PyG supplies gets an unusable value."""
    return {
        name: Parameter.empty if name in layer.special_args else parameter.default
        for name, parameter in layer.inspector.get_param_dict("message").items()
    }


def _of_sources(value: Any) -> Any:
    return value[0] if isinstance(value, tuple | list) else value


def _over_present_rows(
    layer: Any, method: str, original: Callable[..., Any], edges: EdgeIndex, given: dict[str, Any]
) -> Any:
    shard, present = edges.shard, None
    names = layer._user_args if method == "propagate" else layer._edge_user_args
    for name in sorted(names):  # in one order on all ranks
        rows = _of_sources(given.get(name[:-2]))
        if name.endswith("_j") and isinstance(rows, Tensor):
            mask = shard.extended(rows, layer.node_dim).present
            present = mask if present is None else present if mask is None else present & mask
    if present is None:
        return original(edges, **given)

    sources = edges.as_subclass(Tensor)[0]
    kept = present[sources]
    _select_edges(given, names, kept)
    if method == "edge_updater":
        values = original(edges[:, kept], **given)
        return values.new_zeros(len(kept), *values.shape[1:]).index_put((kept,), values)
    # A layer that is given `index` normalises over the edges that are left, as attention does.
    normalises = "index" in layer.inspector.get_flat_param_names(["message", "edge_update"])
    if normalises or type(layer.aggr_module) is not SumAggregation:
        return original(edges[:, kept], **given)
    scales = shard.rescaling(present)[sources[kept]]

    def rescale(_: Any, __: Any, messages: Tensor) -> Tensor:
        return (messages.movedim(layer.node_dim, -1) * scales).movedim(-1, layer.node_dim)

    with layer.register_message_forward_hook(rescale):
        return original(edges[:, kept], **given)
