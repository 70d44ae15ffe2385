"""A model meets its features as it was trained on them, or predict stops and says why."""

import json
import shutil
from contextlib import chdir
from copy import deepcopy
from unittest.mock import patch

import numpy as np
import pytest

import snimpi
from snimpi.runs.record import read_record
from tests.cluster.support import on_first_rank
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

GRAPH = random_graph(40, features=3, classes=2)
APART = 6  # the first nodes, which have no edge to the others
EDGES = GRAPH["edge_index"][:, (GRAPH["edge_index"] >= APART).all(0)]
EDGES = np.hstack([EDGES, [range(APART - 1), range(1, APART)]])
VALUES = dict(zip("abc", (5 + 3 * GRAPH["x"]).T, strict=True)) | {"d": np.arange(40)}
TABLES = {"same": "abc", "swapped": "cab", "wider": "dCbA", "lacking": "adb", "apart": "bca"}
RUN = {"halo": "exact", "hidden": 8, "layers": 2, "epochs": 5, "norm": "layer", "threads": 1}


def write_graph(folder, name, columns, nodes=40):
    cells = [
        [f"n{i}", "xy"[GRAPH["y"][i]], *(VALUES[c.lower()][i] for c in columns)]
        for i in range(nodes)
    ]
    ends = [[f"n{a}", f"n{b}"] for a, b in EDGES.T if max(a, b) < nodes]
    for file, rows in [
        ("n.csv", [["id", "label", *columns], *cells]),
        ("e.csv", [["source", "target"], *ends]),
    ]:
        (folder / file).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    snimpi.partition(folder / "e.csv", 2, folder / name, nodes=folder / "n.csv", method="random")


def outcome(run, graph):
    try:
        found = snimpi.predict(run, graph)  # on rank 0
    except snimpi.InputError as error:
        return str(error)
    return found and dict(zip(found["node"].tolist(), found["probabilities"][:, 0], strict=True))


def predict_all(folder):
    from snimpi.inference import predict
    from snimpi.training import loading as source

    def repartitioning(real):
        def call(*arguments, **keywords):
            on_first_rank(lambda: None)
            on_first_rank(lambda: write_graph(folder, "moving", "abc", nodes=39))
            return real(*arguments, **keywords)

        return call

    with chdir(folder):
        snimpi.train("same", out="run", normalize="standard", **RUN)
        results = {name: outcome("run", name) for name in [*TABLES, "nameless"]}
        for module, name in [
            (source, "read_part"),
            (predict, "read_node_names"),
            (predict, "_infer"),
        ]:
            on_first_rank(lambda: write_graph(folder, "moving", "abc"))
            with patch.object(module, name, repartitioning(getattr(module, name))):
                results[name] = outcome("run", "moving")
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, columns in TABLES.items():
        write_graph(folder, name, columns, APART if name == "apart" else 40)
    snimpi.partition({"x": 5 + 3 * GRAPH["x"], "edge_index": EDGES}, 2, folder / "nameless")
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return on_ranks(2, predict_all, folder)[0]


@pytest.mark.parametrize("name", ["swapped", "wider"])
def test_features_are_matched_by_name(results, name):
    assert results[name] == pytest.approx(results["same"], abs=1e-6)


def test_missing_feature_is_named(results):
    assert "lacks features that run was trained on: c." in results["lacking"]


def test_features_without_names_go_by_position(results):
    assert results["nameless"] == pytest.approx(
        {i: results["same"][f"n{i}"] for i in range(40)}, abs=1e-5
    )


def test_component_alone_is_scaled_by_the_training_graphs_statistics(folder, results):
    whole = {f"n{i}": results["same"][f"n{i}"] for i in range(APART)}
    assert results["apart"] == pytest.approx(whole, abs=1e-6)
    stored, x = read_record(folder / "run/run.json")["features"], 5 + 3 * GRAPH["x"]
    np.testing.assert_allclose([stored["mean"], stored["scale"]], [x.mean(0), 1 / x.std(0)], 1e-5)


def test_job_uses_one_partitioning_throughout_or_stops(results):
    assert "another partitioning" in results["read_part"]
    assert "another partitioning" in results["read_node_names"]
    assert results["_infer"] == results["same"]


def damages(table, path=()):
    """The table with each key in turn misspelt, or holding something else."""
    for key, value in table.items():
        yield (*path, key), {k + "x" * (k == key): v for k, v in table.items()}
        yield from (((*path, key), table | {key: other}) for other in ("?", [], -1))
        if isinstance(value, dict):
            yield from ((at, table | {key: inner}) for at, inner in damages(value, (*path, key)))


def predict_from_damaged_runs(folder):
    from snimpi.graph import read_part
    from snimpi.training import loading

    part = read_part(folder / "apart", 0, 1)  # once, since reading takes half of a prediction
    with chdir(folder), patch.object(loading, "read_part", lambda *_, **__: deepcopy(part)):
        run, results = shutil.copytree("run", folder / "damaged"), []
        for key, record in damages(json.loads((run / "run.json").read_text())):
            (run / "run.json").write_text(json.dumps(record))
            results.append((key, outcome(run, "apart")))
        shutil.copy("run/run.json", run)
        weights = dict(np.load(run / "model.npz"))
        np.savez(run / "model.npz", **{k: v for k, v in weights.items() if "norms" not in k})
        return results, outcome(run, "apart")


def test_damaged_run_is_refused_or_predicts_as_before(folder, results):
    outcomes, without_norms = on_ranks(1, predict_from_damaged_runs, folder)[0]
    assert "lacks `norms.0." in without_norms
    for key, found in outcomes:
        if key == ("features", "names") and "n0" in found:
            continue  # an empty list is how a run without names says so
        assert "run.json" in found or found == pytest.approx(results["apart"], abs=1e-6), key
    assert all("run.json" in found for key, found in outcomes if key == ("config", "normalize"))
