"""Several seeds and splits in one job, and the choice of a split."""

import json
import statistics
import tracemalloc
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import snimpi
from tests.cluster.support import attempt, signalled
from tests.releases.commands import run_commands
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import read_run

GRAPH = random_graph()
ROLES = np.stack([np.random.default_rng(seed).permutation(150) % 5 for seed in range(3)], 1)
MASKS = {"train_mask": ROLES < 3, "val_mask": ROLES == 3, "test_mask": ROLES == 4}
JOB = {"halo": "sni", "warmup": 2, "interval": 3}
JOB |= {"epochs": 8, "normalize": "standard", "input_dropout": 0.1}
GRID = {"split_index": "all", "seeds": [4, 1]}
NAMES = [f"split-{split}-seed-{seed}" for split in range(3) for seed in (4, 1)]
REFUSED = {
    "no --split-index 3": {"split_index": [0, 3]},
    "--seed and --seeds": {"seed": 1, "seeds": "0:2"},
    "--split and --split-index": {"split": "third.npz", "split_index": "all"},
    "twice": {"seeds": "0:3,1"},
    "not '3:3'": {"seeds": "3:3"},
    "not ''": {"seeds": []},
    "not '-1'": {"split_index": -1},
    "up to 10,000 runs": {"seeds": range(10**12)},
    "or a time such as": {"checkpoint_every": "10 minutes"},
    "not 0": {"checkpoint_every": 0},
}


def held_memory():
    """Bytes of Python and NumPy at the start of each run."""
    held = []

    def measure(line):
        held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    attempt("parts", "wide", seeds=range(4), epochs=1, hidden=512, callback=measure)
    tracemalloc.stop()
    return held


def repeated_runs(folder):
    from snimpi.training import loading as source

    with chdir(folder):
        with patch.object(source, "read_part", wraps=source.read_part) as reads:
            results = {
                "grid": attempt("parts", "grid", **GRID, **JOB)[0],
                "reads": reads.call_count,
            }
        results["alone"] = attempt("parts", "alone", split_index=2, seed=1, **JOB)[0]
        attempt("third", "own partition", seed=1, **JOB)
        attempt("parts", "by file", split="third.npz", seed=1, **JOB)

        with signalled(7):  # too late for the first run, so it stops the second
            results["stopped"] = attempt("parts", "broken", **GRID, **JOB)[0]
        results["resumed"] = attempt("parts", "broken", resume=True)
        results["taken"] = attempt("parts", "grid", split_index="all", seeds=[0, 1], **JOB)[0]
        results["single"] = attempt("parts", "alone", seeds=[0, 1], **JOB)[0]
        attempt("parts", "mixed", seeds=[0], resume=True, **JOB)
        results["mixed"] = attempt("parts", "mixed", seeds=[0, 1], resume=True, lr=0.1, **JOB)[0]
        results |= {cause: attempt("parts", "no", **job)[0] for cause, job in REFUSED.items()}
        return results | {"memory": held_memory()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeats")
    snimpi.partition(GRAPH | MASKS, 3, folder / "parts", method="random")
    third = {name: mask[:, 2] for name, mask in MASKS.items()}
    snimpi.partition(GRAPH | third, 3, folder / "third", method="random")
    ids = dict(zip(("train", "valid", "test"), map(np.flatnonzero, third.values()), strict=True))
    np.savez(folder / "third.npz", **ids)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return on_ranks(3, repeated_runs, folder)[1]


def losses(folder):
    return read_run(folder).losses.tolist()


def test_job_reads_the_graph_once_and_gives_mean_and_deviation(folder, results):
    grid = results["grid"]
    assert results["reads"] == 1
    assert [Path(run["config"]["out"]).name for run in grid["runs"]] == NAMES
    assert len({tuple(losses(folder / "grid" / name)) for name in NAMES}) == 6
    scores = [run["test_score"] for run in grid["runs"]]
    assert grid["test_score"] == pytest.approx(np.mean(scores))
    assert grid["test_sd"] == pytest.approx(np.std(scores, ddof=1))


def test_last_run_of_a_job_equals_the_same_run_alone(folder, results):
    last, alone = results["grid"]["runs"][-1], results["alone"]
    assert losses(folder / "grid" / NAMES[-1]) == losses(folder / "alone")
    assert last["config"] | {"out": "alone"} == alone["config"]
    assert (alone["config"]["seed"], alone["config"]["split_index"]) == (1, 2)
    assert all(last[key] == alone[key] for key in ("test_score", "graph", "halo_bytes_by_pair"))


@pytest.mark.parametrize("name", ["alone", "by file"])
def test_chosen_split_trains_as_a_partition_made_with_it(folder, results, name):
    assert losses(folder / name) == losses(folder / "own partition")


def test_stopped_job_goes_on_where_it_was(folder, results):
    assert isinstance(results["stopped"], snimpi.StoppedError)
    assert "in run 2 of 6" in str(results["stopped"])
    assert "--out broken --resume" in str(results["stopped"])
    resumed, _ = results["resumed"]
    assert [run["config"]["resume"] for run in resumed["runs"]] == [False] + [True] * 5
    assert all(losses(folder / "broken" / n) == losses(folder / "grid" / n) for n in NAMES)
    assert resumed["test_score"] == results["grid"]["test_score"]
    assert len(resumed["warnings"]) == len(results["grid"]["warnings"])


def test_taken_folder_is_refused_before_any_run_starts(folder, results):
    assert "split-0-seed-1 holds a run already" in str(results["taken"])
    assert not (folder / "grid/split-0-seed-0").exists()
    assert "holds a single run" in str(results["single"])


def test_mean_over_unlike_runs_carries_a_warning(results):
    assert "differ in --lr" in results["mixed"]["warnings"][-1]


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_list_or_time_is_refused(results, cause):
    assert isinstance(results[cause], snimpi.InputError)
    assert cause in str(results[cause])


def test_memory_does_not_grow_from_run_to_run(results):
    first, *_, last = results["memory"]
    assert first > 5_000_000
    assert last < 1.05 * first


def test_command_prints_the_table_and_reads_sources_as_partition_does(folder, monkeypatch):
    np.savez(folder / "tolokers.npz", **GRAPH | MASKS)
    monkeypatch.setenv("SNIMPI_CACHE", str(folder))  # so it counts as downloaded
    (folder / "flags.toml").write_text("seed = 3\nepochs = 4\nhidden = 4\nsplit-index = [0, 2]\n")
    (folder / "edges.csv").write_text("a,b\n" + "".join(f"{n},{n // 2}\n" for n in range(1, 20)))
    rows = "".join(f"{n},{n % 2},{n % 3},{n},x\n" for n in range(20))
    (folder / "nodes.csv").write_text("who,kind,f,g,note\n" + rows)
    tables = "--nodes nodes.csv --id-column who --label-column kind --feature-columns f g"
    lines = [
        "train parts --config flags.toml --seeds 0,1 --out printed",
        "train parts --seeds 0:2 --lr 1e12 --layers 4 --hidden 8 --epochs 30 --out diverged",
        f"train edges.csv {tables} --epochs 1 --out tables --checkpoint-every 1.5h",
        "train parts --nodes nodes.csv",
        "train tolokers --split-index all --epochs 1 --hidden 4 --out public",
    ]
    printed, diverged, read, refused, public = run_commands(folder, lines).values()
    files = sorted(folder.glob("printed/split-[02]-seed-[01]/summary.json"))
    scores = [json.loads(file.read_text())["test_score"] for file in files]
    assert len(scores) == 4, printed
    assert f"test {statistics.mean(scores):.2%} ± {statistics.stdev(scores):.2%}" in printed[1]
    assert (diverged[0], diverged[1].count(" diverged\n")) == (1, 3), diverged
    assert "sd of 3 run(s)" in public[1], public
    assert read[0] == 0, read
    assert "by always answering the majority class" in read[1]
    assert json.loads((folder / "tables/run.json").read_text())["features"]["names"] == ["f", "g"]
    assert (refused[0], "--nodes would do nothing" in refused[2]) == (2, True)
