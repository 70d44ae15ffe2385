"""`--init` finds each feature and class by its name, wherever a later table has it."""

import numpy as np
import pytest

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
