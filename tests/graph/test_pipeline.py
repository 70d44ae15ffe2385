import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from snimpi.errors import InputError
from snimpi.graph import generate, limits, partition, read_manifest, read_part
from snimpi.graph.settings import METHOD_NAMES
from snimpi.graph.store.describe import balance
from tests.graph.graphs import QUICK, assert_same, imported, random_graph, reassembled
from tests.support.launch import environment


@QUICK
@given(
    nodes=st.integers(1, 50),
    edges=st.integers(0, 200),
    layout=st.sampled_from([(1, 1), (3, 3), (4, 2), (8, 8), (6, 1)]),
    method=st.sampled_from(METHOD_NAMES),
    directed=st.booleans(),
    weighted=st.booleans(),
    sparse=st.booleans(),
)
def test_any_partition_holds_exactly_the_graph(
    tiny_blocks, nodes, edges, layout, method, directed, weighted, sparse
):
    graph, (parts, ranks) = random_graph(nodes, edges, width=9), layout
    if weighted:
        graph["edge_weight"] = np.random.default_rng(0).integers(1, 9, edges) / 2
    if sparse:
        graph["x"][graph["x"] > 10] = 0
    folder = partition(graph, parts, "out", method=method, directed=directed)
    assert_same(reassembled(folder, ranks), graph, directed=directed)


def test_report_counts_duplicates_loops_and_isolated_nodes(caplog):
    caplog.set_level("INFO", "snimpi")
    graph = {"edge_index": [[0, 0, 1, 2, 2], [1, 1, 2, 2, 1]], "y": [0, 1, 0, 1, 0]}
    found = imported(graph, 8).manifest
    assert (found.edges, found.duplicates, found.loops, found.isolated) == (4, 1, 1, 2)
    assert "1 duplicates merged, 1 self loops dropped" in caplog.text
    assert "60/20/20" in caplog.text


def test_halo_figures_match_the_stored_edges():
    folder = partition(random_graph(60, 100), 3, "out", directed=True)
    parts = [read_part(folder, rank, 3) for rank in range(3)]
    owners = np.repeat(range(3), np.diff(parts[0].offsets))
    halos = [
        {p for p in part.edges.indices if owners[p] != rank} for rank, part in enumerate(parts)
    ]
    sent = np.bincount([owners[position] for halo in halos for position in halo])
    assert read_manifest(folder).part_halo_rows == [len(halo) for halo in halos]
    assert read_manifest(folder).part_sent_rows == sent.tolist()


def test_fingerprint_follows_the_data_and_not_the_partition(monkeypatch):
    graph = random_graph()
    first = imported(graph).manifest.fingerprint
    monkeypatch.setattr(limits, "BLOCK_ENTRIES", 32)
    assert imported(graph, 4, method="random", seed=3).manifest.fingerprint == first
    for name in graph:
        changed = graph | {name: random_graph(seed=1)[name]}
        assert imported(changed).manifest.fingerprint != first


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([1, 6, 3, 1], [1, 6, 3, 1]),
        ([0.0, np.nan, 9.0, -1.0], [0, None, 9, None]),
        ([[5], [0], [9], [5]], [5, 0, 9, 5]),
        (["b", "", "NA", "é"], ["b", None, "NA", "é"]),
        ([b"b", b"a", b"a", b"c"], ["b", "a", "a", "c"]),
    ],
)
def test_labels_come_back_as_given_and_unlabelled_nodes_count_nowhere(labels, expected):
    found = imported({"edge_index": [[0], [1]], "y": labels, "train_mask": np.ones(4, np.uint8)})
    assert found.y == expected
    assert found.masks[0] == [label is not None for label in expected]


def test_multi_label_rows_are_kept():
    rows = [[1, 0, 1], [0, 0, 0], [np.nan] * 3]
    found = imported({"edge_index": [[0], [1]], "y": rows, "train_mask": [1, 1, 1]}, 2)
    assert found.manifest.multilabel
    assert found.y.tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert found.masks[0] == [True, True, False]


def test_drawn_split_is_the_same_for_any_partition():
    graph = {"edge_index": [[0], [1]], "y": np.arange(100) % 2}
    masks = imported(graph).masks
    assert np.sum(masks, axis=0).tolist() == [1] * 100
    assert np.sum(imported(graph, split_by="order").masks, axis=1).tolist() == [60, 20, 20]
    assert imported(graph, 2, method="random", seed=5).masks == masks
    assert imported(graph, split_seed=1).masks != masks


def test_split_file_takes_ids_or_masks():
    np.savez("split.npz", train=[3, 1], val=np.array([1, 0, 0, 0], np.uint8), test=[2])
    found = imported({"edge_index": [[0], [1]], "y": [0, 1, 0, 1]}, split="split.npz")
    assert [np.flatnonzero(mask).tolist() for mask in found.masks] == [[1, 3], [0], [2]]


@pytest.mark.parametrize(("density", "kind"), [(0.05, sp.csr_array), (0.6, np.ndarray)])
def test_features_are_stored_by_their_density(density, kind):
    x = sp.random(30, 50, density, dtype=np.float32, random_state=0)
    for given_as in (x, x.toarray()):
        part = read_part(partition(random_graph() | {"x": given_as}, 2, "out"), 0, 1)
        assert isinstance(part.features, kind)
        assert part.edges.indices.dtype == part.edges.indptr.dtype == np.int32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": [[0, 1], [1, 30]]}, "edge 1 goes from node 1 to 30"),
        ({"edge_index": [[0, -1], [1, 2]]}, "from node -1"),
        ({"edge_index": [[0.5, 1], [1, 2]]}, "as integers"),
        ({"edge_index": np.zeros((3, 3), int)}, r"shape \(3, 3\)"),
        ({"edge_index": None}, "no `edge_index`"),
        ({"x": np.where(np.eye(30, 4, -7), np.nan, 1)}, "feature 0 of node 7 is nan"),
        ({"x": np.full((30, 2), 1e300)}, "fit float32"),
        ({"y": np.zeros(29)}, r"labels have shape \(29,\)"),
        ({"y": np.full(30, 0.5)}, "label 0.5"),
        ({"y": np.full((30, 2), 3)}, "other than 0 and 1"),
        ({"train_mask": np.arange(30)}, "not a mask"),
        ({"val_mask": np.ones(5, bool)}, "valid mask has shape"),
        ({"edge_weight": -np.ones(90)}, "weight -1"),
        ({"edge_weight": np.ones(3)}, "90 edges"),
    ],
)
def test_bad_arrays_are_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        partition(random_graph() | change, 2, "out")
    assert not list(Path().glob("*"))


def test_assignment_file_places_each_node():
    owners = np.arange(30) % 4
    np.savetxt("graph.part.4", owners, "%d")
    folder = partition(random_graph(), 4, "out", assignment="graph.part.4")
    for rank in range(4):
        assert set(read_part(folder, rank, 4).node_ids) == set(np.flatnonzero(owners == rank))
    with pytest.raises(InputError, match="uses parts 0 to 3"):
        partition(random_graph(), 3, "out", assignment="graph.part.4")
    with pytest.raises(InputError, match="assigns 30 nodes"):
        partition(random_graph(31), 4, "out", assignment="graph.part.4")


@pytest.fixture(scope="module")
def clustered(tmp_path_factory):
    path = tmp_path_factory.mktemp("clustered") / "graph.npz"
    return generate(path, shape="products-like", scale=0.08)


def test_row_order_recovers_hidden_clusters(clustered):
    senders, receivers = np.load(clustered)["edge_index"]
    assert np.mean(abs(senders - receivers) <= 1000) < 0.15
    edges = read_part(partition(clustered, 1, "out"), 0, 1).edges.tocoo()
    assert np.mean(abs(edges.row - edges.col) <= 1000) > 0.77


def test_streaming_cuts_about_as_well_as_metis(clustered):
    metis = read_manifest(partition(clustered, 8, "out"))
    streaming = read_manifest(partition(clustered, 8, "out", method="streaming"))
    assert sum(streaming.part_cut_edges) < 1.15 * sum(metis.part_cut_edges)
    assert max(balance(metis), balance(streaming)) < 1.05


def traced_peak(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_neither_edges_nor_features_are_ever_whole_in_memory(clustered, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ENTRIES", 1 << 15)
    monkeypatch.setattr("zipfile.ZipExtFile.MAX_SEEK_READ", 1 << 16)
    partition(random_graph(), 1, "out")  # imports are not the subject
    folder, peak = traced_peak(lambda: partition(clustered, 2, "out", method="streaming"))
    with np.load(clustered) as arrays:
        assert peak < 0.6 * min(arrays["x"].nbytes, arrays["edge_index"].nbytes)
    part, peak = traced_peak(lambda: read_part(folder, 0, 1))
    assert peak < 1.15 * (part.features.nbytes + 8 * part.edges.nnz)


def test_streaming_stands_in_for_a_metis_that_would_exhaust_memory(monkeypatch):
    assert read_manifest(partition(random_graph(100, 400), 2, "out")).method == "metis"
    monkeypatch.setattr(limits, "memory_limit", lambda: 20_000)
    assert read_manifest(partition(random_graph(100, 400), 2, "out")).method == "streaming"
    with pytest.raises(InputError, match="--method streaming"):
        partition(random_graph(100, 400), 2, "out", method="metis")


def test_part_past_the_row_limit_is_refused(monkeypatch):
    folder = partition(random_graph(), 2, "out", method="random")
    for module in ("partitioning.layout", "store.reading"):
        monkeypatch.setattr(f"snimpi.graph.{module}.MOST_PART_ROWS", 20)
    with pytest.raises(InputError, match="Give more --parts"):
        partition(random_graph(), 1, "other")
    with pytest.raises(InputError, match="Use more ranks"):
        read_part(folder, 0, 1)


def test_64_bit_indices_give_the_same_graph(monkeypatch):
    partitioning = [f"partitioning.{name}" for name in ("adjacency", "layout", "build")]
    for module in ("limits", *partitioning, "store.reading"):
        monkeypatch.setattr(f"snimpi.graph.{module}.index_type", lambda largest: np.int64)
    assert_same(imported(random_graph(), 2, method="streaming"), random_graph())
    assert read_part("out", 0, 1).edges.indices.dtype == np.int64


def test_one_part_of_an_npz_needs_no_heavy_library():
    code = (
        "import sys, snimpi.graph as graph; graph.ensure_partition(None, 1);"
        "print({'pyarrow', 'pymetis', 'pooch', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=environment()) == b"set()\n"
