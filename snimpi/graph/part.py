"""What training sees of a partitioned graph: its manifest, and one rank's part."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Facts about the whole graph, the same on every rank."""

    parts: int
    nodes: int
    edges: int  # stored entries: an undirected edge counts twice
    directed: bool
    weighted: bool
    features: int  # width; 0 if the graph has none
    feature_entries: int  # non-zero feature values
    classes: int  # 0 if the graph has no labels; in a regression, the number of targets
    multilabel: bool
    label_names: list[Any]  # the user's own label (a number or text) for each class, or target
    train_nodes: int
    valid_nodes: int
    test_nodes: int
    fingerprint: str  # of edges, features, labels and split: the same for any partition of them
    # A field with a default may be absent from an older partition.
    feature_names: list[str] | None = None  # one for each feature, if the source names them
    edge_features: int = 0  # the width of `edge_attr`
    edge_type_names: list[Any] | None = None  # the user's own name or number for each type
    node_type_names: list[Any] | None = None
    # Where each node type has its own ids, such as `user-17`, the nodes go type after type.
    node_type_counts: list[int] | None = None
    node_type_columns: list[tuple[int, int]] | None = None  # where its features start and stop
    # Each edge type's source and target node types, or None where it has no single such pair.
    edge_type_ends: list[tuple[int, int] | None] | None = None
    reversed_edges: int = 0  # typed edges that the import added as the reverses of others
    regression: bool = False
    splits: int = 1  # how many the partition stores
    split_index: int | None = 0  # which of them is in use; None for one from a file
    # Columns and their offsets. Such a feature is stored as its value minus the offset.
    feature_offsets: list[tuple[int, float]] | None = None
    float64_targets: bool = False
    reading: dict[str, Any] | None = None  # the settings that the source was read with

    def nodes_of(self, node_type: int) -> range:
        """Return a range of `Part.node_ids` that holds all nodes of a type."""
        if not (counts := self.node_type_counts):
            return range(self.nodes)
        return range(sum(counts[:node_type]), sum(counts[: node_type + 1]))

    def columns_of(self, node_type: int) -> range:
        """Return the columns that hold a node type's features. Its rows are 0 in all others."""
        columns = self.node_type_columns
        return range(*columns[node_type]) if columns else range(self.features)

    def column_offsets(self) -> NDArray[np.float64]:
        """Return what must be added to each stored feature to give the source's value."""
        offsets = np.zeros(self.features)
        for column, offset in self.feature_offsets or ():
            offsets[column] = offset
        return offsets

    @property
    def task(self) -> str:
        """The name of the task that the labels call for."""
        return "regression" if self.regression else "labels" if self.multilabel else "classes"


@dataclass(kw_only=True)
class Part:
    """One rank's own rows. A node's position is its place in the concatenation of all parts."""

    offsets: NDArray[np.int64]  # rank r owns positions offsets[r] to offsets[r + 1]
    node_ids: NDArray[np.int64]  # each row's index in the source; it keys the random draws
    edges: csr_array  # own rows × positions: float32 weights of in-edges, sorted, without loops
    features: NDArray[np.float32] | csr_array | None
    # int32 classes, -1 for none; or uint8 rows × classes, or float rows × targets, 0 for none
    labels: NDArray[Any] | None
    train: NDArray[np.bool_]  # the three masks hold labelled nodes only
    valid: NDArray[np.bool_]
    test: NDArray[np.bool_]
    labelled: NDArray[np.bool_] | None = None  # None if an older multi-label partition cannot tell
    splits: NDArray[np.uint8] | None = None  # rows × splits: 1 for train + 2 for valid + 4 for test
    node_type: NDArray[np.int64] | None = None
    # If edges have types or attributes, several may join the two nodes of one entry of `edges`.
    typed_edges: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None  # positions, own rows
    typed_weights: NDArray[np.float32] | None = None  # one for each of those, if weighted
    edge_attr: NDArray[np.float32] | None = None
    edge_type: NDArray[np.int64] | None = None
    edge_reversed: NDArray[np.bool_] | None = None  # added as a reverse, under the same type
