"""What a user's script sees of the graph."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from snimpi.errors import InputError
from snimpi.halo.directory import Directory, Request
from snimpi.models.features import listing
from snimpi.torch.adapters import products
from snimpi.torch.adapters.edges import EdgeIndex
from snimpi.torch.constants import keep
from snimpi.torch.functions import on_host, summing_type, swap, total_and_count
from snimpi.torch.gradients import Loss, plain
from snimpi.torch.rows import find_axes, mark
from snimpi.torch.shard import Shard
from snimpi.torch.steps import CALLS

NODE_MEMBERS = "x", "y", "train_mask", "val_mask", "test_mask", "node_ids", "node_type"
EDGE_MEMBERS = "edge_weight", "edge_attr", "edge_type"
Relation = tuple[str, str, str]  # the sources' type, a name, and the targets' type


class Graph:
    """One rank's shard of a graph, from `load`. All ranks make every call, in the same order.

    A tensor that the graph does not have is None.
    """

    x: Tensor
    y: Tensor
    train_mask: Tensor
    val_mask: Tensor
    test_mask: Tensor
    node_ids: Tensor  # each own node's index in the source
    node_names: NDArray[Any]  # the user's own id of each
    node_type: Tensor
    edge_index: Tensor  # into the own nodes; a source from `num_nodes` up is in the halo
    edge_weight: Tensor
    edge_type: Tensor
    num_classes: int
    node_type_names: list[Any] | None
    edge_type_names: list[Any] | None
    close: Callable[[], None]  # ends its use before the script ends

    def __init__(self, shard: Shard, members: dict[str, Any], *, symmetric: bool = False) -> None:
        self._shard, self._steps = shard, shard.steps
        self._edges = EdgeIndex.of(shard.edges, shard)
        self._edge_attr, self._edge_attr_read = members.pop("edge_attr"), False
        self._batched: Any = WeakIdKeyDictionary()  # the tensors of the loaders' batches
        self._types: dict[str | Relation, Graph] = {}
        vars(self).update(members, edge_index=self._edges)
        self.rank, self.ranks, self.device = shard.comm.rank, shard.comm.size, shard.device
        self.num_nodes, self.total_nodes = shard.own, int(shard.offsets[-1])
        self.num_features = 0 if members["x"] is None else members["x"].shape[1]
        for each in (self.x, self._edges, self.edge_weight):
            if each is not None:
                keep(each, symmetric=symmetric)

    @property
    def edge_attr(self) -> Tensor:
        self._edge_attr_read = True
        return self._edge_attr  # type: ignore[no-any-return]

    @edge_attr.setter
    def edge_attr(self, values: Tensor) -> None:
        self._edge_attr = values

    def __getitem__(self, key: str | Relation) -> "Graph":
        """Return the nodes of one type, or the edges of one relation, as `HeteroData` does."""
        if key not in self._typed:
            raise InputError(
                f"The graph has no {key!r}, only {listing([*map(repr, self._types)])}."
            )
        return self._types[key]

    @property
    def node_types(self) -> list[str]:
        return [key for key in self._typed if isinstance(key, str)]

    @property
    def edge_types(self) -> list[Relation]:
        return [key for key in self._typed if isinstance(key, tuple)]

    def metadata(self) -> tuple[list[str], list[Relation]]:
        return self.node_types, self.edge_types

    def collect(self, name: str) -> dict[Any, Any]:
        """Return a member of each node type, or of each relation, that has it."""
        keys = self.edge_types if name.startswith("edge_") else self.node_types
        return {key: each for key in keys if (each := getattr(self[key], name)) is not None}

    x_dict = property(lambda self: self.collect("x"))
    y_dict = property(lambda self: self.collect("y"))
    edge_index_dict = property(lambda self: self.collect("edge_index"))
    edge_weight_dict = property(lambda self: self.collect("edge_weight"))
    edge_attr_dict = property(lambda self: self.collect("edge_attr"))

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of all ranks' entries. It is the same on each, and differentiable."""
        values = getattr(values, "own", values).as_subclass(Tensor)
        own = values.sum(dtype=summing_type(values))
        return Loss.of(torch.div(*total_and_count(own, values.numel(), self._steps)), self._shard)

    def aggregate(self, rows: Tensor, how: str) -> Tensor:
        """Return each own node's weighted "sum" or "mean" of its sources, or "gcn"'s `Â @ rows`."""
        if how not in ("sum", "mean", "gcn"):
            raise InputError(f'graph.aggregate takes "sum", "mean" or "gcn", not {how!r}.')
        edges, weights = self._edges, self.edge_weight
        rows = plain(rows) if rows.requires_grad else rows
        if rows.dtype == torch.float64:
            weights = rows.new_ones(edges.shape[1]) if weights is None else weights.double()
        if how == "gcn":
            edges, weights = products.gcn_norm(edges, weights, self.num_nodes)
        out = products.aggregate(rows, edges, weights, mean=how == "mean" and weights is None)
        if how == "mean" and weights is not None:
            sums = weights.new_zeros(len(out)).index_add_(0, edges[1], weights)
            out = out / sums.where(sums != 0, 1).view(-1, *[1] * (rows.dim() - 1))
        return out if CALLS else mark(out, self._shard, 0)

    def rows(self, own_rows: Tensor, node_ids: Any) -> Tensor:
        """Return any nodes' rows, by their index in the source. They are exact, with gradients."""
        ids = on_host(node_ids) if isinstance(node_ids, Tensor) else np.asarray(node_ids)
        shard, comm, nodes = self._shard, self._shard.comm, self.total_nodes
        kind = "halo" if own_rows.requires_grad and shard.steps.streams.training else "evaluation"
        with comm.together("control"):
            shard.require_own(own_rows)
            if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= nodes):
                raise InputError(f"graph.rows takes whole node ids from 0 to {nodes - 1}.")
        positions, place = np.unique(self._directory.positions(ids, kind), return_inverse=True)
        request = Request.for_rows(positions, shard.offsets, comm, kind)
        sent = plain(own_rows)[torch.from_numpy(request.asked).to(self.device)]
        received = swap(sent, self._steps, request.outgoing, request.incoming, kind)
        back = torch.from_numpy(place.reshape(-1)).to(self.device)
        found = received.index_select(0, back).view((*ids.shape, *own_rows.shape[1:]))
        if CALLS or not found.is_floating_point() or comm.size == 1:
            return found
        axes = find_axes({0: found}, shard, guess=int(np.argmax(ids.shape or 0)))
        return mark(found, shard, axes[0]) if axes else found

    def gather(self, own_rows: Tensor) -> Tensor | None:
        """Return all nodes' rows in the source's order, on rank 0's CPU. Other ranks get None."""
        comm = self._shard.comm
        with comm.together("control"):
            self._shard.require_own(own_rows)
        sent = own_rows.float() if own_rows.dtype == torch.bfloat16 else own_rows  # NumPy lacks it
        ids, rows = (comm.collect(on_host(each), "evaluation") for each in (self.node_ids, sent))
        whole = torch.from_numpy(rows[np.argsort(ids)]).to(own_rows.dtype)
        return whole if comm.rank == 0 else None

    def state_dict(self) -> dict[str, Any]:
        """Return this rank's policies and their epoch, to save beside the optimiser's state."""
        return self._steps.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from that state. If it is of other ranks or policies, they begin anew."""
        self._steps.load_state_dict(state)

    @property
    def bytes(self) -> dict[str, int]:
        """What this rank has sent so far, by kind, beside `halo_if_exact`."""
        forecast, exact = (
            s.plain_bytes() for s in (self._steps.streams, self._steps.exact["halo"])
        )
        return self._shard.comm.counter.by_kind | {key: forecast[key] + exact[key] for key in exact}

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # a model that holds the graph can be copied

    @property
    def _typed(self) -> "dict[str | Relation, Graph]":
        if not self._types:
            raise InputError(
                "The graph has no node types.\nLoad a HeteroData or a table for each type, or give "
                "`node_type_column`."
            )
        return self._types

    @property
    def _edge_attr_is_unread(self) -> bool:
        read = any(each._edge_attr_read for each in (self, *self._types.values()))
        return self._edge_attr is not None and not read

    @cached_property
    def _directory(self) -> Directory:
        return Directory(on_host(self.node_ids), self._shard.comm)
