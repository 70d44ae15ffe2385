"""Divides a shard by node type and by relation, as PyG's heterogeneous layers take a graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from snimpi.backends.base import HostArray
from snimpi.graph import Manifest, Part
from snimpi.torch.functions import on_host
from snimpi.torch.graph import EDGE_MEMBERS, NODE_MEMBERS, Graph, Relation
from snimpi.torch.shard import Shard

NO_ENDS = np.zeros(0, np.int64)


def by_type(graph: Graph, manifest: Manifest, part: Part) -> dict[str | Relation, Graph]:
    """Return a graph without edges for each node type, and one for each relation."""
    whole, names = graph._shard, manifest.node_type_names or []
    types = {name: _node_type(graph, manifest, number, name) for number, name in enumerate(names)}
    positions = torch.empty_like(graph.node_type)  # among the nodes of one type
    for number, name in enumerate(names):
        first, last = types[name]._shard.offsets[graph.rank : graph.rank + 2]
        positions[graph.node_type == number] = torch.arange(first, last, device=graph.device)
    ends = on_host(whole.extended(positions, 0).rows[whole.edges])
    for relation, chosen in _relations(manifest, part):
        sources, targets = types[relation[0]]._shard, types[relation[2]]._shard
        own_targets, ids = ends[1, chosen] - targets.offsets[graph.rank], on_host(sources.node_ids)
        shard = Shard(
            whole.steps, sources.offsets, ends[0, chosen], own_targets, ids, targets.offsets
        )
        values = {"edge_weight": graph.edge_weight, "edge_attr": graph._edge_attr}
        types[relation] = _selection(shard, values, chosen)
    whole.steps.typed = [each._shard for each in types.values()]
    return types


def _node_type(graph: Graph, manifest: Manifest, number: int, name: str) -> Graph:
    chosen = np.flatnonzero(on_host(graph.node_type) == number)
    offsets = np.cumsum([0, *graph._shard.comm.allgather(len(chosen))])
    ids = on_host(graph.node_ids)[chosen] - manifest.nodes_of(number).start
    shard = Shard(graph._steps, offsets, NO_ENDS, NO_ENDS, ids)
    columns = manifest.columns_of(number)
    values = {member: getattr(graph, member) for member in NODE_MEMBERS}
    values["x"] = graph.x[:, columns.start : columns.stop] if columns else None
    nodes = _selection(shard, values, chosen)
    own_names = (each.removeprefix(f"{name}-") for each in graph.node_names[chosen])
    nodes.node_names = np.fromiter(own_names, object)
    nodes.node_ids, nodes.num_classes = shard.node_ids, graph.num_classes
    return nodes


def _selection(shard: Shard, values: dict[str, Any], chosen: HostArray) -> Graph:
    rows = torch.from_numpy(chosen).to(shard.device)
    members = {name: each[rows] for name, each in values.items() if each is not None}
    return Graph(shard, dict.fromkeys([*NODE_MEMBERS, *EDGE_MEMBERS]) | members)


def _relations(manifest: Manifest, part: Part) -> Iterator[tuple[Relation, HostArray]]:
    """Yield each relation with its edges. Reverses are named as by PyG's `ToUndirected`."""
    node_types, reverses = manifest.node_type_names or [], []
    for number, ends in enumerate(manifest.edge_type_ends or []):
        name = str((manifest.edge_type_names or [])[number])
        if not ends and name.count("__") != 2:
            continue  # it has no edges, and its name does not tell its ends either
        source, target = [node_types[end] for end in ends] if ends else name.split("__")[::2]
        name = name.removeprefix(f"{source}__").removesuffix(f"__{target}")
        chosen = np.flatnonzero(part.edge_type == number)
        if source != target and manifest.reversed_edges and part.edge_reversed is not None:
            added = part.edge_reversed[chosen]
            reverses.append(((target, f"rev_{name}", source), chosen[added]))
            chosen = chosen[~added]
        yield (source, name, target), chosen
    yield from reverses
