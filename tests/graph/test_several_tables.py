"""Types with ids of their own, a table for each type, and further files of pairs."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, partition, read_manifest, read_part
from snimpi.graph.readers.tables.pairs import read_pairs
from tests.graph.graphs import QUICK, imported, reassembled
from tests.graph.test_nothing_lost import lines
from tests.support.launch import snimpi

RATED = [(1, 1), (1, 2), (2, 1), (3, 3), (4, 2), (4, 3), (2, 3)]
SIDES = {"source_type": "user", "target_type": "item"}
SHOP = {
    "bought.csv": "user_id,item_id,weight\n1,1,2\n2,1,3\n2,7,4\n",
    "sold_by.tsv": "itemId\tshopId\n7\t1\n1\t1\n",
    "users.csv": "id,age,height,area\n2,41,1.5,b\n1,30,2.5,a\n3,18,0.5,a\n",
    "item.csv": "item_id,price,category\n7,9.5,x\n1,4.5,y\n",
}


def write(files):
    for name, text in files.items():
        Path(name).write_text(text)


def facts(folder="out"):
    """Return the edges as the source gave them, and the reverses that were added."""
    part, whole = read_part(folder, 0, 1), reassembled(folder)
    names = np.array(whole.names, object)[part.node_ids]
    kinds = np.array(whole.manifest.edge_type_names, object)[part.edge_type]
    edges = np.stack([names[part.typed_edges[0]], kinds, names[part.typed_edges[1]]], axis=1)
    return [sorted(map(tuple, edges[part.edge_reversed == added])) for added in (False, True)]


def pairs_in(name, text, **options):
    write({name: text})
    whole = reassembled("out")
    found = read_pairs("out", whole.manifest, name, **options)
    names, kinds = [*whole.names, None], [*(whole.manifest.edge_type_names or ()), None]
    types = [-1] * len(found.sources) if found.types is None else found.types
    rows = zip(found.sources, types, found.targets, strict=True)
    return [(names[source], kinds[kind], names[target]) for source, kind, target in rows]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("r.csv", lines([("user_id", "item_id"), *RATED]), {}),
        ("r.csv", lines([("Users", "Items"), *RATED, *RATED[:2]], ";"), {}),
        ("r.csv", "rating,userId,itemId,time\n" + lines((5, *r, 10**9) for r in RATED), {}),
        ("r.csv", "user_id,item_id,device\n" + lines((*r, "phone") for r in RATED), {}),
        ("r.tsv", lines([("user_id:token", "item_id:token"), *RATED], "\t"), {}),
        ("r.dat", lines([(*r, 4, 978300760) for r in RATED], "::"), SIDES),
        ("r.txt", "1 1 2\n2 1 3\n\n3 3\n4 2 3 \n", SIDES | {"format": "adjlist"}),
    ],
)
def test_users_and_items_keep_their_own_ids(name, text, options):
    write({name: text})
    manifest = read_manifest(partition(name, 2, "out", **options))
    user, item = (kind.lower() + "s" * ("Users" in text) for kind in ("User", "Item"))
    expected = sorted((f"{user}-{u}", "r", f"{item}-{i}") for u, i in RATED)
    assert facts() == [expected, sorted(edge[::-1] for edge in expected)]
    assert (manifest.nodes, manifest.edges, manifest.loops) == (7, 14, 0)
    assert (manifest.node_type_names, manifest.edge_type_ends) == ([item, user], [(1, 0)])
    assert manifest.nodes_of(1) == range(3, 7)


def test_ratings_without_a_header_warn_that_their_sides_merge(caplog):
    write({"u.data": lines([(*r, 4, 978300760 + at) for at, r in enumerate(RATED)], "\t")})
    assert imported("u.data").manifest.nodes == 4
    assert "--source-type user" in caplog.text


def test_ids_that_hold_two_colons_stay_whole():
    write({"calls.txt": "std::sort std::swap\nstd::swap std::move\n"})
    assert imported("calls.txt").names == ["std::move", "std::sort", "std::swap"]


def test_each_type_keeps_its_features_labels_and_weights(tiny_blocks):
    write(SHOP)
    tables = {"nodes": ["users.csv", "item.csv"], "label_column": "area"}
    found = imported(["bought.csv", "sold_by.tsv"], 2, **tables)
    manifest = found.manifest
    assert found.names == ["item-1", "item-7", "shop-1", "user-1", "user-2", "user-3"]
    assert manifest.feature_names == ["item:price", "user:age", "user:height"]
    assert [list(manifest.columns_of(kind)) for kind in range(3)] == [[0], [], [1, 2]]
    rows = [[4.5, 0, 0], [9.5, 0, 0], [0, 0, 0], [0, 30, 2.5], [0, 41, 1.5], [0, 18, 0.5]]
    assert (found.x.tolist(), found.y) == (rows, [None, None, None, "a", "b", "a"])
    assert (manifest.edge_type_names, manifest.edge_type_ends) == (
        ["bought", "sold_by"],
        [(2, 0), (0, 1)],
    )
    assert found.edges.toarray()[1].tolist() == [0, 0, 1, 0, 4, 0]
    tables["nodes"].reverse()
    other = imported(["sold_by.tsv", "bought.csv"], **tables).manifest
    assert other.fingerprint == manifest.fingerprint


def test_change_to_any_table_partitions_anew():
    write(SHOP)
    folders = set()
    for name in [*SHOP, None]:
        folders.add(ensure_partition([*SHOP][:2], 1, nodes=[*SHOP][2:]))
        write({name: SHOP[name] + "\n"} if name else {})
    assert len(folders) == 5


def test_several_tables_without_node_types_are_edge_types():
    write({"likes.csv": "src,dst\n1,2\n", "knows.csv": "src,dst\n1,2\n3,2\n"})
    assert imported(["likes.csv", "knows.csv"], directed=True).names == [1, 2, 3]
    assert facts() == [[(1, "knows", 2), (1, "likes", 2), (3, "knows", 2)], []]


@pytest.mark.parametrize(
    ("changed", "options", "says"),
    [
        ({"bought.csv": "user_id,item_id\n9,1\n"}, {}, "not in users.csv; the first is 9"),
        ({"sold_by.tsv": "src\tdst\n7\t1\n"}, {}, "sold_by.tsv does not say which types"),
        ({"who.csv": "id,age\n1,2\n"}, {"nodes": ["who.csv", "item.csv"]}, "named after no type"),
        ({}, {"nodes": ["users.csv", "users.csv"]}, "as another table is"),
        ({}, {"source_type": "a,b,c", "target_type": "d"}, "for each of 2"),
        ({}, {"source_type": "user"}, "go together"),
        ({}, {"label_column": "absent"}, "no column `absent`"),
    ],
)
def test_tables_that_do_not_fit_say_what_to_do(changed, options, says):
    write(SHOP | changed)
    with pytest.raises(InputError, match=says):
        partition([*SHOP][:2], 1, "out", **{"nodes": [*SHOP][2:]} | options)


def test_command_line_takes_several_tables_or_the_source_after_the_nodes():
    write(SHOP | {"e.csv": "src,dst\n1,2\n"})
    done = snimpi("partition", *[*SHOP][:2], "--nodes", *[*SHOP][2:], "--parts", 2)
    assert "bought: user to item" in done.stdout, done.stderr
    done = snimpi("partition", "--nodes", "users.csv", "e.csv", "--parts", 1)
    assert "e.csv with users.csv" in done.stdout, done.stderr


ENDS = st.sampled_from(["1", "2", "10", "007", "a-1", "é"])


@settings(QUICK, max_examples=12)
@given(st.lists(st.tuples(ENDS, ENDS), min_size=1, max_size=8))
def test_training_file_reads_back_as_its_own_pairs(rows):
    text = lines([("user_id", "item_id"), *rows])
    write({"r.csv": text})
    partition("r.csv", 1, "out", comments=False)
    expected = [(f"user-{user}", "r", f"item-{item}") for user, item in rows]
    assert (pairs_in("held.csv", text), facts()[0]) == (expected, sorted({*expected}))


def test_pairs_find_their_type_and_direction():
    write(SHOP)
    partition([*SHOP][:2], 2, "out")
    for name, text in {
        "a.csv": "user_id,item_id,rating\n1,7,5\n",
        "b.csv": "item,user\n7.0,1\n",
        "bought.txt": "user-1 item-7\n",
        "c.csv": "source,target,edge_type\n1,7,bought\n",
    }.items():
        assert pairs_in(name, text) == [("user-1", "bought", "item-7")], name
    with pytest.raises(InputError, match="which of bought, sold_by"):
        pairs_in("d.csv", "1,7\n")
    unknown = "user_id,item_id\n1,7\n7,1\n"
    with pytest.raises(InputError, match=r"e.csv, row 3: the source 7 is not in the graph.\n"):
        pairs_in("e.csv", unknown)
    assert pairs_in("e.csv", unknown, keep_unknown=True)[1] == (None, "bought", "item-1")


@pytest.mark.parametrize(("header", "end"), [("", "\t\n"), ("head\trelation\ttail\n", "\n")])
def test_triples_and_further_triples(header, end):
    trees = [("oak", "is", "tree"), ("elm", "is", "tree"), ("leaf", "of", "oak")]
    trees += [("bark", "of", "elm"), ("tree", "is", "plant")]
    write({"train.txt": header + lines(trees, "\t").replace("\n", end)})
    partition("train.txt", 2, "out")
    assert facts()[0] == sorted(trees)
    assert pairs_in("test.txt", header + "leaf\tof\telm\n") == [("leaf", "of", "elm")]
    with pytest.raises(InputError, match="the edge type 'eats'"):
        pairs_in("test.txt", header + "leaf\tof\telm\nelm\teats\toak\n")


def test_pairs_of_a_graph_without_ids_are_its_indices():
    partition({"edge_index": [[0, 1], [1, 2]]}, 2, "out")
    assert pairs_in("p.csv", "src,dst\n2,0\n") == [(2, None, 0)]


def test_parts_are_balanced_by_type():
    """Two clusters of equal work: one has most of the users, and the other most of the items."""
    rows = [(user, user % 40) for user in range(360)]
    rows += [(360 + item % 40, item) for item in range(40, 400)]
    write({"r.csv": lines([("user_id", "item_id"), *rows])})
    for method in ("metis", "range"):
        folder = partition("r.csv", 2, "out", method=method)
        counts = [np.bincount(read_part(folder, rank, 2).node_type) for rank in range(2)]
        assert np.max(counts) <= 220, method
