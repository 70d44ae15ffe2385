"""Small graphs, and a partition put together again in the source's own order."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from hypothesis import HealthCheck, settings

from snimpi.graph import partition, read_manifest, read_node_names, read_part

QUICK = settings(
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def random_graph(nodes=30, edges=90, width=4, seed=0):
    """Directed, with loops and duplicates. Every feature is exact in a few decimal digits."""
    random = np.random.default_rng(seed)
    role = random.permutation(nodes) % 3
    return {
        "edge_index": random.integers(nodes, size=(2, edges)),
        "x": (random.integers(1, 400, (nodes, width)) / 4).astype(np.float32),
        "y": random.permutation(nodes) % 3,
        "train_mask": role == 0,
        "val_mask": role == 1,
        "test_mask": role == 2,
    }


def dense_adjacency(pairs, nodes, weights=None, directed=False):
    """By the manual's rules, the slow way: row = receiver."""
    matrix = np.zeros((nodes, nodes), np.float32)
    for at, (sender, receiver) in enumerate(zip(*pairs, strict=True)):
        weight = 1 if weights is None else weights[at]
        matrix[receiver, sender] = max(matrix[receiver, sender], weight)
    np.fill_diagonal(matrix, 0)
    return matrix if directed else np.maximum(matrix, matrix.T)


def reassembled(folder, ranks=1):
    parts = [read_part(folder, rank, ranks) for rank in range(ranks)]
    order = np.argsort(np.concatenate([part.node_ids for part in parts]))

    def joined(name):
        pieces = [getattr(part, name) for part in parts]
        if pieces[0] is None:
            return None
        return np.concatenate([p.toarray() if sp.issparse(p) else p for p in pieces])[order]

    manifest, labels = read_manifest(folder), joined("labels")
    if labels is not None and labels.ndim == 1:
        labels = [None if label < 0 else manifest.label_names[label] for label in labels]
    names = np.concatenate([read_node_names(folder, rank, ranks) for rank in range(ranks)])
    return SimpleNamespace(
        manifest=manifest,
        edges=sp.vstack([part.edges for part in parts], format="csr")[order][:, order],
        x=joined("features"),
        y=labels,
        masks=[joined(name).tolist() for name in ("train", "valid", "test")],
        names=names[order].tolist(),
    )


def imported(source, parts=1, **options):
    return reassembled(partition(source, parts, "out", **options))


def assert_edges(found, pairs, nodes, **rules):
    np.testing.assert_array_equal(found.edges.toarray(), dense_adjacency(pairs, nodes, **rules))


def assert_same(found, graph, *, directed=False, split=True):
    assert_edges(
        found,
        graph["edge_index"],
        len(graph["x"]),
        weights=graph.get("edge_weight"),
        directed=directed,
    )
    np.testing.assert_array_equal(found.x, graph["x"])
    np.testing.assert_array_equal(found.y, graph["y"])
    if split:
        assert found.masks == [graph[f"{key}_mask"].tolist() for key in ("train", "val", "test")]
