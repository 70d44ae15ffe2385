"""Nothing goes unread in silence, and no role is guessed that is not plausible."""

import json
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, partition, read_manifest
from snimpi.graph.readers import text
from tests.graph.graphs import assert_same, imported, random_graph
from tests.graph.test_tables import from_text
from tests.support.launch import snimpi

GRAPH = random_graph()
PAIRS = [(5, 3), (3, 9), (9, 5), (4, 9), (7, 4), (3, 7), (4, 5), (7, 9)]
ROWS = "".join(f"{a},{b}\n" for a, b in PAIRS)


def ends(found):
    receivers, senders = found.edges.nonzero()
    return sorted((found.names[a], found.names[b]) for a, b in zip(senders, receivers, strict=True))


@pytest.mark.parametrize(
    "edges",
    [
        "#Vertices,5\n%Links,8\n" + ROWS,
        ROWS + "#5,9\n#end\n",
        "source,target\n" + ROWS[:16] + "\ufeffsource,target\n" + ROWS[16:],
        "citing,cited\n" + ROWS[:16] + "citing,cited\n" + ROWS[16:],
        ROWS.replace(",", " -> "),
        "DIRECTED\tcites\nNO_FEATURES\n" + "".join(f"{a * b}\t{a}\t|\t{b}\n" for a, b in PAIRS),
        ROWS.replace(",", ".0,"),
        "index,a,b\n" + "".join(f"{at},{a},{b}\n" for at, (a, b) in enumerate(PAIRS)),
        "0,1,2\n" + ROWS.replace("\n", ",0.5\n"),
    ],
)
def test_only_the_edges_of_an_edge_list_are_edges(edges):
    assert ends(from_text(edges, directed=True)) == sorted(PAIRS)


@pytest.mark.parametrize(
    ("edges", "cure", "nodes"),
    [
        (
            "".join(f"{at},{a},{b}\n" for at, (a, b) in enumerate(PAIRS)),
            {"source_column": "2", "target_column": "3"},
            5,
        ),
        ("0 1 2\n1 2 3\n2 3 0\n3 0 1\n", {"format": "adjlist"}, 4),
        ("".join(f"{n} {(n + 1) % 9} {(n + 5) % 9}\n" for n in range(9)), {"format": "adjlist"}, 9),
        ("0 1 0\n1 0 1\n0 1 0\n", {"source_column": "1", "target_column": "2"}, 2),
        ("ann,bob\nbob,cy\nTotal,2\n", {"comments": False}, 5),
        ("#Vertices 3\nann bob\nbob cy\n", {"comments": True}, 3),
        (ROWS + "citing,cited\n", {"comments": False}, 7),
        (ROWS + "Total,8\n", {"comments": False}, 7),
        ("5,8\n" + ROWS, {"header": "edges"}, 5),
        ("0,1\n" + ROWS, {"header": "edges"}, 5),
    ],
)
def test_implausible_edges_stop_the_import_until_a_flag_settles_them(edges, cure, nodes):
    with pytest.raises(InputError, match="--" + next(iter(cure)).replace("_", "-")):
        from_text(edges)
    assert from_text(edges, **cure).manifest.nodes == nodes


@pytest.mark.parametrize(
    "edges", ["(0, 0) (0, 1)\n(0, 1) (1, 1)\n", "Bad Ems Bad Orb\nBad Orb Bad Sulza\n"]
)
def test_ids_cut_at_a_blank_are_refused(edges):
    with pytest.raises(InputError, match="by tabs"):
        from_text(edges)


def test_ring_with_whole_weights_is_no_counter(caplog):
    found = from_text("".join(f"{n} {(n + 1) % 9} {n * 5 % 9 + 1}\n" for n in range(9)))
    assert (found.manifest.nodes, found.manifest.edges) == (9, 18)
    assert "unused: column 3 (--weighted reads it)" in caplog.text


def test_counter_that_is_the_only_feature_stays_with_a_warning(caplog):
    found = from_text("a0,a1\n", "id,step\n" + "".join(f"a{n},{n}\n" for n in range(9)))
    assert found.x.ravel().tolist() == list(range(9))
    assert "its only feature, `step`, counts the rows" in caplog.text


def test_ids_and_classes_without_a_header(caplog):
    found = from_text("0 1\n", "".join(f"{n} {n % 3}\n" for n in range(9)))
    assert (found.x, found.y) == (None, [0, 1, 2] * 3)
    assert from_text("0 1\n", "".join(f"{n} 0.{n} {n % 3}\n" for n in range(9))).y is None
    assert "give --label-column 3" in caplog.text


def test_columns_named_like_masks_are_never_features(caplog):
    nodes = "id,x,is_train,test,train_mask_2,y\n1,5,True,0,1,0\n2,6,False,1,0,1\n"
    found = from_text("1,2\n", nodes)
    assert (found.x.tolist(), found.masks[2]) == ([[5], [6]], [False, True])
    assert "`is_train` (another split)" in caplog.text


def test_dropping_is_not_advised_or_done_if_no_edge_would_stay():
    for drop in (False, True):
        with pytest.raises(InputError, match="--id-column") as error:
            from_text("1,2\n", "id,x\n7,0.5\n8,1\n", drop_unknown=drop)
        assert "--drop-unknown" not in str(error.value)


def test_float_that_lost_digits_finds_no_node():
    assert from_text("1e+05,1.0\n", "id,x\n100000,1\n1,2\n").manifest.edges == 2
    with pytest.raises(InputError, match=r"1.23457e\+06"):
        from_text("1.23457e+06,1\n", "id,x\n1234570,1\n1,2\n")


def test_huge_ids_sort_by_value_and_may_be_in_a_json_split():
    ids = [9, 10, 2**63 - 1, 2**63 + 1]
    Path("split.json").write_text(json.dumps({"train": ids[2:], "valid": [9], "test": [10]}))
    nodes = "id,label\n" + "".join(f"{name},{name % 2}\n" for name in reversed(ids))
    found = from_text(f"9,{ids[3]}\n", nodes, split="split.json")
    assert (found.names, found.masks[0]) == (list(map(str, ids)), [False, False, True, True])


def test_long_cell_is_read_and_a_line_past_the_limit_is_named(monkeypatch):
    edges = f"source,target\na,{'b' * 200_000}\nb,{'b' * 200_000}\n"
    assert from_text(edges).manifest.nodes == 3
    monkeypatch.setattr(text, "LONGEST_LINE", 150_000)
    with pytest.raises(InputError, match="has a line of over"):
        from_text(edges)


def test_one_long_id_or_label_is_not_paid_for_by_all():
    names = ["x" * 5000, *(f"n{node}" for node in range(20_000))]
    Path("split.json").write_text(json.dumps({"train": names[:-2], "valid": [], "test": ["n7"]}))
    from_text("n1,n2\n", "id,label\nn1,a\nn2,b\n")  # imports are not the subject
    Path("nodes.csv").write_text("id,label\n" + "".join(f"{name},{name[0]}\n" for name in names))
    tracemalloc.start()
    try:
        partition("edges.csv", 1, "out", nodes="nodes.csv", split="split.json")
        ensure_partition({"edge_index": [[0], [1]], "y": [names[0], *"ab" * 10_000]}, 1)
        assert tracemalloc.get_traced_memory()[1] < 40e6  # padded, the ids would take 400e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("labels", "unlabelled", "expected", "says"),
    [
        (["0", "1", "-100"], None, [0, 1, None], "took the label -100 for none"),
        (["1", "2", "unknown"], None, [1, 2, None], "took the label unknown for none"),
        (["1", "2", "unknown"], "", ["1", "2", "unknown"], ""),
        (["a", "b", "?"], None, ["a", "b", "?"], "give --unlabelled='?'"),
        (["a", "Other", "?"], "?,other", ["a", None, None], ""),
        (["3", "0.0", "-9"], [0, -9], [3, None, None], ""),
        (["a", "b", "c"], "d", ["a", "b", "c"], "no label is d"),
    ],
)
def test_labels_that_mean_none(labels, unlabelled, expected, says, caplog):
    nodes = "id,label\n" + "".join(f"{at},{label}\n" for at, label in enumerate(labels))
    assert from_text("0 1\n", nodes, unlabelled=unlabelled).y == expected
    assert says in caplog.text


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([1, -1, 1], {}, [1, -1, 1]),
        ([1, -1, np.nan], {}, [1, -1, None]),
        ([1, -1, 9], {"unlabelled": 9}, [1, -1, None]),
        ([-2, -1, 0, 1, 2], {}, [-2, -1, 0, 1, 2]),
        ([1, -1, 1], {"negative_classes": False}, [1, None, 1]),
        ([1, -1, 0], {}, [1, None, 0]),
        ([1, -1, 0], {"negative_classes": True}, [1, -1, 0]),
        ([1, -7, -9], {"negative_classes": True, "unlabelled": -9}, [1, -7, None]),
    ],
)
def test_negative_labels_in_tables_and_arrays(labels, options, expected, caplog):
    nodes = "id,label\n" + "".join(f"{at},{label}\n" for at, label in enumerate(labels))
    assert from_text("0 1\n", nodes, **options).y == expected
    assert imported({"edge_index": [[0], [1]], "y": labels}, **options).y == expected
    in_doubt = labels == [1, -1, 0] and not options
    assert caplog.text.count("give --negative-classes") == 2 * in_doubt


def test_signs_as_libsvm_spells_them_and_a_stray_negative_label():
    assert from_text("0 1\n", "id,label\n0,+1\n1,-1\n").y == [1, -1]
    with pytest.raises(InputError, match=r"node b has the label -9.\n.*--negative-classes"):
        from_text("a b\nb c\n", "id,label\na,1\nb,-9\nc,0\n")


def test_array_labels_that_mean_none():
    graph = {"edge_index": [[0], [1]], "y": [0, 1, -100, 255]}
    assert imported(graph).y == [0, 1, None, 255]
    graph["y"] = np.array([0, 1, 1, 255], np.uint8)
    assert imported(graph, unlabelled=255).y == [0, 1, 1, None]


def test_empty_features_are_filled_on_request():
    nodes = 'id,a,b,v\n1,,NA,\n2,2,3.5,"[1.5, 2]"\n'
    with pytest.raises(InputError, match="--fill-empty"):
        from_text("1,2\n", nodes)
    assert from_text("1,2\n", nodes, fill_empty=-1).x.tolist() == [[-1] * 4, [2, 3.5, 1.5, 2]]
    with pytest.raises(InputError, match="holds 'two'"):
        from_text("1,2\n", nodes + "3,two,1,\n", fill_empty=0)
    x = np.array([[np.nan, 1], [0, 2]])
    for given in (x, sp.csr_array(x)):
        found = imported({"edge_index": [[0], [1]], "x": given}, fill_empty=0)
        assert found.x.tolist() == [[0, 1], [0, 2]]
    assert np.isnan(x[0, 0])


def test_new_flags_from_the_command_line():
    Path("edges.csv").write_text("source,target\n1,2\n")
    Path("nodes.csv").write_text("id,x,label\n1,,0\n2,1,1\n3,1,-9\n")
    flags = "--nodes", "nodes.csv", "--unlabelled", "-9", "--fill-empty", "0", "--parts", 2
    assert "2 (1 nodes unlabelled)" in snimpi("partition", "edges.csv", *flags).stdout


def test_lists_that_could_be_read_two_ways(caplog):
    nodes = 'id,w\n1,"[0, 2]"\n2,"[1, 2]"\n'
    assert from_text("1,2\n", nodes).x.tolist() == [[0, 2], [1, 2]]
    assert "give --lists columns" in caplog.text
    assert from_text("1,2\n", nodes, lists="columns").x.tolist() == [[1, 0, 1], [0, 1, 1]]
    found = from_text("1,2\n", "id\tfeature(feature_amount:4)\n1\t0,2\n2\t1\n")
    assert found.x.tolist() == [[1, 0, 1, 0], [0, 1, 0, 0]]
    with pytest.raises(InputError, match="grouped digits"):
        from_text("1,2\n", 'id,people\n1,"1,234,567"\n2,"12,345"\n')
    with pytest.raises(InputError, match="another length"):
        from_text("1,2\n", 'id,bits\n1,"0,1,1,0,0"\n2,"1,0,0,0"\n')


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(("path", "save"), [("g.npz", np.savez), ("g.h5", save_hdf5), (None, None)])
def test_arrays_under_other_names_are_read_named_or_refused(path, save, caplog):
    def load(arrays):
        if save:
            save(path, **arrays)
        return imported(path or arrays)

    arrays = {"edge_index": GRAPH["edge_index"], "node_attr": GRAPH["x"], "Label": GRAPH["y"]}
    for name, mask in [("train_idx", "train"), ("idx_val", "val"), ("test", "test")]:
        arrays[name] = np.flatnonzero(GRAPH[f"{mask}_mask"])
    extra = {"edge_time": np.ones(90), "node_year": np.ones(30)}
    assert_same(load(arrays | extra), GRAPH)
    assert all(f"`{name}`" in caplog.text for name in extra)
    for name, role in [("bow_feats", "features"), ("targets", "labels"), ("split", "split")]:
        with pytest.raises(InputError, match=f"`{name}` looks like the {role}"):
            load({"edge_index": GRAPH["edge_index"], "num_nodes": 30, name: GRAPH["y"]})
    with pytest.raises(InputError, match="could be the features"):
        load(arrays | {"feat": GRAPH["x"]})


def test_rest_of_a_pyg_data_is_named(caplog):
    import torch
    from torch_geometric.data import Data

    data = Data(**{name: torch.tensor(each) for name, each in GRAPH.items()}, pos=torch.ones(30, 2))
    data.train_mask, data.val_mask = (  # as in WikiCS, whose splits share one test set
        torch.stack(masks, dim=1)
        for masks in [(data.train_mask, data.val_mask), (data.val_mask, data.train_mask)]
    )
    assert_same(imported(data), GRAPH)
    assert "unused: `pos`" in caplog.text
    assert read_manifest("out").splits == 2
