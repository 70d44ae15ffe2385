"""Each layout, from a file written to its description or by the library that owns it."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from snimpi.errors import InputError
from snimpi.graph.readers import FORMATS
from snimpi.graph.settings import FORMAT_NAMES
from tests.graph.graphs import QUICK, assert_edges, assert_same, imported, random_graph

pytestmark = pytest.mark.usefixtures("tiny_blocks")
GRAPH = random_graph()
MATRIX = sp.coo_array((np.ones(90), tuple(GRAPH["edge_index"])), (30, 30))
IDS = [np.flatnonzero(GRAPH[f"{key}_mask"]) for key in ("train", "val", "test")]


def within(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def test_every_format_is_a_choice_of_the_flag():
    assert set(FORMATS) == set(FORMAT_NAMES)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("transposed", [False, True])
def test_npz_in_any_memory_order(save, order, transposed):
    graph = GRAPH | {"edge_weight": np.arange(90) / 2}
    stored = graph | {"edge_index": graph["edge_index"].T} if transposed else graph
    save("graph.npz", **{name: np.array(each, order=order) for name, each in stored.items()})
    assert_same(imported("graph.npz", directed=True), graph, directed=True)
    assert_same(imported("graph.npz", weighted=False), GRAPH)


def test_hdf5():
    with h5py.File("graph.h5", "w") as file:
        for name, values in GRAPH.items():
            file.create_dataset(name, data=values, compression="gzip")
    assert_same(imported("graph.h5", directed=True), GRAPH, directed=True)


@pytest.mark.parametrize("joint", ["_", "_matrix."])
def test_gnn_benchmark_in_both_spellings(joint):
    matrices = {"adj": MATRIX.tocsr(), "attr": sp.csr_array(GRAPH["x"])}
    arrays = {
        f"{name}{joint}{key}": getattr(matrix, key)
        for name, matrix in matrices.items()
        for key in ("data", "indices", "indptr", "shape")
    }
    np.savez("graph.npz", **arrays, labels=GRAPH["y"], metadata={"is": "pickled"})
    np.savez("split.npz", train=IDS[0], valid=IDS[1], test=IDS[2])
    assert_same(imported("graph.npz", split="split.npz", directed=True), GRAPH, directed=True)


def test_heterophilous_npz_with_a_chosen_split():
    masks = {f"{name}s": [~GRAPH[name], GRAPH[name]] for name in GRAPH if "mask" in name}
    edges = GRAPH["edge_index"].T
    np.savez("graph.npz", node_features=GRAPH["x"], node_labels=GRAPH["y"], edges=edges, **masks)
    assert_same(imported("graph.npz", split_index=1), GRAPH)
    with pytest.raises(InputError, match="at most 1"):
        imported("graph.npz", split_index=2)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_scipy_matrix_keeps_its_direction(form):
    sp.save_npz("graph.npz", MATRIX.asformat(form))
    for source in ("graph.npz", MATRIX.asformat(form)):
        assert_edges(imported(source, directed=True), GRAPH["edge_index"], 30, directed=True)


def write_ogb_text(split="time"):
    files = {
        "raw/edge": GRAPH["edge_index"].T,
        "raw/num-node-list": [30],
        "raw/num-edge-list": [90],
        "raw/node-feat": GRAPH["x"],
        "raw/node-label": GRAPH["y"],
        **{
            f"split/{split}/{k}": ids
            for k, ids in zip(("train", "valid", "test"), IDS, strict=True)
        },
    }
    for name, values in files.items():
        np.savetxt(within(f"ogb/{name}.csv.gz"), values, "%g", ",")


@pytest.mark.parametrize(("split", "directed"), [("time", True), ("sales_ranking", False)])
def test_ogb_text_where_products_means_both_directions(split, directed):
    write_ogb_text(split)
    assert_same(imported("ogb", directed=True), GRAPH, directed=directed)
    np.savetxt("ogb/raw/edge.csv.gz", GRAPH["edge_index"].T[:80], "%d", ",")
    with pytest.raises(InputError, match="80 rows, where 90"):
        imported("ogb")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archive_is_read_like_its_folder(kind):
    write_ogb_text()
    assert_same(imported(shutil.make_archive("packed", kind, ".", "ogb")), GRAPH)


def test_ogb_binary_with_a_torch_split_and_pyg_data():
    import torch
    from torch_geometric.data import Data

    sizes = {"num_nodes_list": [30], "num_edges_list": [90]}
    arrays = {"edge_index": GRAPH["edge_index"], "node_feat": GRAPH["x"], **sizes}
    np.savez_compressed(within("ogb/raw/data.npz"), **arrays)
    np.savez_compressed("ogb/raw/node-label.npz", node_label=GRAPH["y"][:, None].astype("f4"))
    later = torch.tensor(np.concatenate(IDS[1:]))
    split = {"train": IDS[0], "valid": later[:10], "test": later[10:]}
    torch.save(split, within("ogb/split/time/split_dict.pt"))
    assert_same(imported("ogb"), GRAPH)

    data = Data(**{name: torch.tensor(values) for name, values in GRAPH.items()})
    data.x.requires_grad_()
    assert_same(imported(data), GRAPH)
    data.x = data.x.to_sparse()
    assert_same(imported(data), GRAPH)


def test_dgl_reddit():
    sp.save_npz(within("reddit/reddit_graph.npz"), MATRIX)
    roles = 1 + GRAPH["val_mask"] + 2 * GRAPH["test_mask"]
    features = GRAPH["x"].astype(np.float64)
    np.savez("reddit/reddit_data.npz", feature=features, label=GRAPH["y"], node_types=roles)
    assert_same(imported("reddit"), GRAPH)
    with pytest.raises(InputError, match="Give its folder"):
        imported("reddit/reddit_graph.npz")


@pytest.mark.parametrize("labels", [GRAPH["y"] + 1, (GRAPH["x"] > 50).astype(int)])
def test_graphsaint(labels):
    sp.save_npz(within("saint/adj_full.npz"), MATRIX.tocsr().astype(bool))
    np.save("saint/feats.npy", GRAPH["x"])
    classes = {str(node): labels[node].tolist() for node in reversed(range(30))}
    roles = {key: ids.tolist() for key, ids in zip(("tr", "va", "te"), IDS, strict=True)}
    Path("saint/class_map.json").write_text(json.dumps(classes))
    Path("saint/role.json").write_text(json.dumps(roles))
    assert_same(imported("saint"), GRAPH | {"y": labels})


@pytest.mark.parametrize("headerless", [False, True])
def test_igb(headerless):
    graph = random_graph(width=1024)
    np.save(within("tiny/processed/paper__cites__paper/edge_index.npy"), graph["edge_index"].T)
    files = {"node_feat": graph["x"], "node_label_19": graph["y"], "node_label_2K": graph["y"] * 99}
    for name, values in files.items():
        path, values = within(f"tiny/processed/paper/{name}.npy"), values.astype(np.float32)
        values.tofile(path) if headerless else np.save(path, values)
    assert_same(imported("tiny", directed=True), graph, directed=True, split=False)
    assert imported("tiny", classes=2983).manifest.label_names == [0, 99, 198]


@QUICK
@given(
    nodes=st.integers(1, 12),
    seed=st.integers(0, 99),
    symmetry=st.sampled_from(["general", "symmetric"]),
    field=st.sampled_from(["pattern", "integer", "real"]),
    dense=st.booleans(),
)
def test_matrix_market_as_scipy_writes_it(nodes, seed, symmetry, field, dense):
    matrix = np.random.default_rng(seed).integers(-6, 5, (nodes, nodes)).clip(0)
    matrix = np.maximum(matrix, matrix.T) if symmetry == "symmetric" else matrix
    weighted = field != "pattern"
    stored = matrix if dense and weighted else sp.coo_array(matrix)
    scipy.io.mmwrite("graph.mtx", stored, "a\ncomment", field, symmetry=symmetry)
    found, pairs = imported("graph.mtx", directed=True, weighted=weighted), np.nonzero(matrix)
    assert_edges(found, pairs, nodes, weights=matrix[pairs] if weighted else None, directed=True)
    assert found.names == list(range(1, nodes + 1))


@QUICK
@given(
    nodes=st.integers(1, 25),
    seed=st.integers(0, 99),
    code=st.sampled_from(["", "1", "10", "011 2", "100", "111"]),
    newline=st.sampled_from(["\n", "\r\n", " \n", "\n% a comment\n"]),
)
def test_metis_graph_in_every_format(nodes, seed, code, newline):
    upper = np.triu(np.random.default_rng(seed).integers(-30, 5, (nodes, nodes)).clip(0), 1)
    matrix, weighted = upper + upper.T, code.split(" ")[0].endswith("1")
    lines = [f"{nodes} {np.count_nonzero(upper)} {code}"]
    for row in matrix:
        words = ["7"] * {"10": 1, "011 2": 2, "100": 1, "111": 2}.get(code, 0)
        words += [f"{at + 1} {row[at]}" if weighted else f"{at + 1}" for at in np.flatnonzero(row)]
        lines.append(" ".join(words))
    Path("g.graph").write_bytes((newline.join(lines) + newline).encode())
    pairs = np.nonzero(matrix)
    weights = matrix[pairs] if weighted else None
    assert_edges(imported("g.graph", weighted=weighted), pairs, nodes, weights=weights)


BANNER = "%%MatrixMarket matrix coordinate pattern general\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.mtx", BANNER + "3 3 2\n1 2\n", "1 rows, where 2"),
        ("g.mtx", BANNER + "3 3 2\n1 2\n\n0 2\n", "line 5: expected indices from 1 to 3"),
        ("g.mtx", BANNER + "3 3 2\n1 2\n2.5 1\n", "line 4"),
        ("g.mtx", BANNER + "3 4 1\n1 2\n", "square"),
        ("g.mtx", "3 3 1\n1 2\n", "MatrixMarket"),
        ("g.graph", "3 1\n2\n1\n", "2 lines of nodes, where 3"),
        ("g.graph", "2 1\n2\n0\n", "line 3: expected neighbours from 1 to 2"),
        ("g.graph", "2 1\n\n2\n1\n", "line 4: expected the end"),
        ("g.graph", "3 2\n2\n1\n\n", "2 ends of edges, where 4"),
        ("g.txt", "# Nodes: 3 Edges: 3\n1\t2\n2\t3\n", "declares 3"),
        ("g.out", "1 2\n", "--format"),
    ],
)
def test_faulty_text_is_refused_with_its_line(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        imported(name)


def test_weights_that_are_asked_for_must_exist():
    Path("g.mtx").write_text(BANNER + "2 2 1\n1 2\n")
    Path("g.graph").write_text("2 1\n2\n1\n")
    for source in ("g.mtx", "g.graph", GRAPH):
        with pytest.raises(InputError, match="Drop --weighted"):
            imported(source, weighted=True)


def test_flag_that_the_format_ignores_is_an_error():
    np.savez("graph.npz", **GRAPH)
    with pytest.raises(InputError, match="--label-column does not apply"):
        imported("graph.npz", label_column="y")
