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
    classes: int  # 0 if the graph has no labels
    multilabel: bool
    label_names: list[Any]  # the user's own label (a number or text) for each class
    train_nodes: int
    valid_nodes: int
    test_nodes: int
    fingerprint: str  # of edges, features, labels and split: the same for any partition of them
    # A field with a default may be absent from an older partition.
    feature_names: list[str] | None = None  # one for each feature, if the source names them


@dataclass(kw_only=True)
class Part:
    """One rank's own rows. A node's position is its place in the concatenation of all parts."""

    offsets: NDArray[np.int64]  # rank r owns positions offsets[r] to offsets[r + 1]
    node_ids: NDArray[np.int64]  # each row's index in the source; it keys the random draws
    edges: csr_array  # own rows × positions: float32 weights of in-edges, sorted, without loops
    features: NDArray[np.float32] | csr_array | None
    labels: NDArray[Any] | None  # int32 classes, -1 for none; or uint8 rows × classes
    train: NDArray[np.bool_]  # the three masks hold labelled nodes only
    valid: NDArray[np.bool_]
    test: NDArray[np.bool_]
