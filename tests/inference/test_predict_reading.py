"""`predict` reads a graph as training did, and refuses one whose edges are of another kind."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

NODES = 40
GRAPH = random_graph(NODES, features=2, classes=2)
STRENGTH = np.random.default_rng(0).integers(1, 9, GRAPH["edge_index"].shape[1])
RUN = {"halo": "exact", "hidden": 8, "layers": 2, "epochs": 3, "threads": 1}
NAMED = {"nodes": "nodes.csv", "label_column": "kind"}
# Each edge table's header, and the settings without which it is read otherwise.
READINGS = {
    "weight column": ("source,target,strength", {"weight_column": "strength"}),
    "weighted": ("source,target,strength", {"weighted": True}),
    "not weighted": ("source,target,weight", {"weighted": False}),
    "ends": ("a,b,strength", {"source_column": "b", "target_column": "a", "directed": True}),
}


def write(name, header, rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def outcome(run, graph, **options):
    try:
        found = snimpi.predict(run, graph, **options)
    except snimpi.InputError as error:
        return str(error)
    return found["probabilities"]


def as_released(run):
    """Return a copy of the run without the keys that release 0.1.0 did not write."""
    path = Path(shutil.copytree(run, f"{run} released"), "run.json")
    record = json.loads(path.read_text())
    del record["graph"]["reading"], record["graph"]["weighted"]
    path.write_text(json.dumps(record))
    return path.parent


def predict_all(folder):
    results, x = {}, GRAPH["x"].tolist()
    with chdir(folder):
        write("nodes.csv", "id,f,g,kind", ([i, *x[i], "xy"[i % 2]] for i in range(NODES)))
        write("unlabelled.csv", "id,f,g", ([i, *x[i]] for i in range(NODES)))
        for name, (header, reading) in READINGS.items():
            write(edges := f"{name}.csv", header, zip(*GRAPH["edge_index"], STRENGTH, strict=True))
            snimpi.partition(edges, 1, cut := f"{name} cut", **NAMED, **reading)
            snimpi.train(edges, out=name, **NAMED, **reading, **RUN)
            snimpi.train(cut, out=f"{name} 2", **RUN)
            results[name] = [
                outcome(name, cut),
                *(outcome(run, edges, nodes="nodes.csv") for run in (name, f"{name} 2")),
                outcome(as_released(name), edges, nodes="nodes.csv"),
                outcome(name, edges, nodes="unlabelled.csv"),
            ]
        arrays = {"x": GRAPH["x"], "edge_index": GRAPH["edge_index"]}
        results["weight column"].append(
            outcome("weight column", arrays | {"edge_weight": STRENGTH})
        )
        results["refused"] = {
            "has unweighted edges": outcome("weight column", arrays),
            "has weighted edges": outcome("not weighted", "weighted cut"),
            "has undirected edges": outcome("ends", "not weighted cut"),
            "has directed edges": outcome("not weighted", "ends cut"),
            "on weighted ones": outcome(as_released("weighted 2"), "not weighted cut"),
            "--source-column b": outcome("ends", "weighted.csv", nodes="nodes.csv"),
        }
        typed = {"source_column": "source", "target_column": "target"}
        results["typed"] = outcome("ends", "weighted.csv", nodes="nodes.csv", **typed)
    return results


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return on_ranks(1, predict_all, tmp_path_factory.mktemp("reading"))[0]


@pytest.mark.parametrize("name", READINGS)
def test_source_is_read_as_the_training_graph_was(results, name):
    on_training_partition, *on_sources = results[name]
    for found in on_sources:
        assert not isinstance(found, str), found
        np.testing.assert_allclose(found, on_training_partition, atol=1e-6)


def test_graph_that_cannot_be_seen_as_in_training_is_refused(results):
    for words, found in results["refused"].items():
        assert isinstance(found, str), words
        assert words in found


def test_typed_settings_replace_the_runs(results):
    assert abs(results["typed"] - results["ends"][0]).max() > 1e-3
