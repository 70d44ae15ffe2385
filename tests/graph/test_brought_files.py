"""Files of PyG, Gephi and Pajek give the graph that they hold, or a message with the cause."""

import os
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.transforms import ToSparseTensor

from snimpi import InputError
from snimpi.graph import partition, read_manifest
from tests.graph.graphs import assert_same, dense_adjacency, imported, random_graph

GRAPH = random_graph()
GRAPH["edge_index"] = np.unique(GRAPH["edge_index"], axis=1)
GRAPH["edge_weight"] = 1 + np.arange(GRAPH["edge_index"].shape[1], dtype=np.float32) % 3


def data(**changes):
    return Data(**{name: torch.tensor(each) for name, each in GRAPH.items()} | changes)


def with_adj_t(graph, **options):
    with warnings.catch_warnings(action="ignore"):  # torch calls its sparse tensors a beta
        return ToSparseTensor(**options)(graph)


def fingerprint(source):
    return read_manifest(partition(source, 1, "out", directed=True)).fingerprint


SAVED = {
    "Data": data,
    "dict": lambda: data().to_dict(),
    "list of one": lambda: [data()],
    "views": lambda: data(
        x=torch.tensor(np.pad(GRAPH["x"], 1))[1:-1, 1:-1],
        edge_index=torch.tensor(GRAPH["edge_index"].T.copy()).T,
    ),
    "other types": lambda: data(
        x=torch.nn.Parameter(data().x.half()),
        edge_weight=data().edge_weight.bfloat16(),
        edge_index=EdgeIndex(data().edge_index.int().contiguous(), sort_order="row"),
        y=GRAPH["y"],
        num_nodes=np.int64(30),
    ),
    "sparse features": lambda: data(x=data().x.to_sparse()),
    "notes": lambda: data(name="ours", ids=np.array(["a"] * 30, object), about={"year": 2020}),
    "adj_t": lambda: with_adj_t(data()),
    "adj_t as COO": lambda: with_adj_t(data(), layout=torch.sparse_coo),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_graph_is_the_graph_in_memory(form):
    torch.save(SAVED[form](), "graph.pt")
    assert_same(imported("graph.pt", directed=True), GRAPH, directed=True)


def test_processed_file_of_a_dataset_and_adj_t_in_memory_are_read():
    InMemoryDataset.save([data()], "data.pt")
    assert fingerprint("data.pt") == fingerprint(with_adj_t(data())) == fingerprint(GRAPH)


def test_adj_t_of_ones_has_no_weights_and_tells_the_nodes():
    torch.save({"adj_t": torch.diag(torch.tensor([1.0, 0]), 1).to_sparse()}, "graph.pt")
    graph = imported("graph.pt", directed=True)
    assert not graph.manifest.weighted
    np.testing.assert_array_equal(graph.edges.toarray(), dense_adjacency([[1], [0]], 3, None, True))


@pytest.mark.parametrize("change", [lambda graph: graph, with_adj_t])
def test_saved_hetero_data_is_the_one_in_memory(change):
    graph = HeteroData(user={"x": torch.eye(3), "y": torch.arange(3)}, item={"num_nodes": 5})
    graph["user", "buys", "item"].edge_index = torch.tensor([[0, 0, 2], [1, 4, 3]])
    expected = fingerprint(graph)
    torch.save(change(graph), "shop.pth")
    assert fingerprint("shop.pth") == expected
    assert read_manifest(Path("out")).edge_type_names == ["user__buys__item"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("save", "says"),
    [
        (lambda path: torch.save(data(note=MakesAFolder()), path), "would run posix.mkdir"),
        (lambda path: InMemoryDataset.save([data(), data()], path), "several things or graphs"),
        (lambda path: torch.save(data().x, path), "holds no Data"),
        (lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path), "no `edge_index`"),
        (lambda path: torch.save(data(), path, _use_new_zipfile_serialization=False), "since 1.6"),
    ],
)
def test_other_saved_things_are_refused(save, says):
    save("graph.pt")
    with pytest.raises(InputError, match=says):
        partition("graph.pt", 1)
    assert not Path("made").exists()


def named_edges(path):
    graph = imported(path, directed=True)
    names, entries = list(map(str, graph.names)), graph.edges.tocoo()
    triples = zip(entries.col, entries.row, entries.data, strict=True)
    return graph, {(names[source], names[target]): weight for source, target, weight in triples}


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize(("path", "write"), [("g.gexf", nx.write_gexf), ("g.net", nx.write_pajek)])
def test_networkx_files_keep_names_weights_and_directions(kind, path, write):
    written = kind([("Ann Lee", "bo", {"weight": 2.5}), ("bo", "Zoë", {"weight": 1.0})])
    written.add_node("lone")
    write(written, path)
    graph, edges = named_edges(path)
    assert edges == nx.get_edge_attributes(written.to_directed(), "weight")
    assert (graph.manifest.nodes, graph.manifest.features, graph.manifest.classes) == (4, 0, 0)


def test_gexf_attributes_become_features_and_labels():
    written = nx.path_graph(4)
    for node, values in written.nodes.items():
        values.update(age=node + 0.5, label="ab"[node % 2], viz={"size": 3.0})
    nx.write_gexf(written, "g.gexf")
    graph, _ = named_edges("g.gexf")
    assert (graph.y, graph.manifest.feature_names) == (list("abab"), ["age"])


VERTICES = '*Vertices 3\n1 "a b" 0.1 0.2 0.5 ic Red\n2 "c" 0.3 0.4 0.5\n3 "d"\n'
ARCS = {("a b", "c"): 1, ("a b", "d"): 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"\ufeff% notes\r\n*Network n\n{VERTICES}\n*Arcs\n 1\t2\n% 2 3\n1 3\n*Edges\n", ARCS),
        (f"{VERTICES}*arcslist\n1 2 3\n", ARCS),
        (
            f"{VERTICES}*Edges\n2 3 4 c Blue\n*Arcs\n1 2\n1 3\n",
            ARCS | {("c", "d"): 4, ("d", "c"): 4},
        ),
        ("*Vertices 3 1\n*Arcs\n*Edges\n1 3\n", {("1", "3"): 1, ("3", "1"): 1}),
    ],
)
def test_pajek_as_people_save_it(text, expected):
    Path("g.net").write_text(text)
    graph, edges = named_edges("g.net")
    assert (graph.manifest.nodes, edges) == (3, expected)


@pytest.mark.parametrize(
    ("path", "text", "says"),
    [
        ("g.net", f"{VERTICES}*Arcs\n1 2 1,5\n", "line 6: expected two vertices and a weight"),
        ("g.net", f"{VERTICES}*Arcs\n0 2\n", "line 6: expected vertices from 1 to 3"),
        ("g.net", f"{VERTICES}*Matrix\n0 1 0\n", r"line 5: snimpi reads no \*Matrix"),
        ("g.net", VERTICES.replace('"d"', '"c"'), "several vertices have one name"),
        ("g.net", "1 2\n", "line 1: expected"),
        ("g.gexf", "<gexf><graph>", "cannot be read"),
        ("g.pkl", "", "give its graph to snimpi.partition"),
        ("g.xlsx", "", "as CSV"),
    ],
)
def test_what_is_not_read_is_named(path, text, says):
    Path(path).write_text(text)
    with pytest.raises(InputError, match=says):
        partition(path, 1)


def test_konect_is_known_by_its_suffix():
    Path("web.konect").write_text("% sym unweighted\n% 1 2 2\n1 2\n")
    assert named_edges("web.konect")[1] == {("1", "2"): 1, ("2", "1"): 1}
