"""Predictions of numbers, predictions as arrays, and the split and truth beside them."""

import csv
import json
import logging.handlers
import shutil
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pytest

import snimpi
from tests.cluster.support import on_first_rank
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

GRAPH = random_graph(40, features=4, classes=3)
BARE = {name: GRAPH[name] for name in ("x", "edge_index")}
KNOWN = np.arange(40) % 10 != 3
ROLES = np.stack([np.arange(40) % 4, np.arange(40) // 10], 1)  # two splits; 3 is in no set
MASKS = {f"{name}_mask": role == ROLES for role, name in enumerate(["train", "val", "test"])}
FILED = {"train": [0, 1, 2, 4, 5], "valid": [5, 6], "test": [7, 8]}
LABELS = {
    "numbers": np.where(KNOWN[:, None], GRAPH["x"][:, :2] * [1000, 0.5] + [9000, 0], np.nan),
    "words": np.where(KNOWN, np.array(["=cat", "dog", "émeu"])[GRAPH["y"]], ""),
    "sets": np.where(KNOWN[:, None], GRAPH["x"][:, :2] > 0, -1),
}
RUNS = {
    "numbers": {"split_index": 1, "metric": "mae"},
    "words": {"split": "split.json"},
    "sets": {},
}
RUN = {"halo": "exact", "hidden": 4, "layers": 2, "epochs": 2, "threads": 1}
ENDINGS = ["h5", "npz", "csv"]


def attempt(*arguments, **options):
    try:
        return snimpi.predict(*arguments, threads=1, **options)
    except snimpi.InputError as error:
        return str(error)


def spoil_the_scaling():
    shutil.copytree("numbers-run", "spoilt")
    record = json.loads(Path("spoilt/run.json").read_text())
    record["targets"]["mean"].pop()
    Path("spoilt/run.json").write_text(json.dumps(record))


def predict_all(folder):
    from snimpi.inference import predict

    predict.BLOCK_BYTES, found, warnings = 1500, {}, logging.handlers.BufferingHandler(100)
    with chdir(folder):
        for name, options in RUNS.items():
            found[name, "summary"] = snimpi.train(name, out=f"{name}-run", **options, **RUN)
            logging.getLogger("snimpi").addHandler(warnings)
            found[name] = attempt(f"{name}-run", name, truth=True)
            for ending in ENDINGS if name != "sets" else ["csv"]:
                snimpi.predict(f"{name}-run", name, f"{name}.{ending}", truth=True)
        found["chosen"] = attempt("numbers-run", "numbers", truth=True, split_index=0)
        found["quiet"] = [each.getMessage() for each in warnings.buffer]
        other = BARE | MASKS | {"y": LABELS["numbers"] + 0.25}
        found["other"] = attempt("numbers-run", other, truth=True, method="random")
        found["warned"] = [each.getMessage() for each in warnings.buffer]
        found["bare"] = attempt("numbers-run", BARE, method="random")
        on_first_rank(spoil_the_scaling)
        found["refusals"] = {
            "has no labels, but": attempt("numbers-run", BARE, truth=True, method="random"),
            "has classes, but": attempt("numbers-run", "words", truth=True),
            "`targets` is missing or wrong": attempt("spoilt", "numbers"),
        }
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth")
    (folder / "split.json").write_text(json.dumps(FILED))
    for name, y in LABELS.items():
        task = "regression" if name == "numbers" else None
        snimpi.partition(BARE | MASKS | {"y": y}, 3, folder / name, method="random", task=task)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return on_ranks(3, predict_all, folder)


@pytest.fixture
def found(ranks):
    return ranks[0]


def split_names(index):
    return np.where(KNOWN, np.array(["train", "valid", "test", ""])[ROLES[:, index]], "").tolist()


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        titles, *rows = csv.reader(file)
    return dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True))


def test_numbers_come_back_in_the_users_units_and_give_the_runs_score(found):
    arrays = found["numbers"]
    assert list(arrays) == ["targets", "node", "predicted", "split", "labelled", "true"]
    np.testing.assert_array_equal(arrays["true"], LABELS["numbers"].astype(np.float32))
    test = arrays["split"] == "test"
    error = abs(arrays["true"] - arrays["predicted"])[test].mean()
    assert error == pytest.approx(found["numbers", "summary"]["test_score"], rel=1e-5)
    np.testing.assert_allclose(found["bare"]["predicted"], arrays["predicted"], 1e-5, 1e-5)


def test_split_is_the_runs_unless_another_is_chosen_or_the_graph_differs(found):
    assert found["numbers"]["split"].tolist() == split_names(1)
    for name in ("sets", "chosen", "other"):
        assert found[name]["split"].tolist() == split_names(0)
    filed = ["train"] * 3 + ["", "train", "train+valid", "valid", "test", "test"] + [""] * 31
    assert found["words"]["split"].tolist() == filed
    assert not [text for text in found["quiet"] if "another graph" in text]
    assert [text for text in found["warned"] if "another graph" in text]


def test_true_labels_are_the_users_and_marked_where_there_is_none(found):
    assert found["words"]["true_label"].tolist() == LABELS["words"].tolist()
    np.testing.assert_array_equal(found["sets"]["true_label"], LABELS["sets"] == 1)
    assert all(found[name]["labelled"].tolist() == KNOWN.tolist() for name in LABELS)


@pytest.mark.parametrize("name", ["numbers", "words"])
def test_files_hold_the_arrays(found, folder, name):
    with np.load(folder / f"{name}.npz") as zipped, h5py.File(folder / f"{name}.h5") as stored:
        assert set(zipped) == set(stored) == set(found[name])
        for key, values in found[name].items():
            np.testing.assert_array_equal(zipped[key], values)
            column = stored[key].asstr() if values.dtype == object else stored[key]
            np.testing.assert_array_equal(column[:], values)


def test_csv_leaves_missing_truth_empty_and_holds_no_formula(found, folder):
    numbers, words, sets = (read_csv(folder / f"{name}.csv") for name in LABELS)
    assert list(numbers) == ["node", "predicted_0", "predicted_1", "split", "true_0", "true_1"]
    assert numbers["split"] == split_names(1)
    np.testing.assert_array_equal(
        np.float32(numbers["predicted_1"]), found["numbers"]["predicted"][:, 1]
    )
    assert numbers["true_0"] == [
        str(y) if y == y else "" for y in np.float32(LABELS["numbers"][:, 0])
    ]
    assert words["true_label"] == [word.replace("=", "'=") for word in LABELS["words"]]
    assert sets["true_label_1"] == [str(y) if y >= 0 else "" for y in LABELS["sets"][:, 1]]


def test_only_rank_0_gets_arrays_and_all_get_refusals(ranks):
    assert [each["words"] is None for each in ranks] == [False, True, True]
    for each in ranks:
        assert all(cause in message for cause, message in each["refusals"].items())
