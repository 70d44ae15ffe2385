"""Graphs as pandas, NumPy, NetworkX and others really save them: read right, or refused."""

import contextlib
import json
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.io
import scipy.sparse as sp

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, read_manifest
from tests.graph.graphs import dense_adjacency, imported


class Sample:
    """A random graph without isolated nodes, whose tables come in a random order."""

    def __init__(self, seed=0, name=int):
        self.random = random = np.random.default_rng(seed)
        self.count = count = int(random.integers(8, 30))
        self.ids = [name(int(node)) for node in random.permutation(count)]
        ring = [(node, (node + 1) % count) for node in range(count)]
        chords = map(sorted, random.integers(count, size=(count, 2)).tolist())
        pairs = sorted({*map(tuple, map(sorted, ring)), *((a, b) for a, b in chords if a != b)})
        self.pairs = random.permutation(pairs)
        self.weights = random.integers(1, 40, len(pairs)) / 4 + 0.125
        self.x = random.integers(-400, 400, (count, 2)) / 4 + 0.125
        self.y = random.permutation(count) % 3
        self.ends = [[self.ids[node] for node in end] for end in self.pairs.T]
        self.edges = pd.DataFrame({"source": self.ends[0], "target": self.ends[1]})
        self.nodes = pd.DataFrame({"paper": self.ids, "f0": self.x[:, 0], "f1": self.x[:, 1]})
        self.nodes["label"] = self.y

    def network(self):
        graph = nx.Graph()
        graph.add_nodes_from(self.ids)
        graph.add_weighted_edges_from(zip(*self.ends, self.weights.tolist(), strict=True))
        return graph

    def check(self, found, *, weighted=False, nodes=False):
        # NetworkX writes the tuple (0, 1) to GML as (0,1).
        names, ids = ([str(x).replace(", ", ",") for x in each] for each in (found.names, self.ids))
        assert sorted(names) == sorted(ids)
        at = np.array([names.index(name) for name in ids])
        expected = dense_adjacency(at[self.pairs.T], self.count, self.weights if weighted else None)
        np.testing.assert_array_equal(found.edges.toarray(), expected)
        if nodes:
            np.testing.assert_array_equal(found.x[at], self.x)
            assert [found.y[node] for node in at] == self.y.tolist()


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def save_frame(frame, stem, random, header=True):
    frame = pick(random, frame, frame, frame.sample(frac=1, random_state=1), frame.reset_index())
    if random.random() < 0.3:
        frame = frame.rename(columns=str)
        frame.to_parquet(f"{stem}.parquet", index=pick(random, None, True, False))
        return f"{stem}.parquet"
    path = f"{stem}.{pick(random, 'csv', 'csv.gz')}"
    layout = {"sep": pick(random, *",,;\t"), "encoding": pick(random, "utf-8", "utf-8-sig")}
    frame.to_csv(path, index=pick(random, True, False), header=header, **layout)
    return path


def through_pandas(sample, random):
    names = pick(random, ["source", "target"], ["src", "dst"], ["citing", "cited"], [0, 1])
    edges, header = sample.edges.set_axis(names, axis=1), pick(random, True, True, False)
    key = pick(random, "paper", "id", "name")
    nodes = sample.nodes.rename(columns={"paper": key})
    nodes = pick(
        random, nodes, nodes.set_index(key), nodes.sort_values(key), nodes.iloc[:, [1, 2, 3, 0]]
    )
    if nodes.index.name:
        nodes.to_csv(table := "nodes.csv")
    else:
        table = save_frame(nodes, "nodes", random)
    sample.check(imported(save_frame(edges, "edges", random, header), nodes=table), nodes=True)


def through_numpy(sample, random):
    pairs, matrix = np.array(sample.ends).T, nx.to_numpy_array(sample.network(), weight=None)
    array = pick(random, pairs, pairs, pairs.T, matrix, np.c_[pairs, sample.weights])
    layout = {"fmt": pick(random, "%.18e", "%d", "%.1f"), "delimiter": pick(random, *" ,\t")}
    np.savetxt("edges.txt", array, header=pick(random, "", "my edges", "source target"), **layout)
    sample.nodes.to_csv("nodes.csv", index=False)
    nodes = pick(random, None, "nodes.csv")
    sample.check(imported("edges.txt", nodes=nodes), nodes=bool(nodes))


def through_networkx(sample, random):
    graph, blank = sample.network(), pick(random, *"  \t,")
    path, write, options, weighted = pick(
        random,
        ("g.edgelist", nx.write_edgelist, {"delimiter": blank}, True),
        ("g.edgelist", nx.write_edgelist, {"delimiter": blank, "data": False}, False),
        ("g.edgelist", nx.write_weighted_edgelist, {"delimiter": blank}, False),
        ("g.adjlist", nx.write_adjlist, {}, False),
        ("g.txt", nx.write_adjlist, {}, False),
        ("g.graphml", nx.write_graphml, {}, True),
        ("g.gml", nx.write_gml, {"stringizer": str}, True),
    )
    write(graph, path, **options)
    sample.check(imported(path), weighted=weighted)


NUMBERS = [int, lambda node: node + 1, lambda node: node * 37 + 1000]
WORDS = ["n{}".format, "Town {}".format, "Ann{0} Lee{0}".format]


@pytest.mark.parametrize(
    ("export", "names"),
    [
        (through_pandas, NUMBERS + WORDS),
        (through_numpy, NUMBERS),
        (through_networkx, [*NUMBERS, *WORDS, lambda node: divmod(node, 3)]),
    ],
)
def test_usual_exports_are_read_right_or_refused(export, names):
    read = 0
    for seed in range(40):
        random = np.random.default_rng([1, seed])
        with contextlib.suppress(InputError):
            export(Sample(seed, pick(random, *names)), random)
            read += 1
    assert read >= 20


@pytest.fixture
def sample():
    sample = Sample()
    sample.edges.to_csv("edges.csv", index=False)
    return sample


@pytest.mark.parametrize(
    "save",
    [
        lambda nodes: nodes.to_csv("nodes"),
        lambda nodes: nodes.reset_index().to_csv("nodes"),
        lambda nodes: nodes.iloc[:, [1, 2, 3, 0]].to_csv("nodes", index=False),
        lambda nodes: nodes.astype(float).to_csv("nodes", index=False),
        lambda nodes: nodes.sort_values("f0").to_parquet("nodes.parquet"),
        lambda nodes: nodes.set_index("paper").to_parquet("nodes.parquet"),
        lambda nodes: (
            nodes.sort_values("paper", ignore_index=True)
            .drop(columns="paper")
            .rename_axis("id")
            .to_parquet("nodes.parquet")
        ),
        lambda nodes: np.savetxt("nodes", nodes, header="paper f0 f1 label"),
    ],
)
def test_counter_of_pandas_is_neither_id_nor_feature(sample, save):
    save(sample.nodes)
    sample.check(imported("edges.csv", nodes=next(Path().glob("nodes*"))), nodes=True)


def test_two_columns_that_could_be_the_id_need_the_flag(sample):
    sample.nodes.sort_values("f0").to_csv("nodes.csv")
    with pytest.raises(InputError, match=r"column 1, `paper`.\n.*--id-column"):
        imported("edges.csv", nodes="nodes.csv")
    sample.check(imported("edges.csv", nodes="nodes.csv", id_column="paper"), nodes=True)


def test_implausible_features_are_named_and_left_out_unless_asked_for(sample, caplog):
    rows = np.arange(sample.count)
    extra = {"line": rows + 1, "tweetid": 10**10 + rows**2, "user_id": rows * 7, "note": ""}
    sample.nodes.assign(**extra).to_csv("nodes.csv", index=False)
    sample.check(imported("edges.csv", nodes="nodes.csv"), nodes=True)
    assert all(f"`{name}`" in caplog.text for name in extra)
    found = imported("edges.csv", nodes="nodes.csv", feature_columns="line")
    assert found.x[sample.ids, 0].tolist() == (rows + 1).tolist()


@pytest.mark.parametrize("name", ["population", "amount_paid"])
def test_long_whole_numbers_are_a_feature_unless_their_name_is_an_ids(sample, name):
    values = 25_000_000 + np.arange(sample.count) ** 2
    sample.nodes.assign(**{name: values}).to_csv("nodes.csv", index=False)
    found = imported("edges.csv", nodes="nodes.csv")
    assert found.manifest.feature_names == ["f0", "f1", name]
    assert (found.x + found.manifest.column_offsets())[sample.ids, 2].tolist() == values.tolist()


def test_gephi_label_is_a_caption_and_its_type_a_direction(caplog):
    Path("nodes.csv").write_text("Id,Label\n" + "".join(f"{n},Place {n}\n" for n in range(8)))
    Path("edges.csv").write_text("Source,Target,Type,Weight\n0,1,Undirected,2\n1,2,Directed,3\n")
    found = imported("edges.csv", nodes="nodes.csv", directed=True)
    assert found.y is None
    assert "`Label` (differs from node to node" in caplog.text
    assert found.edges.toarray()[:3, :3].tolist() == [[0, 2, 0], [2, 0, 0], [0, 3, 0]]
    assert imported("edges.csv", nodes="nodes.csv", label_column="label").manifest.classes == 8


def test_neo4j_headers(sample):
    edges = sample.edges.set_axis([":START_ID(Paper)", ":END_ID(Paper)"], axis=1)
    edges = edges.assign(**{":TYPE": "CITES", "weight:double": sample.weights})
    edges.to_csv("edges.csv", index=False)
    nodes = {"emb:float[]": [f"{a};{b}" for a, b in sample.x], "key:ID(Paper)": sample.ids}
    pd.DataFrame(nodes | {":LABEL": "Paper", "label:int": sample.y}).to_csv("n.csv", index=False)
    sample.check(imported("edges.csv", nodes="n.csv"), weighted=True, nodes=True)
    Path("edges.csv").write_text(":START_ID(Person),:END_ID(Film)\n1,1\n")
    with pytest.raises(InputError, match="id spaces"):
        imported("edges.csv")


@pytest.mark.parametrize("header", [True, False])
def test_folder_of_csv_parts_as_spark_writes_it(sample, header):
    for name, frame in [("e.csv", sample.edges), ("n.csv", sample.nodes)]:
        Path(name).mkdir()
        for extra in ("_SUCCESS", ".part-00000.csv.crc", "part-00000.csv"):
            Path(name, extra).touch()
        for part in range(1, 4):
            named = header or name == "n.csv"
            frame[part - 1 :: 3].to_csv(f"{name}/part-0000{part}.csv", index=False, header=named)
    sample.check(imported("e.csv", nodes="n.csv"), nodes=True)
    first = ensure_partition("e.csv", 1, nodes="n.csv")
    Path("n.csv/part-00004.csv").write_text("paper,f0,f1,label\n99,1,1,1\n")
    assert (
        read_manifest(first).nodes + 1
        == read_manifest(ensure_partition("e.csv", 1, nodes="n.csv")).nodes
    )
    Path("n.csv/part-00004.csv").write_text("paper,f1,f0,label\n99,1,1,1\n")
    with pytest.raises(InputError, match=r"part-00004.csv does not start with the header"):
        imported("e.csv", nodes="n.csv")


def test_folder_of_parquet_parts_with_a_column_in_its_folders(sample):
    edges, nodes = (pa.Table.from_pandas(each) for each in (sample.edges, sample.nodes))
    pyarrow.dataset.write_dataset(
        edges, "e", format="parquet", max_rows_per_file=5, max_rows_per_group=5
    )
    pyarrow.dataset.write_dataset(
        nodes, "n", format="parquet", partitioning=["label"], partitioning_flavor="hive"
    )
    sample.check(imported("e", nodes="n"), nodes=True)


def test_folder_of_different_tables_is_no_table(sample):
    sample.nodes.to_csv("nodes.csv")
    with pytest.raises(InputError, match="neither a partition nor a graph"):
        imported(".")


def with_attributes(sample):
    graph = sample.network()
    for name, x, y in zip(sample.ids, sample.x.tolist(), sample.y.tolist(), strict=True):
        graph.nodes[name].update({"f0": x[0], "f1": x[1], "class": y, "town": "Ulm"})
    return graph


@pytest.mark.parametrize("name", [int, "Town {}".format])
def test_networkx_graph_in_memory_and_in_files(name, caplog):
    sample = Sample(name=name)
    graph = with_attributes(sample)
    nx.write_graphml(graph, "g.graphml")
    nx.write_gml(graph, "g.gml")
    for source in (graph, "g.graphml", "g.gml"):
        caplog.clear()
        found = imported(source, directed=True)
        sample.check(found, weighted=True, nodes=True)
        assert found.manifest.feature_names == ["f0", "f1"]
        assert "unused: `town`" in caplog.text


def test_networkx_graph_with_directions_vectors_and_some_weights():
    graph = nx.DiGraph([("a", "b", {"weight": 3}), ("b", "c")])
    nx.set_node_attributes(graph, dict(zip("abc", np.eye(3) / 2, strict=True)), "x")
    found = imported(graph, directed=True)
    assert found.edges.toarray().tolist() == [[0, 0, 0], [3, 0, 0], [0, 1, 0]]
    np.testing.assert_array_equal(found.x, np.eye(3) / 2)
    first = ensure_partition(graph, 1)
    assert ensure_partition(graph.copy(), 1) == first
    graph.nodes["a"]["x"][0] = 9
    assert ensure_partition(graph, 1) != first


def test_networkx_edge_list_needs_no_networkx_but_graphml_does(monkeypatch, caplog):
    graph = nx.Graph(
        [(0, 1, {"kind": "a, b", "weight": np.float64(2.5), "cost": 7}), (1, 2, {"cost": 4})]
    )
    nx.write_edgelist(graph, "g.edgelist")
    nx.write_graphml(graph, "g.graphml")
    monkeypatch.setitem(sys.modules, "networkx", None)
    assert imported("g.edgelist").edges.toarray()[1].tolist() == [2.5, 0, 1]
    assert "unused: `kind`, `cost`" in caplog.text
    assert imported("g.edgelist", weight_column="cost").edges.toarray()[1].tolist() == [7, 0, 4]
    with pytest.raises(InputError, match=r"snimpi\[networkx\]"):
        imported("g.graphml")


def test_adjacency_list_keeps_isolated_nodes_and_numbers_feature_rows_by_id():
    Path("g.adjlist").write_text("# friends\n2 0 1\n\n3\n")
    np.save("x.npy", np.arange(4.0))
    found = imported("g.adjlist", features="x.npy")
    assert (found.manifest.edges, found.x.ravel().tolist()) == (4, [0, 1, 2, 3])


def test_konect():
    Path("out.trust").write_text("% sym posweighted\n% 2 3 3\n1 2 5 1199 \n2\t3\t4\t1200 \n")
    found = imported("out.trust", weighted=True, directed=True)
    assert found.edges.toarray().tolist() == [[0, 5, 0], [5, 0, 4], [0, 4, 0]]
    Path("films").mkdir()
    Path("films/meta.films").touch()
    Path("films/out.films").write_text("% bip unweighted\n1 1\n2 1\n")
    assert imported("films").names == ["left-1", "left-2", "right-1"]


def test_matlab(sample, caplog):
    order = np.argsort(sample.ids)
    matrix = nx.to_scipy_sparse_array(sample.network(), range(sample.count))
    one_hot = sp.csc_array(np.eye(3)[sample.y[order]])
    scipy.io.savemat("g.mat", {"network": matrix, "Attributes": sample.x[order], "group": one_hot})
    sample.check(imported("g.mat", weighted=True), weighted=True, nodes=True)
    scipy.io.savemat("g.mat", {"Problem": {"A": matrix, "title": "a graph"}})
    sample.check(imported("g.mat"))
    assert "unused: `title`" in caplog.text
    assert "unused: the matrix's values" in caplog.text
    scipy.io.savemat("g.mat", {"edges": np.array(sample.ends) + 1})
    with pytest.raises(InputError, match="counts from 1"):
        imported("g.mat")


def test_pyg_edge_index_saved_as_text(sample):
    np.savetxt("edges.txt", sample.ends)
    sample.check(imported("edges.txt"))


LISTED = {"b": [1, 99_999, 4], "a": [0, 2, 2], "c": [], "d": [2]}
FLAGS = sp.csr_array(([1] * 6, ([0, 0, 1, 1, 1, 3], [0, 2, 1, 4, 99_999, 2])))


def write_listed(kind):
    frame = pd.DataFrame({"id": list(LISTED), "words": list(LISTED.values())})
    if kind == "json":
        Path("x.json").write_text(json.dumps(LISTED))
        return {"features": "x.json"}
    if kind in ("csr", "csc", "coo"):
        frame["id"].to_csv("nodes.csv", index=False)
        sp.save_npz("x.npz", FLAGS[[1, 0, 2, 3]].asformat(kind))
        return {"nodes": "nodes.csv", "features": "x.npz", "header": "both"}
    if kind == "parquet":
        frame.to_parquet("nodes.parquet")
        return {"nodes": "nodes.parquet"}
    if kind != "brackets":
        frame["words"] = [kind.join(map(str, each)) for each in LISTED.values()]
    frame.to_csv("nodes.csv", index=False)
    return {"nodes": "nodes.csv"}


@pytest.mark.parametrize("kind", ["json", "csr", "csc", "coo", "parquet", "brackets", *",; |"])
def test_sparse_features_stay_sparse(tiny_blocks, kind):
    Path("edges.csv").write_text("source,target\na,b\n")
    found = imported("edges.csv", **write_listed(kind))
    assert (found.names, found.manifest.sparse_features) == (["a", "b", "c", "d"], True)
    np.testing.assert_array_equal(found.x, FLAGS.toarray())


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ({"1": [0.5, 2], "0": [3, 4]}, {}, [[3, 4], [0.5, 2]]),
        ({"1": [0, 2], "0": [1, 2]}, {}, [[0, 1, 1], [1, 0, 1]]),
        ({"1": [0, 2], "0": [1, 2]}, {"lists": "values"}, [[1, 2], [0, 2]]),
        ({"1": {"2": 0.5}, "0": {"0": 3}}, {}, [[3, 0, 0], [0, 0, 0.5]]),
        ({"1": {"age": 5, "size": 1}, "0": {"size": 3}}, {}, [[0, 3], [5, 1]]),
        ({"1": [0.5, 2]}, {"fill_empty": 7}, [[7, 7], [0.5, 2]]),
    ],
)
def test_json_features_of_any_source(rows, options, expected):
    Path("x.json").write_text(json.dumps(rows))
    assert imported({"edge_index": [[0], [1]]}, features="x.json", **options).x.tolist() == expected
