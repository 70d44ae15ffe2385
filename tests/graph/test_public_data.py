import numpy as np
import pytest

from snimpi.graph import partition, read_manifest
from snimpi.graph.store.describe import balance
from tests.graph.graphs import imported
from tests.support.needs import public_data


@pytest.mark.parametrize(
    ("source", "counts", "more"),
    [
        ("cora", (2708, 10556, 1433, 7), {"train_nodes": 140, "valid_nodes": 500}),
        ("citeseer", (3327, 9104, 3703, 6), {"isolated": 48, "unlabelled": 15, "test_nodes": 1000}),
        ("amazon-computers/graph.npz", (13752, 491722, 767, 10), {"isolated": 281}),
        ("blogcatalog/graph.npz", (5196, 343486, 128, 6), {"train_nodes": 3117}),
        ("coauthor-cs/graph.npz", (18333, 163788, 6805, 15), {"sparse_features": True}),
        ("tolokers/tolokers.npz", (11758, 1038000, 10, 2), {"train_nodes": 5879}),
        ("structure-only/GD01_b.mtx", (18, 52, 0, 0), {"loops": 2}),
        ("structure-only/chesapeake.mtx", (39, 340, 0, 0), {}),
        ("structure-only/jazz.graph", (198, 5484, 0, 0), {}),
        ("structure-only/karate.graph", (34, 156, 0, 0), {}),
        ("structure-only/wiki-Vote.txt.gz", (7115, 201524, 0, 0), {}),
    ],
)
def test_published_counts_and_balanced_work(source, counts, more):
    found = read_manifest(partition(public_data(source), 8, "out"))
    assert (found.nodes, found.edges, found.features, found.classes) == counts
    assert {name: getattr(found, name) for name in more} == more
    assert found.nodes < 1000 or balance(found) <= 1.1


def test_cora_from_tables_is_cora_from_planetoid():
    def profile(graph):
        """Each node's degree and word count, and the size of its class."""
        sizes = [graph.y.count(label) for label in graph.y]
        words = np.count_nonzero(graph.x, axis=1)
        return sorted(zip(np.diff(graph.edges.indptr), words, sizes, strict=True))

    folder = public_data("cora-tables")
    tables = imported(folder / "cora.cites", nodes=folder / "cora.content.gz")
    assert "Neural_Networks" in tables.manifest.label_names
    assert profile(tables) == profile(imported(public_data("cora")))
