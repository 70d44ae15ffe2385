"""A PyG `HeteroData` as one graph, in the order of its `to_homogeneous`: type after type."""

import logging
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import (
    RowSource,
    check_indices,
    check_rows,
    even_bounds,
    pieces,
    row_blocks,
)
from snimpi.graph.readers.array_names import Arrays
from snimpi.graph.readers.memory import named_arrays
from snimpi.graph.readers.named import from_named_arrays, listed_edges
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Edges, Source, Split, report_unused

log = logging.getLogger("snimpi")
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
        kinds = [self._nodes(kind, options) for kind, count in self.counts.items() if count]
        counts = list(self.counts.values())
        names = (f"{kind}-{at}" for kind, count in self.counts.items() for at in range(count))
        return Source(
            name=NAME,
            nodes=sum(counts),
            edges=self._edges(options),
            directed=True,
            features=_features(kinds),
            labels=_labels(kinds, options.regression),
            splits=_splits(kinds),
            node_names=np.fromiter(names, object),
            node_types=np.repeat(np.arange(len(counts)), counts),
            node_type_names=list(self.counts),
            edge_type_names=["__".join(relation) for relation in self.relations],
        )

    def _nodes(self, kind: str, options: PartitionOptions) -> Source:
        """Read the nodes of one type, as a graph without edges."""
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
                    _padded(run.attributes, count, width) if width else None,
                )
            arrays.used.discard("edge_type")  # the relation is the type
            arrays.account()


def _features(kinds: list[Source]) -> RowSource | None:
    """Join the features of all types, with zeros up to the widest."""
    if not (given := [each.features for each in kinds if each.features is not None]):
        return None
    width = max((*each.shape, 1)[1] for each in given)

    def blocks() -> Iterator[Any]:
        for each in kinds:
            rows = np.zeros((each.nodes, 0)) if each.features is None else each.features
            if any(map(issparse, given)):
                rows = csr_array(rows.reshape(each.nodes, -1), copy=True)
                rows.resize(each.nodes, width)
                yield from row_blocks(rows)
            else:
                yield from (
                    _padded(x, len(x), width) for x in pieces(rows, even_bounds(each.nodes, width))
                )

    return RowSource((sum(each.nodes for each in kinds), width), blocks())


def _padded(rows: NDArray[Any] | None, count: int, width: int) -> NDArray[Any]:
    rows = np.zeros((count, 0)) if rows is None else rows.reshape(count, -1)
    return np.pad(rows, [(0, 0), (0, width - rows.shape[1])])


def _splits(kinds: list[Source]) -> list[Split]:
    """Join the types' splits. A type without one is in no set, and a single one serves in all."""
    count = max(len(each.splits) for each in kinds) if kinds else 0
    if any(1 < len(each.splits) < count for each in kinds):
        raise InputError(f"{NAME}: its types have different numbers of splits. Give them as many.")
    owns = [(each.nodes, each.splits or [{}]) for each in kinds]
    return [
        {
            key: np.concatenate([own[at % len(own)].get(key, np.zeros(n, bool)) for n, own in owns])
            for key in SPLITS
        }
        for at in range(count)
    ]


def _labels(kinds: list[Source], regression: bool) -> NDArray[Any] | None:
    """Join the types' labels. The nodes of a type without labels are unlabelled."""
    given = {each.name: each.labels for each in kinds if each.labels is not None}
    if not given:
        return None
    given = {name: labels.reshape(len(labels), -1) for name, labels in given.items()}
    forms = {(labels.shape[1], labels.dtype.kind in "OSU") for labels in given.values()}
    if len(forms) > 1:
        raise InputError(f"{NAME}: its types have labels of different kinds. Keep one type's `y`.")
    if len(given) > 1 and not regression:
        log.warning("%s: several types have labels, and equal labels are one class.", NAME)
    [(width, text)] = forms
    none: Any = np.array("", object) if text else np.float32(np.nan)
    return np.concatenate([given.get(k.name, np.full((k.nodes, width), none)) for k in kinds])
