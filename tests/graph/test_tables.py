import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from snimpi.errors import InputError
from tests.graph.graphs import QUICK, assert_edges, assert_same, imported, random_graph
from tests.support.launch import snimpi

EDGES = "source,target,weight\n007,7,0.5\nNA,007,2\n7,Zoë,1.25\n"
NODES = (
    "id,height,age,label,split\n"
    "NA,1.5,30,cat,train\n7,-2.25,41,dog,test\nZoë,0.125,5,,\n007,4,0,cat,val\n"
)


def from_text(edges, nodes=None, **options):
    Path("edges.csv").write_bytes(edges.encode())
    if nodes:
        Path("nodes.csv").write_bytes(nodes.encode())
    return imported("edges.csv", nodes=nodes and "nodes.csv", **options)


def each_cell(change):
    return lambda text: "\n".join(",".join(map(change, x.split(","))) for x in text.splitlines())


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_cell(lambda cell: '"{}"'.format(cell.replace(".", ","))),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "CRLF and BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "quotes": each_cell('"{}"'.format),
    "padding": each_cell("  {} ".format),
    "padded quotes": each_cell(' "{}"'.format),
    "header case": header(str.upper),
    "commented header": header("#{}".format),
    "spaced commented header": header("# {}".format),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n,,\n \v\xa0\n"),
    "title": lambda text: "My graph\n\n" + text,
    "padded title": lambda text: "My graph,,\n" + text,
    "title with separators": lambda text: "Exported, by me, today\n" + text,
    "comments": lambda text: "# about\n" + text + "# the end\n",
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "row numbers": lambda text: "\n".join(
        f"{at or ''},{line}" for at, line in enumerate(text.splitlines())
    ),
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_tables_as_people_save_them_give_the_same_graph(saved):
    found = from_text(SAVED_AS[saved](EDGES), SAVED_AS[saved](NODES), directed=True)
    assert found.names == ["007", "7", "NA", "Zoë"]
    assert_edges(found, [[0, 2, 1], [1, 0, 3]], 4, weights=[0.5, 2, 1.25], directed=True)
    assert found.x.tolist() == [[4, 0], [-2.25, 41], [1.5, 30], [0.125, 5]]
    assert found.y == ["cat", "dog", "cat", None]
    assert [np.flatnonzero(mask).tolist() for mask in found.masks] == [[2], [0], [1]]


NAME = st.text("ab07 ,;|\"'é.-", min_size=1, max_size=5).filter(
    lambda name: name == name.strip() and name.strip(' ,;|"')
)


@QUICK
@given(
    names=st.lists(NAME | st.integers(-5, 10**12).map(str), min_size=2, max_size=20, unique=True),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(names=['a, "b"', 'a,"b"', "b"], separator=",", quoting=csv.QUOTE_MINIMAL)
def test_any_ids_survive_what_the_csv_module_writes(tiny_blocks, names, separator, quoting):
    graph = random_graph(len(names), 25, width=1)
    tables = {
        "edges.csv.gz": [("src", "dst"), *((names[a], names[b]) for a, b in graph["edge_index"].T)],
        "nodes.csv.gz": [("f", "id"), *zip(graph["x"][:, 0], names, strict=True)],
    }
    for path, rows in tables.items():
        with gzip.open(path, "wt", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    found = imported("edges.csv.gz", nodes="nodes.csv.gz", directed=True)
    nodes = np.array([list(map(str, found.names)).index(name) for name in names])
    assert_edges(found, nodes[graph["edge_index"]], len(names), directed=True)
    np.testing.assert_array_equal(found.x[nodes], graph["x"])


def test_parquet_with_gaps_shuffled_rows_and_a_vector_column(tiny_blocks):
    graph, order = random_graph(), np.random.default_rng(0).permutation(30)
    senders, receivers = graph["edge_index"] * 10 + 3
    masks = {name: graph[name] for name in graph if "mask" in name}
    nodes = {"node_id": np.arange(30) * 10.0 + 3, "emb": list(graph["x"]), "y": graph["y"], **masks}
    pyarrow.parquet.write_table(pa.table({"dst": receivers, "src": senders}), "edges.parquet")
    pyarrow.parquet.write_table(pa.table(nodes).take(order), "nodes.parquet")
    found = imported("edges.parquet", nodes="nodes.parquet", directed=True)
    assert_same(found, graph, directed=True)
    assert found.names == list(range(3, 300, 10))


@pytest.mark.parametrize(
    "text",
    [
        "# Nodes: 3 Edges: 2\r\n# FromNodeId\tToNodeId\r\n30\t4\r\n4\t1000\r\n",
        "  30   4\n4\t1000 \n",
        "% sym unweighted\n30 4 1 1199\n4 1000 1 1200\n",
        "id_1,id_2\n30,4\n4,1000",
        "citing,cited\n30,4\n4,1000",
        "A small citation graph\n30 4\n4 1000\n",
    ],
)
def test_edge_list_alone(text):
    found = from_text(text, directed=True)
    assert found.names == [4, 30, 1000]
    assert_edges(found, [[1, 0], [0, 2]], 3, directed=True)
    assert (found.x, found.y) == (None, None)


def test_likely_slips_are_read_as_written_but_pointed_out(caplog):
    found = from_text("a,b\n", "id,x,label\na,1,cat\nb,2,Cat.\n")
    assert found.y == ["cat", "Cat."]
    assert "'Cat.' and 'cat' are different classes" in caplog.text
    assert "among labels that are numbers" not in caplog.text
    assert from_text("a,b\n", "id,label\na,1\nb,#DIV/0!\nc,0\n").y == ["1", "#DIV/0!", "0"]
    assert "among labels that are numbers, '#DIV/0!' is a class" in caplog.text


def test_pipe_is_refused_since_a_table_is_opened_twice():
    os.mkfifo("nodes.csv")
    Path("edges.csv").write_text("1,2\n")
    with pytest.raises(InputError, match="not a regular file"):
        imported("edges.csv", nodes="nodes.csv")


def test_hashtags_are_ids_and_not_comments():
    found = from_text("#a,#b\n#b,#c\n")
    assert (found.names, found.manifest.edges) == (["#a", "#b", "#c"], 4)


def test_features_from_an_npy_follow_the_node_table_or_else_the_ids():
    np.save("x.npy", [[1.0], [2.0], [3.0]])
    found = from_text("b,a\n", "id,label\nc,0\na,1\nb,0\n", features="x.npy")
    assert (found.names, found.x.ravel().tolist()) == (["a", "b", "c"], [2, 3, 1])
    assert_edges(from_text("2,0\n", features="x.npy"), [[2], [0]], 3)


def test_split_file_holds_the_users_own_ids():
    np.savez("split.npz", train=["NA"], valid=["7"], test=["007"])
    masks = from_text(EDGES, NODES, split="split.npz").masks
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[2], [1], [0]]


def test_cells_with_vectors_and_line_breaks():
    nodes = 'node_id,note,feat,label\n1,"two\nlines","[0.5, 1]",3.0\n2,one,"[2, 3]",NA\n'
    found = from_text("src_id,dst_id\n1,2\n", nodes)
    assert (found.x.tolist(), found.y) == ([[0.5, 1], [2, 3]], [3, None])


@pytest.mark.parametrize("columns", ["f*", "f1:f2", "2,3", ["F1", "f2"]])
def test_columns_are_chosen_by_name_number_pattern_or_range(columns):
    nodes = "kind,f1,f2,year,key\nx,1,2,1999,a\ny,3,4,2000,b\n"
    found = from_text("a,b\n", nodes, id_column="KEY", label_column="1", feature_columns=columns)
    assert (found.x.tolist(), found.y) == ([[1, 2], [3, 4]], ["x", "y"])


def test_several_label_columns_are_a_multi_label_task():
    found = from_text("1,2\n", "id,x,is_a,is_b\n1,5,1,1\n2,6,0,1\n", label_column="is_*")
    assert (found.x.tolist(), found.y.tolist()) == ([[5], [6]], [[1, 1], [0, 1]])


def test_edges_to_unknown_nodes_are_counted_or_dropped(tiny_blocks):
    edges = EDGES + "\n" * 100 + "7,ghost,1\nNA,7,1\n8,7,1\n"
    with pytest.raises(InputError, match=r"2 edges name .* 'ghost' in line 105"):
        from_text(edges, NODES)
    assert from_text(edges, NODES, drop_unknown=True).manifest.edges == 8


def test_ambiguous_tables_are_settled_by_a_flag():
    nodes = "id;x\n1;1,234\n2;5\n"
    with pytest.raises(InputError, match=r"line 2: `x` holds '1,234'.*\n.*--decimal"):
        from_text("1;2\n", nodes)
    assert from_text("1;2\n", nodes, decimal="comma").x[0] == np.float32(1.234)
    with pytest.raises(InputError, match="--header"):
        from_text("person,friend\nann,bob\n")
    assert from_text("person,friend\nann,bob\n", header="edges").names == ["ann", "bob"]
    assert from_text("person,friend\nann,bob\n", header="none").manifest.nodes == 4


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        (EDGES, NODES.replace("41", ""), "line 3: `age` holds ''"),
        (EDGES, NODES.replace("41", "41 kg"), "line 3: `age` holds '41 kg'"),
        (EDGES, NODES.replace("-2.25", '"2,25"'), "line 3: `height`"),
        (EDGES, NODES.replace("1.5", "(1.5)"), r"line 2: `height` holds '\(1.5\)'"),
        (EDGES, NODES.replace("test", "tset"), "line 3: `split` holds 'tset'"),
        (EDGES, NODES + "7,1,1,cat,\n", "line 6: the id 7 is there already, at 3"),
        (EDGES, NODES.replace("cat,train", '"cat,train'), "line 2: .*quotes in pairs"),
        (EDGES + "7,NA\n", NODES, "line 5: expected 3 cells"),
        (EDGES + "7,,1\n", NODES, "line 5: `target` holds ''"),
        (EDGES + "7,NA,-1\n", NODES, "line 5: `weight` holds '-1'"),
        ("1,2\n", "id,x,label\n1,1,0.5\n2,1,1\n", "label 0.5"),
        ("1,2\n", 'id,x,note\n1,1,"open\n2,1,more\n', "line 2: .*quotes in pairs"),
        ("edge,a,b\n0,1,2\n", None, "--source-column"),
        ('"a","b"\n"1",5,6\n"2",6,7\n', None, "line 1: expected 3 cells"),
        ("src,dst\nZo\u00eb,ann\nZoe\u0308,bob\n", None, "accents encoded in two ways"),
        ("src;dst;weight\n1;2;0,5\n2;3;1.234,5\n", None, "line 3: .*\n.*grouped digits"),
        ("source,target\n", None, "no nodes"),
        ("1\n2\n", None, "one column"),
    ],
)
def test_faulty_table_is_refused_with_its_place(edges, nodes, message):
    with pytest.raises(InputError, match=message):
        from_text(edges, nodes)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(encoding):
    Path("edges.csv").write_text(EDGES, encoding)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        imported("edges.csv")


def test_tables_from_the_command_line():
    Path("edges.csv").write_text(EDGES, "utf-8")
    Path("nodes.csv").write_text(NODES, "utf-8")
    flags = "--nodes", "nodes.csv", "--feature-columns", "age", "height", "--parts", 2
    assert "features: `age`, `height`" in snimpi("partition", "edges.csv", *flags).stdout


def test_manifest_names_each_feature_that_a_header_names():
    assert from_text(EDGES, NODES).manifest.feature_names == ["height", "age"]
    found = from_text("1,2\n", 'id,emb,age\n1,"[1, 2]",3\n2,"[4, 5]",6\n')
    assert found.manifest.feature_names == ["emb[0]", "emb[1]", "age"]
    assert from_text("1,2\n", "1,0.5,cat\n2,1.5,dog\n").manifest.feature_names is None
    np.save("x.npy", np.ones((4, 2)))
    assert from_text(EDGES, NODES, features="x.npy").manifest.feature_names is None


def test_manifest_stays_small_however_many_features_have_names():
    nodes = pa.table({"id": [1, 2], "embedding": list(np.ones((2, 100_000)))})
    pyarrow.parquet.write_table(nodes, "nodes.parquet")
    Path("edges.csv").write_text("1,2\n")
    assert imported("edges.csv", nodes="nodes.parquet").manifest.feature_names is None
    assert Path("out/manifest.json").stat().st_size < 2000
