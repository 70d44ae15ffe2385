"""Predictions come back under the user's own node ids and labels, in every format."""

import csv

import h5py
import numpy as np
import pytest
from scipy.special import expit, softmax

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.launch import snimpi as command

NAMES = ["=1+1", "007", 'é, "x"', *(f"n{i}" for i in range(57))]
LABELS = np.array(["@cat", "dog", "émeu"])
GRAPH = random_graph(60, features=5, classes=3)
MULTI = GRAPH | {"y": (GRAPH["x"][:, :4] > 0).astype(np.uint8)}
GAPS = GRAPH | {"y": np.array([0, 5, 9])[GRAPH["y"]]}
RUN = {"halo": "exact", "hidden": 8, "layers": 2, "epochs": 15, "threads": 1}


def infer(graph, run, directed=False):
    """A dense float64 GCN: the logits and the last layer's input."""
    weights, adjacency = np.load(run / "model.npz"), np.eye(len(graph["x"]))
    adjacency[graph["edge_index"][1], graph["edge_index"][0]] = 1
    adjacency = adjacency if directed else np.maximum(adjacency, adjacency.T)
    adjacency /= np.sqrt(np.outer(adjacency.sum(1), adjacency.sum(1)))
    hidden = np.maximum(
        0, adjacency @ graph["x"] @ weights["layers.0.weight"] + weights["layers.0.bias"]
    )
    return adjacency @ hidden @ weights["layers.1.weight"] + weights["layers.1.bias"], hidden


def train_and_predict(folder):
    from contextlib import chdir

    from snimpi.inference import predict

    predict.BLOCK_BYTES = 2000
    with chdir(folder):
        for name, graph in [("tables", "tables-3"), ("multi", MULTI), ("gaps", GAPS)]:
            snimpi.train(graph, out=name, directed=name == "gaps" or None, **RUN)
            for ending in ("h5", "npz", "csv"):
                snimpi.predict(name, graph, f"{name}.{ending}", embeddings=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    with (folder / "nodes.csv").open("w", newline="") as file:
        rows = [
            [name, LABELS[y], *x] for name, y, x in zip(NAMES, GRAPH["y"], GRAPH["x"], strict=True)
        ]
        csv.writer(file).writerows([["id", "label", *"abcde"], *rows])
    with (folder / "edges.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["source", "target"], *np.array(NAMES)[GRAPH["edge_index"].T]])
    snimpi.partition(
        folder / "edges.csv", 3, folder / "tables-3", nodes=folder / "nodes.csv", method="random"
    )
    on_ranks(3, train_and_predict, folder)
    return folder


def test_text_ids_and_labels_come_back_in_npz_and_hdf5(folder):
    logits, hidden = infer(GRAPH, folder / "tables")
    found = np.load(folder / "tables.npz")
    order = [NAMES.index(name) for name in found["node"]]
    assert sorted(order) == list(range(60))
    assert list(found["classes"]) == list(LABELS)
    assert list(found["label"]) == list(LABELS[logits.argmax(1)][order])
    np.testing.assert_allclose(found["probabilities"], softmax(logits, 1)[order], atol=1e-5)
    np.testing.assert_allclose(found["embeddings"], hidden[order], atol=1e-5)
    with h5py.File(folder / "tables.h5") as stored:
        for name, values in found.items():
            column = stored[name].asstr() if values.dtype.kind == "U" else stored[name]
            np.testing.assert_array_equal(column[:], values)


def test_csv_holds_the_same_and_no_formula(folder):
    found = np.load(folder / "tables.npz")
    with (folder / "tables.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    guarded = {"=1+1": "'=1+1", "@cat": "'@cat"}
    for column in ("node", "label"):
        assert [row[column] for row in rows] == [guarded.get(text, text) for text in found[column]]
    assert [np.float32(row["probability_dog"]) for row in rows] == list(
        found["probabilities"][:, 1]
    )


def test_multi_label_answers_are_one_column_per_class(folder):
    logits, found = infer(MULTI, folder / "multi")[0], np.load(folder / "multi.npz")
    np.testing.assert_array_equal(found["node"], np.arange(60))
    np.testing.assert_array_equal(found["label"], logits > 0)
    np.testing.assert_allclose(found["probabilities"], expit(logits), atol=1e-5)


def test_one_rank_predicts_unlabelled_nodes_with_the_runs_labels_and_directions(folder):
    np.savez(folder / "new.npz", x=GRAPH["x"], edge_index=GRAPH["edge_index"])
    done = command("predict", "gaps", "new.npz", "--out", "new-out.npz", cwd=folder)
    assert done.returncode == 0, done.stderr
    expected = np.array([0, 5, 9])[infer(GAPS, folder / "gaps", directed=True)[0].argmax(1)]
    np.testing.assert_array_equal(np.load(folder / "new-out.npz")["label"], expected)
    np.testing.assert_array_equal(np.load(folder / "gaps.npz")["label"], expected)


def refusals(folder):
    cases = [
        (folder / "tables", folder / "tables-3", folder / "out.xlsx"),
        (folder / "nowhere", folder / "tables-3", folder / "out.csv"),
        (folder / "tables", folder / "tables-3", folder / "tables" / "model.npz"),
        (folder / "tables", folder / "tables-3", folder / "absent" / "out.csv"),
        (folder / "tables", folder / "wide", folder / "out.csv"),
    ]
    messages = []
    for case in cases:
        with pytest.raises(snimpi.InputError) as caught:
            snimpi.predict(*case)
        messages.append(str(caught.value))
    return messages


def test_bad_requests_are_refused_on_every_rank(folder):
    snimpi.partition(random_graph(features=7), 3, folder / "wide")
    causes = [
        "no known ending",
        "trained model",
        "is an input",
        "cannot be written",
        "has 7 features",
    ]
    for messages in on_ranks(3, refusals, folder):
        assert all(cause in message for cause, message in zip(causes, messages, strict=True))
    assert not list(folder.glob("*out.csv*"))
