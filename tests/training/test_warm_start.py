"""`--init` finds each feature and class by its name, wherever a later table has it."""

import numpy as np
import pytest

from snimpi.runs.files import read_json
from tests.models.library import write_table
from tests.support.graphs import random_graph
from tests.support.runs import train_all

GRAPH = random_graph(90, features=4, classes=3)
MODELS = ("gcn", "sage", "gat")


def write_nodes(path, columns, labels):
    """A column that the first table lacks is all zeros."""
    values = dict(zip("abcd", GRAPH["x"].T, strict=True))
    cells = [values.get(name.lower(), np.zeros(90)) for name in columns]
    rows = [["id", "label", *columns], *zip(range(90), labels, *cells, strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("warm"), np.array(["elm", "fir", "oak"])[GRAPH["y"]]
    edges = "".join(f"{source},{target}\n" for source, target in GRAPH["edge_index"].T)
    (folder / "edges.csv").write_text("source,target\n" + edges)
    tables = {
        "first": write_nodes(folder / "first.csv", "abcd", labels),
        "reordered": write_nodes(folder / "reordered.csv", "DcNab", labels),
        "new class": write_nodes(folder / "class.csv", "abcd", ["ash", *labels[1:]]),
    }
    jobs = {}
    for model in MODELS:
        job = {"graph": folder / "edges.csv", "ranks": 2, "model": model, "hidden": 8}
        jobs[model, "first"] = job | {"nodes": tables["first"], "epochs": 30, "out": folder / model}
        warm = job | {"init": folder / model / "model.npz", "lr": 0, "epochs": 1}
        jobs |= {(model, name): warm | {"nodes": tables[name]} for name in list(tables)[1:]}
    return train_all(jobs)


@pytest.mark.parametrize("model", MODELS)
def test_reordered_table_with_a_new_column_scores_as_the_first_did(outcomes, model):
    first, later = outcomes[model, "first"], outcomes[model, "reordered"]
    assert later.summary["test_score"] == first.summary["test_score"] > 0.5
    weight = "layers.0.weight"
    np.testing.assert_array_equal(later.weights[weight][[3, 4, 1, 0]], first.weights[weight])


@pytest.mark.parametrize("model", MODELS)
def test_old_classes_keep_their_weights_beside_a_new_one(outcomes, model):
    first, later = outcomes[model, "first"], outcomes[model, "new class"]
    assert later.summary["graph"]["label_names"] == ["ash", "elm", "fir", "oak"]
    for name in (name for name in first.weights if name.startswith("layers.2.")):
        np.testing.assert_array_equal(later.weights[name][..., 1:], first.weights[name])


@pytest.fixture(scope="module")
def from_runs(tmp_path_factory):
    """Column `a` is badly scaled, and its mean moves from one week to the next."""
    folder = tmp_path_factory.mktemp("weeks")

    def table(name, nodes, columns):
        values = {"a": 1000 + 50 * GRAPH["x"][:, 0] + 200 * (np.arange(90) >= 80), "new": [0] * 90}
        values |= dict(zip("bc", GRAPH["x"].T[1:], strict=False))
        cells = zip(GRAPH["y"], *(values[column] for column in columns), strict=True)
        rows = [(f"n{node}", *row) for node, row in enumerate(cells) if node in nodes]
        return write_table(
            folder / name, ["id", "label", *columns], rows[:: 1 if nodes.start else -1]
        )

    pairs = [
        (f"n{a}", f"n{b}") for a, b in GRAPH["edge_index"].T if 1 <= min(a, b) <= max(a, b) < 80
    ]
    edges = write_table(folder / "edges.csv", ["source", "target"], pairs)
    shape = {"model": "sage", "layers": 2, "hidden": 8, "norm": "layer", "embedding": 4}
    first = {"graph": edges, "ranks": 2, "nodes": table("first.csv", range(1, 80), "abc")}
    later = first | {"nodes": table("later.csv", range(90), ["c", "new", "a", "b"]), "ranks": 3}
    later |= {"init": folder / "first", "epochs": 4}
    resumed = later | {"out": folder / "resumed", "checkpoint_every": 1}
    jobs = {
        "first": first | shape | {"epochs": 5, "out": folder / "first"},
        "still": later | {"lr": 0, "epochs": 1, "out": folder / "still"},
        "unbroken": later,
        "begun": resumed | {"epochs": 2},
        "resumed": resumed | {"init": None, "resume": True},
        "third": later | {"init": folder / "resumed", "epochs": 1},
        "other width": later | {"hidden": 16},
        "no run": later | {"init": folder},
    }
    return folder, shape, train_all(jobs)


def test_run_brings_its_shape_and_its_scaling(from_runs):
    folder, shape, outcomes = from_runs
    assert shape.items() <= outcomes["still"].summary["config"].items()
    then, now = (read_json(folder / run / "run.json")["features"] for run in ("first", "still"))
    assert then["mean"][0] > 900
    for key in ("mean", "scale"):
        assert [now[key][at] for at in (2, 3, 0)] == then[key]


def test_old_nodes_and_columns_keep_their_weights(from_runs):
    first, later = (from_runs[2][name].weights for name in ("first", "still"))
    rows = dict(zip(later["learned_nodes"], later["learned_rows"], strict=True))
    assert len(rows) == 90
    np.testing.assert_array_equal([rows[n] for n in first["learned_nodes"]], first["learned_rows"])
    np.testing.assert_array_equal(later["input.weight"][[2, 3, 0]], first["input.weight"])
    assert not later["input.weight"][1].any()


def test_rate_falls_to_a_tenth_once(from_runs):
    rates = [from_runs[2][run].summary["config"]["lr"] for run in ("first", "unbroken", "third")]
    assert rates == [0.01, 0.001, 0.001]


def test_resumed_run_keeps_the_scaling_that_it_began_with(from_runs):
    outcomes = from_runs[2]
    np.testing.assert_array_equal(outcomes["resumed"].losses, outcomes["unbroken"].losses)


def test_init_that_does_not_fit_says_why(from_runs):
    assert "has the shape (4, 8), but this model needs (4, 16)" in str(
        from_runs[2]["other width"].error
    )
    assert "does not hold a trained model" in str(from_runs[2]["no run"].error)
