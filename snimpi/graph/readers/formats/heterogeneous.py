"""A PyG `HeteroData` as one graph, in the order of its `to_homogeneous`: type after type."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, Self

import numpy as np

from snimpi.errors import InputError
from snimpi.graph.arrays import check_indices, check_rows
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.joined import joined, padded
from snimpi.graph.readers.memory import named_arrays
from snimpi.graph.readers.named import from_named_arrays, listed_edges
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Edges, Source, report_unused


class Heterogeneous:
    def __init__(self, stores: dict[Any, Any], name: str) -> None:
        """`stores` is what the graph's `to_dict` returns."""
        self.name, self.stores = name, {key: named_arrays(each) for key, each in stores.items()}
        self.notes = [f"the graph's `{key}`" for key in self.stores.pop("_global_store", ())]
        self.relations = [key for key in self.stores if isinstance(key, tuple)]
        kinds = [key for key in self.stores if not isinstance(key, tuple)]
        kinds += [end for relation in self.relations for end in relation[::2]]
        self.counts = {kind: self._count(kind) for kind in kinds}

    @classmethod
    def in_memory(cls, graph: Any) -> Self:
        stores = graph.to_dict()
        for kind in graph.node_types:
            stores[kind]["num_nodes"] = graph[kind].num_nodes
        return cls(stores, "The graph in memory")

    def _count(self, kind: str) -> int:
        store = self.stores.get(kind, {})
        if "num_nodes" in store:
            return int(store["num_nodes"].item())
        if "x" not in store or not store["x"].shape:
            raise InputError(f"{self.name}: `{kind}` has no `x` and no `num_nodes`. Set either.")
        return int(store["x"].shape[0])

    def read(self, options: PartitionOptions) -> Source:
        report_unused(self.name, self.notes)
        types = {kind: self._nodes(kind, options) for kind in self.counts}
        return replace(
            joined(self.name, types, regression=options.regression, apart=False),
            edges=self._edges(options),
            directed=True,
            edge_type_names=["__".join(relation) for relation in self.relations],
        )

    def _nodes(self, kind: str, options: PartitionOptions) -> Source:
        """Read the nodes of one type, as a graph without edges."""
        if not self.counts[kind]:
            nothing = Source(name=kind, nodes=1, edges=())
            nothing.nodes = 0  # a type may be empty, though a graph may not
            return nothing
        bare = {"edge_index": np.zeros((2, 0), int), "num_nodes": np.array(self.counts[kind])}
        arrays = Arrays(self.stores[kind] | bare, f"{self.name}: `{kind}`")
        nodes = from_named_arrays(arrays, options)
        masks = (mask for split in nodes.splits for mask in split.values())
        for values in (nodes.features, nodes.labels, *masks):
            if values is not None:
                check_rows(f"{arrays.name} has an array of", values, nodes.nodes, "nodes")
        return nodes

    def _edges(self, options: PartitionOptions) -> Iterator[Edges]:
        firsts = dict(zip(self.counts, accumulate(self.counts.values(), initial=0), strict=False))
        stores = [Arrays(self.stores[each], f"{self.name}: {each}") for each in self.relations]
        weighted = options.weighted is not False and any(each.find("weights") for each in stores)
        openings = (next(iter(listed_edges(each, weighted=weighted)), None) for each in stores)
        width = max((run.width for run in openings if run), default=0)
        for number, arrays in enumerate(stores):
            start, _, end = self.relations[number]
            for run in listed_edges(arrays, weighted=weighted, width=width):
                check_indices(run.senders, self.counts[start], f"{arrays.name}: a source")
                check_indices(run.receivers, self.counts[end], f"{arrays.name}: a target")
                count = len(run.senders)
                yield Edges(
                    run.senders.astype(np.int64) + firsts[start],
                    run.receivers.astype(np.int64) + firsts[end],
                    np.ones(count) if weighted and run.weights is None else run.weights,
                    np.full(count, number),
                    padded(run.attributes, count, width) if width else None,
                )
            arrays.used.discard("edge_type")  # the relation is the type
            arrays.used.add("num_nodes")  # which an `adj_t` implies
            arrays.account()
