"""`snimpi tune` under mpirun: its winner, its pruning, and its stops, kills and neighbours."""

import json
import os
import signal
import statistics
import tomllib
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from tests.cluster.support import on_first_rank, signalled, wait_until
from tests.releases.commands import run_command
from tests.support.graphs import random_graph
from tests.support.launch import finish, on_ranks, start
from tests.support.runs import read_run

SMALL = "--hidden 8 --epochs 12 --eval-every 2 --threads 1"
SEARCH = f"tune graph.npz --model sage {SMALL} --trials 9"
FILES = {
    "few.toml": "lr = [0.01, 1e30]\nnormalize = ['none', 'row']",
    "models.toml": "model = ['gcn', 'gat']\nheads = [2]",
    "losses.toml": "loss = ['mae']",
}
COMMANDS = {
    "whole": f"{SEARCH} --out whole",
    "again": "train graph.npz --config whole/best.toml --threads 1 --out again",
    "shorter": f"{SEARCH} --trials 3 --out stopped",
    "stopped": f"{SEARCH} --out stopped",
    "resumed": f"{SEARCH} --out stopped --resume --timeout 100",
    "other test labels": f"{SEARCH} --out blind".replace("graph.npz", "relabelled.npz"),
    "other flags": f"{SEARCH} --out whole --epochs 13",
    "other graph": f"{SEARCH} --out whole".replace("graph.npz", "relabelled.npz"),
    "other space": f"{SEARCH} --out whole --space few.toml",
    "a run's folder": f"{SEARCH} --out again",
    "foreign best": f"{SEARCH} --out mine",
    "no validation": "tune unsplit.npz --out none",
    "few": f"tune graph.npz {SMALL} --space few.toml --out few",
    "unsuitable": f"tune graph.npz {SMALL} --space losses.toml --out models",
    "models": f"tune graph.npz {SMALL} --space models.toml --model gat --heads 4 --out models",
    "rmse": f"tune numbers.npz {SMALL} --task regression --metric rmse --seeds 0:2 --trials 3 "
    "--halo stale --interval 2 --out rmse",
    "rmse again": "train numbers.npz --config rmse/best.toml --threads 1 --out rmse-again",
    "links": f"tune graph.npz {SMALL} --task link --model lightgcn --trials 3 --out links",
    "links again": "train graph.npz --config links/best.toml --threads 1 --out links-again",
    "warm": "tune graph.npz --init again --epochs 2 --trials 2 --threads 1 --out warm",
}


def run_all(folder):
    from snimpi.training import job

    outcomes = {}
    with chdir(folder):
        for name, line in COMMANDS.items():
            with (
                signalled(5 if name == "stopped" else None, rank=1),
                patch.object(job, "load_part", wraps=job.load_part) as loads,
            ):
                outcomes[name] = *run_command(line), loads.call_count
            on_first_rank(lambda: None)
    return outcomes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, graph = tmp_path_factory.mktemp("tuning"), random_graph(nodes=400)
    changes = {
        "graph": {},
        "relabelled": {"y": np.where(graph["test_mask"], (graph["y"] + 1) % 4, graph["y"])},
        "numbers": {"y": graph["y"] + graph["x"][:, 0]},
        "unsplit": {"val_mask": np.zeros(400, bool)},
    }
    for name, change in changes.items():
        np.savez(folder / f"{name}.npz", **graph | change)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "mine").mkdir()
    (folder / "mine/best.toml").write_text("lr = 0.1")
    return folder


@pytest.fixture(scope="module")
def outcomes(folder):
    first, second = on_ranks(2, run_all, folder)
    assert [each[0] for each in first.values()] == [each[0] for each in second.values()]
    return first


def trials(search):
    return json.loads((search / "trials.json").read_text())["trials"]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def test_best_toml_reproduces_the_best_finished_trial(folder, outcomes):
    finished = [each for each in trials(folder / "whole") if each["status"] == "finished"]
    runs = [folder / f"whole/trial-{each['number']}" for each in finished]
    winner = max(runs, key=lambda run: summary(run)["valid_score"])
    assert f"best: whole/{winner.name}," in outcomes["whole"][1]
    assert summary(winner)["valid_score"] > summary(folder / "whole/trial-0")["valid_score"]
    np.testing.assert_equal(read_run(folder / "again").weights, read_run(winner).weights)
    assert outcomes["whole"][3] == 1  # the graph was loaded once


def test_first_trial_has_the_defaults_and_given_flags_are_not_searched(folder, outcomes):
    first, *others = (summary(folder / f"whole/trial-{n}")["config"] for n in range(9))
    assert [first[name] for name in ("lr", "layers", "dropout", "norm")] == [0.01, 3, 0.5, "none"]
    assert {(each["hidden"], each["model"]) for each in others} == {(8, "sage")}


def test_trial_is_pruned_when_it_first_falls_behind_the_median(folder, outcomes):
    def best_by(number, epoch):
        lines = read_run(folder / f"whole/trial-{number}").metrics[:epoch]
        return max(line.get("valid_score", 0) for line in lines)

    finished, pruned = [], 0
    for trial in trials(folder / "whole"):
        number = trial["number"]
        behind = [
            epoch
            for epoch in (4, 6, 8, 10)
            if len(finished) >= 4
            and best_by(number, epoch) < statistics.median(best_by(n, epoch) for n in finished)
        ]
        assert summary(folder / f"whole/trial-{number}")["epochs"] == min(behind, default=12)
        assert trial["status"] == ("pruned" if behind else "finished")
        finished += [] if behind else [number]
        pruned += bool(behind)
    assert pruned


def test_labels_of_test_nodes_change_nothing_and_are_never_scored(folder, outcomes):
    assert trials(folder / "blind") == trials(folder / "whole")
    for run in folder.glob("whole/trial-*"):
        assert (summary(run)["test_score"], "confusion" in summary(run)) == (None, False)


def test_extended_and_stopped_search_equals_an_unbroken_one(folder, outcomes):
    assert [outcomes[name][0] for name in ("shorter", "stopped", "resumed")] == [0, 75, 0]
    assert "in trial-3" in outcomes["stopped"][2]
    assert list(folder.glob("stopped/trial-3/checkpoints/*"))
    assert trials(folder / "stopped") == trials(folder / "whole")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("other flags", "a search with another --epochs"),
        ("other graph", "another graph or split"),
        ("other space", "another space"),
        ("a run's folder", "runs that no search has recorded"),
        ("foreign best", "best.toml is in the way"),
        ("no validation", "no validation nodes"),
        ("unsuitable", "--loss mae does not suit"),
    ],
)
def test_what_cannot_be_searched_is_refused(outcomes, name, words):
    assert (outcomes[name][0], words in outcomes[name][2]) == (2, True), outcomes[name]


def test_small_space_is_tried_once_and_divergence_ends_only_its_trial(folder, outcomes):
    found = {tuple(each["settings"].values()): each for each in trials(folder / "few")}
    assert {key: each["status"] for key, each in found.items()} == {
        (lr, how): "finished" if lr < 1 else "diverged"
        for lr in (0.01, 1e30)
        for how in ("none", "row")
    }
    assert found[0.01, "none"]["curve"] != found[0.01, "row"]["curve"]
    assert (outcomes["few"][0], "no more than these 4" in outcomes["few"][1]) == (0, True)


def test_setting_is_left_out_where_it_does_not_fit(folder, outcomes):
    settings = [each["settings"] for each in trials(folder / "models")]
    assert settings == [{"model": "gat", "heads": 2}, {"model": "gcn"}]


def test_lowest_mean_error_over_the_seeds_wins(folder, outcomes):
    def mean(runs):
        return statistics.fmean(summary(runs / f"seed-{seed}")["valid_score"] for seed in (0, 1))

    winner, *_, worst = sorted(folder.glob("rmse/trial-*"), key=mean)
    for seed in ("seed-0", "seed-1"):
        again = read_run(folder / "rmse-again" / seed)
        np.testing.assert_equal(again.weights, read_run(winner / seed).weights)
    # The last pass of `train` also scores the test nodes, so its sums round differently.
    assert mean(worst) > mean(folder / "rmse-again") == pytest.approx(mean(winner), rel=1e-6)
    best = tomllib.loads((folder / "rmse/best.toml").read_text())
    assert (best["seeds"], best["interval"], "threads" in best) == ([0, 1], 2, False)


def test_links_are_tuned_without_their_test_edges(folder, outcomes):
    runs = [summary(run) for run in folder.glob("links/trial-*")]
    assert [(run["test_score"], "ranking" in run) for run in runs] == [(None, False)] * 3
    assert summary(folder / "links-again")["valid_score"] == max(r["valid_score"] for r in runs)


def test_search_from_an_earlier_run_keeps_its_model(folder, outcomes):
    earlier, trial = (summary(folder / run)["config"] for run in ("again", "warm/trial-1"))
    assert all(trial[name] == earlier[name] for name in ("model", "layers", "hidden", "norm"))


def hang_in_the_first_trial(line):
    from tests.cluster.support import before_epoch

    with before_epoch(7, 0, lambda: (Path("hanging").touch(), signal.pause())):
        run_command(line)


def test_jobs_share_a_folder_and_take_over_from_a_killed_one(folder):
    line = f"{SEARCH} --trials 3 --checkpoint-every 4 --out shared"
    script = f"import {__name__} as tests; tests.hang_in_the_first_trial({line!r})"
    first = start(["-c", script], cwd=folder)
    try:
        wait_until(lambda: (folder / "hanging").exists() or first.poll() is not None)
        second = finish(start(["-m", "snimpi", *line.split()], cwd=folder))
    finally:
        os.kill(first.pid, signal.SIGKILL)
        finish(first)
    assert "still running 1 trial" in second.stdout
    assert [each["status"] for each in trials(folder / "shared")][:2] == ["unfinished", "finished"]
    third = finish(start(["-m", "snimpi", *line.split()], cwd=folder))
    assert (third.stdout.count("Training "), "Resuming at epoch 4" in third.stdout) == (1, True)
    assert [len(each["curve"]) for each in trials(folder / "shared")] == [6] * 3
