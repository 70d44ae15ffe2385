"""A graph that has changed keeps its split and, with --like, its parts. Files beside a source."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, limits, partition, read_manifest, read_node_names
from snimpi.graph.default_split import drawn_split
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.store.describe import balance
from tests.graph.graphs import QUICK, imported, random_graph, reassembled
from tests.graph.test_nothing_lost import lines

RELEASE = Path(__file__).parents[1] / "releases/815236e"


def sets_of(ids, seed=0):
    ids = np.array(ids, object if any(isinstance(each, str) for each in ids) else int)
    masks = drawn_split(np.ones(len(ids), bool), ids, PartitionOptions(split_seed=seed))
    assert (np.sum([*masks.values()], axis=0) == 1).all()
    return np.argmax([*masks.values()], axis=0)


def test_set_depends_only_on_the_id_and_the_seed():
    ids = [*range(-5, 10_000)]
    sets = sets_of(ids)
    np.testing.assert_allclose(np.bincount(sets) / len(ids), [0.6, 0.2, 0.2], atol=0.015)
    assert sets_of(["new", *map(str, ids[::-3])])[1:].tolist() == sets[::-3].tolist()
    # Independent draws agree on 0.36 + 0.04 + 0.04 of the nodes.
    for other in (sets_of(ids, seed=1), np.roll(sets, 1), sets_of([f"n{n}" for n in ids])):
        assert np.mean(other == sets) == pytest.approx(0.44, abs=0.02)


@QUICK
@given(st.sets(st.integers(0, 999), min_size=1, max_size=8), st.integers(0, 99))
def test_tiny_graph_leaves_no_set_empty(ids, seed):
    assert {*sets_of([*ids], seed)} >= {*range(min(len(ids), 3))}


def week(name, nodes):
    """Write a graph of four communities, whose later nodes all join the first."""
    random, rows = np.random.default_rng(0), []
    for node in range(4, nodes):
        community = node % 4 if node < 400 else 0
        others = 4 * random.integers(min(node, 400) // 4, size=5) + community
        rows += [(f"n{node}", f"n{other}") for other in others]
    Path(f"{name}.csv").write_text("src;dst\n" + lines(rows, ";"))
    table = [("id", "x", "area"), *((f"n{n}", n % 7 / 2, n % 4) for n in range(nodes))]
    Path(f"{name}-nodes.csv").write_text(lines(table))
    return {"source": f"{name}.csv", "nodes": f"{name}-nodes.csv"}


def places(folder):
    """Return each node's part and sets, by its id."""
    whole = reassembled(folder)
    parts = {name: part for part in range(4) for name in read_node_names(folder, part, 4)}
    return {
        name: (parts[name], sets) for name, *sets in zip(whole.names, *whole.masks, strict=True)
    }


@pytest.mark.parametrize("split_by", ["id", "order"])
def test_like_keeps_reading_parts_and_split_and_restores_the_balance(split_by, caplog, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ENTRIES", 2048)
    caplog.set_level("INFO", "snimpi")
    told = {"label_column": "area", "directed": True, "split_by": split_by, "split_seed": 3}
    old = places(partition(**week("old", 400), parts=4, out="old", **told))
    assert places(partition(**week("old", 400), out="same", like="old")) == old
    new = places(partition(**week("new", 420), out="new", like="old"))
    manifest = read_manifest("new")
    assert (manifest.nodes, manifest.classes, manifest.directed) == (420, 4, True)
    assert all(new[name][1] == sets for name, (_, sets) in old.items())
    moved = sum(new[name][0] != part for name, (part, _) in old.items())
    assert moved <= 20
    assert balance(manifest) < 1.04
    assert f"20 nodes are new and 0 have gone; {moved} (" in caplog.text


def test_like_refuses_another_graph_or_number_of_parts():
    partition(**week("old", 40), parts=4, out="old")
    assert (
        read_manifest(ensure_partition("old.csv", 2, nodes="old-nodes.csv", like="old")).parts == 4
    )
    with pytest.raises(InputError, match="has 4 parts"):
        partition("old.csv", 2, "new", like="old")
    Path("other.csv").write_text("1,2\n")
    with pytest.raises(InputError, match="shares no node"):
        partition("other.csv", out="new", like="old")
    with pytest.raises(InputError, match="--parts"):
        partition("other.csv")


def test_released_run_resumes_from_its_source_with_its_split(caplog):
    import snimpi

    caplog.set_level("INFO", "snimpi")
    shutil.copytree(RELEASE / "runs/tables", "run")
    source = {"graph": RELEASE / "sources/edges.csv", "nodes": RELEASE / "sources/nodes.csv"}
    released = reassembled(RELEASE / "partitions/tables")
    assert imported(source["graph"], nodes=source["nodes"]).masks != released.masks
    said = snimpi.predict("run", truth=True, **source)
    assert (said["split"] == "test").tolist() == released.masks[2]
    summary = snimpi.train(out="run", resume=True, epochs=14, halo="exact", **source)
    assert "Resuming at epoch" in caplog.text
    assert summary["graph"]["fingerprint"] == released.manifest.fingerprint


def test_folder_with_a_graph_and_a_split_and_names_of_classes():
    graph, names = random_graph(), np.array(["oak", "elm", "ash"])
    Path("data").mkdir()
    np.savez("data/graph.npz", edge_index=graph["edge_index"], y=graph["y"], class_names=names)
    np.savez("data/split.npz", train=[3, 4], valid=[5], test=[6])
    found = imported("data")
    assert [np.flatnonzero(mask).tolist() for mask in found.masks] == [[3, 4], [5], [6]]
    assert found.y == names[graph["y"]].tolist()
    assert imported("data", class_names=False).y == graph["y"].tolist()
    assert imported(graph | {"class_names": names[:2]}).y == graph["y"].tolist()


def test_labels_beside_a_matrix():
    sp.save_npz("a.npz", sp.eye_array(3, k=1, format="csr"))
    np.save("y.npy", [2, -1, 0])
    assert imported("a.npz", labels="y.npy").y == [2, None, 0]
    for text in ("2\n-1\n0", '\ufeffLabel\r\n"2"\r\n\r\nNA\r\n0.0,\r\n\r\n'):
        Path("y.txt").write_text(text)
        assert imported("a.npz", labels="y.txt").y == [2, None, 0]
    faults = {"2\n0\n": "3 nodes", "0 2\n1 0\n2 0\n": "line 1: expected one"}
    for text, says in (faults | {"genre\n2\n0\n1\n": "4 labels, which begin .'genre'"}).items():
        Path("y.txt").write_text(text)
        with pytest.raises(InputError, match=says):
            imported("a.npz", labels="y.txt")


@pytest.mark.parametrize("directed", [False, True])
def test_hypergraph_method_keeps_a_row_with_those_that_need_it(directed):
    """Four stars, whose hubs form a ring: a part for each star sends the fewest rows."""
    pytest.importorskip("mtkahypar")
    ids = np.random.default_rng(0).permutation(80).reshape(4, 20)
    edges = [(star[0], leaf) for star in ids for leaf in star[1:]]
    edges += zip(ids[:, 0], np.roll(ids[:, 0], 1), strict=True)
    graph = {"edge_index": np.array(edges).T}
    manifest = read_manifest(partition(graph, 4, "out", method="hypergraph", directed=directed))
    assert (manifest.part_rows, sum(manifest.part_sent_rows)) == ([20] * 4, 4 if directed else 8)
