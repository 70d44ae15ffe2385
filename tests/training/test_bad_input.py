"""Bad input ends every rank with status 2 and one message, and loses nothing."""

import json
import shutil

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import snimpi as command
from tests.support.runs import train_all

GRAPH = random_graph()
QUICK = ["--epochs", 2, "--hidden", 4]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    snimpi.partition(GRAPH, 2, folder / "good")
    snimpi.partition(random_graph(seed=1), 2, folder / "other")
    snimpi.partition(GRAPH, 3, folder / "three")
    for name in ("missing", "truncated", "mismatched"):
        shutil.copytree(folder / "good", folder / name)
    second = "part-00001.h5"
    (folder / "missing" / second).unlink()
    (folder / "truncated" / second).write_bytes((folder / "good" / second).read_bytes()[:3000])
    shutil.copy(folder / "other" / second, folder / "mismatched")
    np.savez(folder / "stray.npz", **GRAPH | {"edge_index": np.array([[0, 1], [1, 150]])})
    np.savez(folder / "nan.npz", **GRAPH | {"x": np.where(np.eye(150, 12, -9), np.nan, GRAPH["x"])})
    np.savez(folder / "narrow.npz", **{"layers.0.weight": np.zeros((3, 3))})
    np.savez(folder / "pickled.npz", **{"layers.0.weight": np.array([{}])})
    return folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["truncated"], "part-00001.h5"),
        (["stray.npz"], "150"),
        (["good", "--dropot", "0.1"], "--dropot"),
    ],
)
def test_command_gives_one_message_and_status_2(folder, arguments, cause):
    done = command("train", *arguments, *QUICK, ranks=2, cwd=folder)
    assert done.returncode == 2
    assert done.stderr.count("error:") == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_library_refuses_by_name(folder):
    cases = {
        "has 3 parts, but this job has 2 ranks": {"graph": folder / "three"},
        "missing/part-00001.h5": {"graph": folder / "missing"},
        "mismatched/part-00001.h5": {"graph": folder / "mismatched"},
        "nan.npz": {"graph": folder / "nan.npz"},
        "absent": {"graph": folder / "absent"},
        "no node features": {"graph": {"edge_index": GRAPH["edge_index"], "y": GRAPH["y"]}},
        "no labels": {"graph": {"edge_index": GRAPH["edge_index"], "x": GRAPH["x"]}},
        "--method would do nothing": {"method": "random"},
        "--dropout takes a number, at least 0 and below 1": {"dropout": 1},
        "--lr takes": {"lr": float("nan")},
        "--layers takes a whole number": {"layers": 2.5},
        "--epochs takes": {"epochs": True},
        "--halo takes exact or": {"halo": "exakt"},
        "Did you mean `hidden`": {"hiden": 3},
        "--interval means nothing to --halo exact": {"halo": "exact", "interval": 3},
        "--drift means nothing to --halo stale": {"halo": "stale", "drift": "mean"},
        "has the shape (3, 3)": {"init": folder / "narrow.npz"},
        "plain arrays": {"init": folder / "pickled.npz"},
    }
    jobs = {cause: {"graph": folder / "good", "ranks": 2} | job for cause, job in cases.items()}
    for cause, outcome in train_all(jobs).items():
        assert isinstance(outcome.error, snimpi.InputError), cause
        assert cause in str(outcome.error)


def test_a_run_is_overwritten_only_when_asked_and_only_by_a_sound_job(folder):
    def train(*arguments):
        return command("train", "good", *QUICK, "--out", "kept", *arguments, cwd=folder)

    assert train().returncode == 0
    before = {path: path.read_bytes() for path in (folder / "kept").iterdir()}
    assert "holds a run already" in train("--seed", 1).stderr
    assert train("--overwrite", "--init", "narrow.npz").returncode == 2
    assert {path: path.read_bytes() for path in (folder / "kept").iterdir()} == before
    assert train("--overwrite", "--init", "kept/model.npz", "--seed", 1).returncode == 0
    assert json.loads((folder / "kept/summary.json").read_text())["config"]["seed"] == 1


def test_config_file_gives_flags_and_a_typed_flag_wins(folder):
    text = (
        '\ufeffHidden = 5\r\neval_every = 1\r\nepochs = 9\r\ninductive = true\r\nhalo = "exact"\r\n'
    )
    (folder / "flags.toml").write_bytes(text.encode())
    done = command(
        "train", "good", "--epochs", 3, "--config", "flags.toml", "--out", "filed", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    config = json.loads((folder / "filed/summary.json").read_text())["config"]
    assert [config[key] for key in ("hidden", "eval_every", "epochs", "inductive")] == [
        5,
        1,
        3,
        True,
    ]
    (folder / "flags.toml").write_text("[train]\nhidden = 5\n")
    assert "`train` is not a flag" in command("train", "--config", "flags.toml", cwd=folder).stderr
