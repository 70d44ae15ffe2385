"""Regression targets, and several splits in one partition."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, partition, read_manifest, read_part, with_split
from snimpi.graph.store.describe import summary
from tests.graph.graphs import imported, random_graph

GRAPH = random_graph()
BARE = {key: GRAPH[key] for key in ("edge_index", "x")}
ROLES = np.random.default_rng(1).integers(4, size=(30, 5))
FIVE = BARE | {"y": np.where(np.arange(30) % 7, GRAPH["y"], -1)}
FIVE |= {f"{key}_mask": at == ROLES for at, key in enumerate(("train", "val", "test"))}
NUMBERED = np.arange(30)
RELEASED = Path(__file__).parents[1] / "releases/0.1.0/partitions"
FACTS = ("train_nodes", "valid_nodes", "test_nodes", "fingerprint")


def switched(folder, ranks, **choice):
    """The facts of the chosen split, and its masks in the source's order."""
    manifest = read_manifest(folder)
    pairs = [
        with_split(folder, manifest, read_part(folder, r, ranks), **choice) for r in range(ranks)
    ]
    order = np.concatenate([part.node_ids for _, part in pairs]).argsort()
    [facts] = {tuple(getattr(each, name) for name in FACTS) for each, _ in pairs}
    masks = np.concatenate([[p.train, p.valid, p.test] for _, p in pairs], axis=1)
    return facts, masks[:, order].tolist()


def write_tables(nodes, ids=NUMBERED):
    pd.DataFrame(ids[GRAPH["edge_index"].T], columns=["src", "dst"]).to_csv("e.csv", index=False)
    pd.DataFrame({"id": ids, "f": GRAPH["x"][:, 0], **nodes}).to_csv("n.csv", index=False)


@pytest.mark.parametrize("width", [(), (1,), (3,)])
def test_targets_keep_their_units_and_nan_is_unlabelled(width):
    y = np.random.default_rng(0).normal(-1, 1000, (30, *width))
    y[0], y[1] = -1, np.nan
    y.reshape(30, -1)[2, -1] = np.nan
    found = imported(GRAPH | {"y": y}, 3, task="regression")
    known, manifest = ~np.isin(np.arange(30), (1, 2)), found.manifest
    np.testing.assert_array_equal(found.y, np.where(known, y.T, 0).T.reshape(30, -1).astype("f4"))
    assert found.masks[0] == (GRAPH["train_mask"] & known).tolist()
    assert (manifest.regression, manifest.multilabel, manifest.unlabelled) == (True, False, 2)
    assert manifest.classes == found.y.shape[1]
    assert "regression of" in summary(manifest)
    assert json.loads(Path("out/manifest.json").read_text())["format_version"] == 2


def test_targets_from_columns():
    price = np.arange(30) * 1.5 - 3
    write_tables({"target": ["", "unknown", -999, *price[3:]], "rent": price * 2})
    options = {"nodes": "n.csv", "task": "regression", "unlabelled": "unknown,-999"}
    guessed = imported("e.csv", **options)
    assert guessed.manifest.feature_names == ["f", "rent"]
    assert guessed.y[:, 0].tolist() == [0, 0, 0, *price[3:]]
    both = imported("e.csv", label_column=["rent", "target"], **options)
    assert both.manifest.label_names == ["rent", "target"]
    assert both.manifest.unlabelled == 3
    np.testing.assert_array_equal(both.y[3:], np.c_[price * 2, price][3:])
    with pytest.raises(InputError, match="line 3: `target` holds 'unknown'"):
        imported("e.csv", nodes="n.csv", task="regression")


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a"] * 30, "not all real"), (np.full(30, 1e39), "infinite")],
)
def test_what_is_no_target_is_refused(y, message):
    with pytest.raises(InputError, match=message):
        imported(BARE | {"y": y}, task="regression")


@pytest.mark.parametrize("form", ["{},250,000", "{} 250"])
def test_grouped_digits_are_no_row_of_targets(form):
    write_tables({"target": [form.format(at + 1) for at in range(30)]})
    with pytest.raises(InputError, match="grouped digits"):
        imported("e.csv", nodes="n.csv", task="regression")


def test_types_without_targets_are_unlabelled_in_every_split():
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData()
    data["shop"].num_nodes = 2
    data["house"].x, data["house"].y = torch.ones(3, 1), torch.tensor([-1, 2.5, torch.nan])
    data["house"].train_mask = torch.tensor([[1, 0], [0, 1], [1, 1]]).bool()
    data["shop", "near", "house"].edge_index = torch.tensor([[0, 1], [1, 2]])
    assert imported(data, 2, task="regression").y[:, 0].tolist() == [0, 0, -1, 2.5, 0]
    assert read_manifest("out").unlabelled == 3
    trained = [np.flatnonzero(switched("out", 2, index=at)[1][0]).tolist() for at in (0, 1)]
    assert trained == [[2], [3]]


def test_ogb_keeps_its_splits_in_the_order_of_their_names():
    Path("ogb/raw").mkdir(parents=True)
    np.savez("ogb/raw/data.npz", edge_index=GRAPH["edge_index"], num_nodes_list=[30])
    np.savez("ogb/raw/node-label.npz", node_label=GRAPH["y"])
    for name, count in [("time", 3), ("random", 5)]:
        Path("ogb/split", name).mkdir(parents=True)
        for key, ids in [("train", range(count)), ("valid", [10]), ("test", [11, 12])]:
            np.savetxt(f"ogb/split/{name}/{key}.csv.gz", ids, "%d")
    folder = ensure_partition("ogb", 1, split_index=1)
    assert [switched(folder, 1, index=at)[0][:3] for at in (0, 1)] == [(5, 1, 2), (3, 1, 2)]


def test_a_split_file_leaves_out_nodes_without_a_row_of_labels():
    y = np.c_[GRAPH["y"] == 0, GRAPH["y"] == 1].astype(float)
    y[:2] = np.nan
    np.savez("split.npz", train=np.arange(10), valid=[10], test=[11])
    facts, _ = found = switched(partition(BARE | {"y": y}, 2, "drawn"), 2, file="split.npz")
    assert found == switched(partition(BARE | {"y": y}, 1, "made", split="split.npz"), 1)
    assert facts[:3] == (8, 1, 1)


def test_a_graph_to_predict_needs_no_targets(caplog):
    assert imported(BARE, task="regression").y is None
    assert "has no targets" in caplog.text


def test_numbers_taken_for_classes_name_the_flag(caplog):
    for y in (np.arange(30) / 4, np.arange(60).reshape(30, 2) / 4):
        with pytest.raises(InputError, match="--task regression"):
            imported(BARE | {"y": y})
    imported(GRAPH)
    assert "regression" not in caplog.text
    imported(BARE | {"y": np.arange(30) % 25 * 7})
    assert "25 classes for 30 labelled nodes. For numbers to predict, give --task" in caplog.text
    write_tables({"target": np.arange(30) / 4})
    imported("e.csv", nodes="n.csv")
    assert "`target` (differs from node to node; --task regression takes it)" in caplog.text


def test_a_stored_split_is_that_of_a_partition_made_with_it():
    folder, seen = ensure_partition(FIVE, 4), set()
    assert read_manifest(folder).splits == 5
    assert ensure_partition(FIVE, 4, split_index=3) == folder
    assert ensure_partition(folder, 2, split_index=3) == folder
    for index in (0, 3, 4):
        alone = {key: each[:, index] if "mask" in key else each for key, each in FIVE.items()}
        facts, masks = switched(folder, 2, index=index)
        assert masks == [((ROLES[:, index] == at) & (FIVE["y"] >= 0)).tolist() for at in range(3)]
        assert (facts, masks) == switched(partition(alone, 1, "alone"), 1)
        assert (facts, masks) == switched(partition(FIVE, 3, "chosen", split_index=index), 3)
        seen.add(facts[-1])
    assert len(seen) == 3
    assert switched("chosen", 1, index=0) == switched(folder, 1)
    for index in (5, -1):
        with pytest.raises(InputError, match="at most 4"):
            switched(folder, 1, index=index)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("ids", [np.arange(30) * 3 + 5, np.array([f"n{i}" for i in range(30)])])
def test_a_split_file_works_on_a_partition_as_on_its_source(ids, task):
    write_tables({"label": [None, *GRAPH["y"][1:]]}, ids)
    sets = {"train": ids[:9].tolist(), "val": ids[20:].tolist(), "test": ids[12:15].tolist()}
    Path("split.json").write_text(json.dumps(sets))
    folder = partition("e.csv", 4, "drawn", nodes="n.csv", task=task)
    made = partition("e.csv", 1, "made", nodes="n.csv", task=task, split="split.json")
    assert ensure_partition(folder, 2, split="split.json") == folder
    facts, masks = switched(folder, 2, file="split.json")
    assert (facts, masks) == switched(made, 1)
    assert facts[:3] == (8, 10, 3)
    Path("split.json").write_text(json.dumps(sets | {"test": [4]}))
    with pytest.raises(InputError, match="no node's id"):
        switched(folder, 2, file="split.json")


def test_a_released_partition_takes_other_splits():
    folder = shutil.copytree(RELEASED / "dense", "old")
    facts, masks = own = switched(folder, 2)
    assert facts[-1] == json.loads(Path("old/manifest.json").read_text())["fingerprint"]
    np.savez("same.npz", train=masks[0], valid=masks[1], test=masks[2])
    assert switched(folder, 2, file="same.npz") == switched(folder, 1, index=0) == own
    np.savez("other.npz", train=masks[1], valid=masks[0], test=masks[2])
    other = switched(folder, 2, file="other.npz")
    assert other[1] == [masks[1], masks[0], masks[2]]
    assert other[0][-1] != facts[-1]
