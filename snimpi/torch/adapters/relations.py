"""Joins the edges of all relations into one bipartite graph, as `HGTConv` needs them."""

from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.utils import hetero

from snimpi.torch.adapters.edges import EdgeIndex
from snimpi.torch.functions import on_host
from snimpi.torch.shard import Shard

PYG_JOIN = hetero.construct_bipartite_edge_index


def join(edges: Any, source_starts: Any, target_starts: Any, *args: Any, **kwargs: Any) -> Any:
    """Stand in for PyG's function, whose offsets would move halo nodes among the own rows."""
    if not all(isinstance(edges[key], EdgeIndex) for key in source_starts):
        return PYG_JOIN(edges, source_starts, target_starts, *args, **kwargs)
    shards = tuple(edges[key].shard for key in source_starts)
    bare = {key: edges[key].as_subclass(Tensor) for key in source_starts}
    starts = np.cumsum([0, *(each.nodes for each in shards)]).tolist()
    joined, values = PYG_JOIN(
        bare, dict(zip(bare, starts, strict=False)), target_starts, *args, **kwargs
    )
    first = shards[0]
    if shards not in first.stacked:
        first.stacked[shards] = _stacked(shards)
    stacked = first.stacked[shards]
    joined[0] = stacked.edges[0, joined[0]]
    return EdgeIndex.of(joined, stacked), values


def _stacked(shards: tuple[Shard, ...]) -> Shard:
    """Return a shard whose own rows are those of these shards, one after another.

    It has an edge from each node of each shard, which tells the number that the node now has.
    """
    counts = np.array([np.diff(each.offsets) for each in shards])  # shards × ranks
    offsets = np.cumsum([0, *counts.sum(0)])
    starts = offsets[:-1] + counts.cumsum(0) - counts
    sources = np.concatenate(
        [
            each.positions + (start - each.offsets[:-1])[on_host(each.owners)]
            for each, start in zip(shards, starts, strict=True)
        ]
    )
    ids = np.concatenate([on_host(each.node_ids) for each in shards])
    one_each = np.arange(len(offsets))
    return Shard(shards[0].steps, offsets, sources, np.zeros_like(sources), ids, one_each)
