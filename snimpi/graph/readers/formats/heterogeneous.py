"""A PyG `HeteroData` as one graph, in the order of its `to_homogeneous`: type after type."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from snimpi.errors import InputError
from snimpi.graph.arrays import check_indices, check_rows
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.joined import joined, padded
from snimpi.graph.readers.memory import named_arrays
from snimpi.graph.readers.named import from_named_arrays, listed_edges
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Edges, Source, report_unused

NAME = "The graph in memory"


class Heterogeneous:
    def __init__(self, graph: Any) -> None:
        self.counts = {kind: graph[kind].num_nodes for kind in graph.node_types}
        for kind in [*self.counts, *(end for each in graph.edge_types for end in each[::2])]:
            if self.counts.get(kind) is None:
                raise InputError(f"{NAME}: `{kind}` has no `x` and no `num_nodes`. Set either.")
        self.stores = {kind: named_arrays(each) for kind, each in graph.to_dict().items()}
        self.relations = list(graph.edge_types)

    def read(self, options: PartitionOptions) -> Source:
        report_unused(NAME, [f"the graph's `{k}`" for k in self.stores.get("_global_store", ())])
        types = {kind: self._nodes(kind, options) for kind in self.counts}
        return replace(
            joined(NAME, types, regression=options.regression, apart=False),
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
        arrays = Arrays(self.stores[kind] | bare, f"{NAME}: `{kind}`")
        nodes = from_named_arrays(arrays, options)
        masks = (mask for split in nodes.splits for mask in split.values())
        for values in (nodes.features, nodes.labels, *masks):
            if values is not None:
                check_rows(f"{arrays.name} has an array of", values, nodes.nodes, "nodes")
        return nodes

    def _edges(self, options: PartitionOptions) -> Iterator[Edges]:
        firsts = dict(zip(self.counts, accumulate(self.counts.values(), initial=0), strict=False))
        stores = [Arrays(self.stores[each], f"{NAME}: {each}") for each in self.relations]
        weighted = options.weighted is not False and any(each.find("weights") for each in stores)
        openings = (next(listed_edges(each, weighted=weighted), None) for each in stores)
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
            arrays.account()
