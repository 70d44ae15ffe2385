"""One rank's shard of the graph, and how tensors of its own rows reach across the ranks.

Nodes are numbered with the own rows first and then the halo's. A typed graph has a further shard
for each relation, whose rows are those of the relation's sources.
"""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.directory import Request
from snimpi.halo.operations import Aggregate, GatherHalo
from snimpi.halo.operator import Operator, expanding
from snimpi.torch.constants import constant
from snimpi.torch.functions import as_tensor, device_of, linear, on_host, pooled_like, swap
from snimpi.torch.steps import Steps, current_call


class Extended(NamedTuple):
    rows: Tensor  # the own ones, then the halo's; those that are absent are zero
    present: Tensor | None = None  # a mask of them, if some are absent


class Shard:
    def __init__(
        self,
        steps: Steps,
        offsets: HostArray,
        sources: HostArray,
        targets: HostArray,
        node_ids: HostArray,
        target_offsets: HostArray | None = None,
    ) -> None:
        """The edges lead from positions, which `offsets` divides among the ranks, to own rows.

        If the targets are other nodes than the sources, `target_offsets` divides them.
        """
        self.steps, self.comm, self.offsets = steps, steps.comm, offsets
        self.target_offsets = offsets if target_offsets is None else target_offsets
        self.targets = int(np.diff(self.target_offsets)[self.comm.rank])
        self.bipartite = self.target_offsets is not offsets
        self.backend = steps.streams.backend
        self.device = device_of(self.backend)
        self.node_ids = torch.from_numpy(node_ids).to(self.device)
        first, last = offsets[self.comm.rank : self.comm.rank + 2].tolist()
        cut = (sources < first) | (sources >= last)
        halo, place = np.unique(sources[cut], return_inverse=True)
        self.own, self.nodes = last - first, last - first + len(halo)
        self.positions = np.concatenate([np.arange(first, last), halo])
        edges = np.stack([sources, targets], dtype=np.int64)
        edges[0] -= first
        edges[0, cut] = self.own + place
        self.edges = torch.from_numpy(edges).to(self.device)
        self._cut = self.operator(torch.from_numpy(edges[:, cut]), None, symmetric=True)
        self.products: dict[tuple[str, int], object] = {}  # the latest of each site
        self.stacked: dict[tuple[Shard, ...], Shard] = {}  # of several that begin with this one

    @property
    def row_counts(self) -> set[int]:
        """How many rows a tensor of own nodes or edges may have: of all, or of one type."""
        return {n for each in (self, *self.steps.typed) for n in (each.own, each.edges.shape[1])}

    def operator(self, edges: Tensor, weights: Tensor | None, *, symmetric: bool) -> Operator:
        sources, targets = on_host(edges)
        values = np.ones(len(sources), np.float32) if weights is None else on_host(weights.float())
        small = np.int32 if max(self.offsets[-1], self.target_offsets[-1]) < 2**31 else np.int64
        entries = values, (targets.astype(small), self.positions.astype(small)[sources])
        matrix = csr_array(entries, shape=(self.targets, self.offsets[-1]))
        if symmetric or not self.bipartite:
            return Operator.of_edges(matrix, self.offsets, not symmetric, self.comm)
        request = Request.for_rows(self.positions[sources], self.offsets, self.comm, "setup")
        targets = request.tell(targets + self.target_offsets[self.comm.rank])
        entries = request.tell(values), (request.asked.astype(small), targets.astype(small))
        reverse = csr_array(entries, shape=(self.own, self.target_offsets[-1]))
        forward = expanding(matrix, self.offsets, self.comm)
        return Operator(forward, expanding(reverse, self.target_offsets, self.comm), self.comm)

    def aggregate(self, rows: Tensor, operator: Operator, *, exact: bool) -> Tensor:
        """Return `operator @ rows`, with the exchange hidden behind the local edges."""
        steps, flat = self.steps, self._flat(rows)

        def product(operation: Aggregate) -> Tensor:
            forward = partial(operation.forward, epoch=steps.epoch)
            backward = partial(operation.backward, epoch=steps.epoch)
            return linear(flat, steps, forward, backward).view(self.targets, *rows.shape[1:])

        if known := constant(rows):
            once = partial(steps.exactly, Aggregate, operator, flat.shape[1], "setup")
            kept = known.derived(operator, lambda: product(once()))
            pooled = kept.is_cpu and kept.dtype == torch.float32
            return pooled_like(kept, self.backend).copy_(kept) if pooled else kept.clone()
        return product(steps.operation(Aggregate, operator, flat.shape[1], exact=exact))

    def extended(self, rows: Tensor, dim: int) -> Extended:
        """Return the rows, whose nodes lie along `dim`, with the halo's after them."""
        dim, call = dim % rows.dim(), current_call()
        if self.comm.size == 1:
            return Extended(rows)
        if known := constant(rows):
            return known.derived((self, dim), lambda: self._extend(rows, dim, once=True))
        # Only message passing can do without a row. Degrees and the like need no forecast.
        if call and call.passing:
            exact = needs_exact(rows)
        else:
            exact = not rows.requires_grad or self.steps.streams.forward.policy.omits_rows
        fetched = call.fetched if call else {}
        key = self, id(rows), rows.is_inference() or rows._version, dim, exact
        if key not in fetched:
            fetched[key] = rows, self._extend(rows, dim, exact=exact)
        return fetched[key][1]  # type: ignore[no-any-return]

    def folded(self, rows: Tensor, dim: int) -> Tensor:
        """Return the own rows of extended ones, each plus what other ranks hold for it."""
        moved = rows.movedim(dim, 0)
        flat = moved.reshape(self.nodes, math.prod(moved.shape[1:]))
        if rows.dtype == torch.float64:
            route, halo = self._cut.forward, flat[self.own :]
            returned = swap(halo, self.steps, route.incoming, route.outgoing, self._kind(rows))
            sums = flat[: self.own].index_add(0, self._boundary, returned)
        else:
            gather = self.steps.operation(GatherHalo, self._cut, flat.shape[1], exact=True)
            maps = partial(self._fold, gather, 0), partial(self._gather, gather, 0, [])
            sums = linear(flat, self.steps, *maps)
        return sums.view(self.own, *moved.shape[1:]).movedim(0, dim)

    def rescaling(self, present: Tensor) -> Tensor:
        """Return, for each node, the factor that makes a sum over the present rows unbiased."""
        if not self.steps.streams.forward.policy.repeats_draw:
            return present.float()
        drawn = present.new_zeros(self.comm.size, dtype=torch.float32)
        drawn.index_add_(0, self.owners, present.float())
        return (self.owners.bincount(minlength=len(drawn)) / drawn.clamp(min=1))[self.owners]

    @cached_property
    def all_ids(self) -> Tensor:
        """The own nodes' ids, and then the halo's."""
        return self.extended(self.node_ids, 0).rows

    @cached_property
    def _boundary(self) -> Tensor:
        return torch.from_numpy(self._cut.forward.pack.indices).to(self.device, torch.int64)

    def _kind(self, rows: Tensor) -> str:
        """Return the kind under which an exact exchange of these rows is counted."""
        if not self.steps.streams.training or not rows.is_floating_point():
            return "setup"
        return "halo" if self.steps.training else "evaluation"

    @cached_property
    def owners(self) -> Tensor:
        owners = np.searchsorted(self.offsets, self.positions, "right") - 1
        return torch.from_numpy(owners).to(self.device)

    def _extend(self, rows: Tensor, dim: int, exact: bool = True, once: bool = False) -> Extended:
        steps, moved = self.steps, rows.movedim(dim, 0)
        flat = self._flat(moved)
        present: list[Tensor] = []
        if not rows.is_floating_point() or rows.dtype == torch.float64:  # policies take float32
            route = self._cut.forward
            halo = swap(
                flat[self._boundary], steps, route.outgoing, route.incoming, self._kind(rows)
            )
            whole = torch.cat([flat, halo])
        else:
            use = GatherHalo, self._cut, flat.shape[1]
            gather = steps.exactly(*use, "setup") if once else steps.operation(*use, exact=exact)
            forward = partial(self._gather, gather, steps.epoch, present)
            whole = linear(flat, steps, forward, partial(self._fold, gather, steps.epoch))
        return Extended(whole.view(self.nodes, *moved.shape[1:]).movedim(0, dim), *present)

    def _gather(self, gather: GatherHalo, epoch: int, present: list[Tensor], rows: Array) -> Array:
        """Return the own rows and the halo's. If some are absent, append a mask to `present`."""
        finish = gather.forward(rows, epoch)
        out = self.backend.empty((self.nodes, rows.shape[1]))
        self.backend.copy(rows, out[: self.own])
        halo = finish()
        if halo.rows is None:
            self.backend.clear(out[self.own :])
        else:
            self.backend.copy(halo.rows, out[self.own :])
        if self.nodes > self.own and (halo.rows is None or halo.present is not None):
            present.append(torch.arange(self.nodes, device=self.device) < self.own)
            if halo.rows is not None:
                present[0][self.own :] = as_tensor(halo.present).bool()
        return out

    def _fold(self, gather: GatherHalo, epoch: int, rows: Array) -> Array:
        finish_into = gather.backward(rows[self.own :], epoch)
        out = self.backend.empty((self.own, rows.shape[1]))
        self.backend.copy(rows[: self.own], out)
        finish_into(out)
        return out

    def _flat(self, rows: Tensor) -> Tensor:
        self.require_own(rows)
        return rows.reshape(self.own, math.prod(rows.shape[1:]))

    def require_own(self, rows: Tensor) -> None:
        if rows.shape[:1] != (self.own,):
            raise InputError(
                f"A tensor of shape {tuple(rows.shape)} is used as if it had a row for each of "
                f"this rank's {self.own} nodes."
            )


def needs_exact(rows: Tensor) -> bool:
    """Whether the layer may keep its result for good, as `SGConv(cached=True)` does."""
    call = current_call()
    return not rows.requires_grad and (not call or bool(getattr(call.module, "cached", False)))
