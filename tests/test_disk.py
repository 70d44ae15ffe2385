"""Scratch folders are cleared once their job is dead; a user's files are never touched."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import pytest

from snimpi import InputError, partition
from snimpi.disk import MARK, scratch_beside
from snimpi.graph import generate
from snimpi.graph.datasets import synthetic
from snimpi.report.page import report
from tests.releases.commands import run_commands
from tests.support.graphs import random_graph
from tests.support.launch import TIMEOUT, environment

SAMPLES = Path(__file__).with_name("releases") / "0.1.0"
KILLED = """
import os, sys, snimpi, snimpi.graph.partitioning.build
from tests.support.graphs import random_graph
snimpi.graph.partitioning.build.write_manifest = lambda *_: os.kill(os.getpid(), 9)
snimpi.partition(random_graph(), 2, sys.argv[1])
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_next_partition_clears_a_killed_ones_scratch_and_no_other(tmp_path):
    mine = tmp_path / ".g.partial-mine"
    (mine / "new").mkdir(parents=True)
    with scratch_beside(tmp_path / "g") as live:
        subprocess.run(
            [sys.executable, "-c", KILLED, tmp_path / "g"], env=environment(), timeout=TIMEOUT
        )
        assert len(list(tmp_path.glob(".g.partial-*/new/part-*.h5"))) == 2
        partition(random_graph(), 2, tmp_path / "h")
        assert names(tmp_path) == sorted([mine.name, live.name, "h"])
    assert names(tmp_path) == [mine.name, "h"]


def test_another_hosts_scratch_is_cleared_only_once_it_is_idle(tmp_path):
    theirs = tmp_path / ".g.partial-theirs"
    theirs.mkdir()
    (theirs / MARK).write_text("another host")
    for age, stays in [(60, True), (2 * 3600, False)]:
        os.utime(theirs / MARK, (time.time() - age,) * 2)
        with scratch_beside(tmp_path / "g"):
            assert theirs.exists() == stays


def test_files_that_are_only_named_like_a_partition_stay(tmp_path):
    with h5py.File(tmp_path / "part-00000.h5", "w") as file:
        file["results"] = [1, 2]
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(InputError, match="would be lost"):
        partition(random_graph(), 2, tmp_path)
    assert names(tmp_path) == ["manifest.json", "part-00000.h5"]


@pytest.mark.parametrize("damaged", ["manifest.json", "part-00000.h5"])
def test_damaged_partition_can_be_made_again(tmp_path, damaged):
    folder = shutil.copytree(SAMPLES / "partitions/dense", tmp_path / "g")
    (folder / damaged).write_text("?")
    assert len(names(partition(random_graph(), 3, folder))) == 4


def test_file_that_appears_while_generating_stays(tmp_path, monkeypatch):
    out, save = tmp_path / "g.npz", synthetic._Graph.save
    monkeypatch.setattr(synthetic._Graph, "save", lambda *a: (save(*a), out.write_text("mine")))
    with pytest.raises(InputError, match="exists"):
        generate(out, scale=0.01)
    assert (names(tmp_path), out.read_text()) == (["g.npz"], "mine")


@pytest.mark.parametrize("name", ["loss.png", "trajectories.png", "report.html"])
def test_report_neither_replaces_nor_removes_a_users_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is in the way"):
        report([SAMPLES / "runs/stale"], tmp_path)
    assert (names(tmp_path), (tmp_path / name).read_text()) == ([name], "mine")


def test_report_replaces_an_earlier_one(tmp_path):
    (tmp_path / "trajectories.png").write_text("Written by snimpi")
    report([SAMPLES / "runs/stale"], tmp_path).path.unlink()
    assert report([SAMPLES / "runs/stale"], tmp_path).path.exists()
    assert "trajectories.png" not in names(tmp_path)


def test_replay_replaces_only_a_replay(tmp_path):
    shutil.copytree(SAMPLES / "runs/sni", tmp_path / "run")
    shutil.copy(SAMPLES / "replay.json", tmp_path)
    done = run_commands(tmp_path, [f"replay run --out {n}.json" for n in ("replay", "run/summary")])
    assert [status for status, _, _ in done.values()] == [0, 2]
    assert "test_score" in (tmp_path / "run/summary.json").read_text()
