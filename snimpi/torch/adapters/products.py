"""Sums and means over edges, by snimpi's SpMM."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.utils import scatter

from snimpi.backends.base import Array
from snimpi.halo.operator import Operator
from snimpi.models.features import inverse
from snimpi.torch.adapters.edges import EdgeIndex
from snimpi.torch.constants import Constant, constant, keep
from snimpi.torch.functions import linear, on_host
from snimpi.torch.shard import Shard, needs_exact
from snimpi.torch.steps import current_call

PYG_GCN_NORM = gcn_conv.gcn_norm


def aggregate(rows: Tensor, edges: EdgeIndex, weights: Tensor | None, *, mean: bool) -> Tensor:
    """Return each own node's sum or mean, over its edges, of the weight times the source's row."""
    if rows.dtype == torch.float64:
        return _aggregate_by_torch(rows, edges, weights, mean)
    if not (known := _constants(edges, weights)):
        return _aggregate_changing(rows, edges, weights, mean)
    shard, symmetric = edges.shard, all(each.symmetric for each in known)

    def make() -> Operator:
        whole = shard.operator(edges, weights, symmetric=symmetric)
        if not mean:
            return whole
        return whole.scaled(_inverse_degrees(edges), np.ones(shard.own, np.float32))

    operator = known[-1].derived((known[0], mean), make)
    return shard.aggregate(rows, operator, exact=needs_exact(rows))


def gcn_norm(edge_index: Any, edge_weight: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Return PyG's `gcn_norm`, which is computed only once for constant edges."""
    compute = partial(PYG_GCN_NORM, edge_index, edge_weight, *args, **kwargs)
    if not isinstance(edge_index, EdgeIndex) or not (known := _constants(edge_index, edge_weight)):
        return compute()

    def make() -> Any:
        for each in (both := compute()):
            keep(each, symmetric=all(each.symmetric for each in known))
        return both

    both = known[-1].derived((known[0], args, *kwargs.items()), make)
    return both if _constants(*both) else compute()  # a layer may have changed them in place


def _constants(edges: Tensor, weights: Tensor | None) -> list[Constant]:
    """Return the constants of the edges and the weights, or none unless both are constant."""
    found = [constant(each) for each in (edges, weights) if each is not None]
    return [each for each in found if each] if all(found) else []


def _inverse_degrees(edges: EdgeIndex) -> Any:
    return inverse(np.bincount(on_host(edges)[1], minlength=edges.shard.targets))


@dataclass
class _Product:
    """The matrix of some edges: own rows × own and halo rows."""

    shard: Shard
    edges: Tensor
    weights: Tensor | None
    mean: bool
    matrix: csr_array

    @classmethod
    def of(cls, edges: EdgeIndex, weights: Tensor | None, mean: bool) -> "_Product":
        shard, (sources, targets) = edges.shard, on_host(edges)
        values = np.ones(len(sources), np.float32) if weights is None else on_host(weights.float())
        values = values * _inverse_degrees(edges)[targets] if mean else values
        matrix = csr_array((values, (targets, sources)), shape=(shard.targets, shard.nodes))
        return cls(shard, edges.clone(), None if weights is None else weights.clone(), mean, matrix)

    def fits(self, edges: Tensor, weights: Tensor | None, mean: bool) -> bool:
        if mean != self.mean or not torch.equal(edges, self.edges):
            return False
        if weights is None or self.weights is None:
            return weights is self.weights
        return torch.equal(weights, self.weights)

    @cached_property
    def _transposed(self) -> csr_array:
        return self.matrix.T.tocsr()

    def times(self, rows: Array, *, transposed: bool = False) -> Array:
        backend, matrix = self.shard.backend, self._transposed if transposed else self.matrix
        out = backend.empty((matrix.shape[0], rows.shape[1]))
        backend.spmm(backend.resident(matrix), rows, out)
        return out


def _aggregate_by_torch(
    rows: Tensor, edges: EdgeIndex, weights: Tensor | None, mean: bool
) -> Tensor:
    """Sum with a row for each edge, since the SpMM is of float32."""
    sent = rows[edges[0]]
    sent = sent if weights is None else sent * weights.view(-1, *[1] * (rows.dim() - 1))
    return scatter(sent, edges[1], 0, edges.shard.targets, "mean" if mean else "sum")  # type: ignore[no-any-return]


def _aggregate_changing(
    rows: Tensor, edges: EdgeIndex, weights: Tensor | None, mean: bool
) -> Tensor:
    """Edges that may differ in the next step cannot have a route, so the whole halo is fetched."""
    shard, call = edges.shard, current_call()
    shard.require_own(rows)
    known: dict[Any, Any] = shard.products
    fitting = (each for each in known.values() if each.fits(edges, weights, mean))
    product = next(fitting, None) or _Product.of(edges, weights, mean)
    if call:
        call.products += 1
    known[(call.name, call.products) if call else ("", 0)] = product
    extended, present = shard.extended(rows, 0)
    flat = extended.unsqueeze(-1).flatten(1)
    if present is not None:
        flat = flat * shard.rescaling(present)[:, None]
    result = linear(flat, shard.steps, product.times, partial(product.times, transposed=True))
    return result.view(shard.targets, *rows.shape[1:])
