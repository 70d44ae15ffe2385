"""Projections against what real partitions and runs show."""

import json

import numpy as np
import pytest

import snimpi
from snimpi.graph import read_manifest
from snimpi.planning.workload import shares
from tests.support.graphs import random_graph
from tests.support.launch import snimpi as command
from tests.support.runs import train_all

GRAPH = random_graph(4000, degree=4, classes=9)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    for parts in (1, 2, 16):
        snimpi.partition(GRAPH, parts, folder / str(parts), method="random")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    from snimpi.halo.policies import POLICIES

    job = {"graph": folder / "2", "ranks": 2, "epochs": 30}
    return train_all(
        {halo: job | {"halo": halo, "out": folder / halo} for halo in POLICIES if halo != "auto"}
    )


def plan(*arguments):
    done = command("plan", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["projections"]


def test_extrapolated_halo_matches_a_real_random_partition(folder):
    (share,), real = shares(read_manifest(folder / "2"), 16), read_manifest(folder / "16")
    assert share.cut_edges == pytest.approx(np.mean(real.part_cut_edges), rel=0.1)
    assert share.halo_rows == pytest.approx(np.mean(real.part_halo_rows), rel=0.2)


def test_projected_bytes_are_those_that_each_policy_sends(folder, runs):
    (projection,) = plan(folder / "2")
    for halo, run in runs.items():
        sent = np.mean([record["bytes"]["halo"] for record in run.metrics[20:]]) / 2
        assert projection["policies"][halo]["halo_bytes"] == pytest.approx(sent, rel=0.15), halo


def test_rates_from_one_run_predict_another_model_on_other_parts(folder):
    """The times are set by hand: real ones, beside other tests, would say little."""
    job = {"graph": folder / "2", "ranks": 2, "epochs": 3, "halo": "exact", "out": folder / "one"}
    (*_, record) = train_all({"one": job})["one"].metrics
    free = ["--link-gbps", 1e6, "--latency-us", 0, "--calibrate", folder / "one"]

    def seconds(dense, *words):
        record["time"] |= {"dense": dense, "local_spmm": 1e-6, "policy": 1e-6}
        (folder / "one/metrics.jsonl").write_text((json.dumps(record) + "\n") * 3)
        return plan(*words, *free)[0]["policies"]["exact"]["seconds"]

    assert seconds(1, folder / "16") == pytest.approx(1 / 8, rel=0.02)
    assert seconds(3, folder / "1") == pytest.approx(6, rel=0.02)
    assert 3 < seconds(1, folder / "2", "--hidden", 256) < 4  # one square layer, and two narrow


def test_recommendation_follows_the_link_and_the_memory(folder):
    def recommended(*arguments):
        (found,) = plan(folder / "16", *arguments)
        assert found["policies"]["auto"] == found["policies"][found["auto_would_choose"]]
        return found["recommended"], found["auto_would_choose"]

    assert recommended("--link-gbps", 1e4, "--latency-us", 0) == ("auto", "exact")
    assert recommended("--link-gbps", 0.1) == ("auto", "corrected")
    assert recommended("--memory-gib", 0.01)[0] is None


def test_text_is_labelled_a_projection_and_near_memory_changes_it(folder):
    words = [folder / "16", "--ranks", 1, 1024]
    plain, near = (command("plan", *words, *more).stdout for more in ([], ["--near-memory-gbs", 1]))
    assert "Projections, not measurements" in plain
    assert "1024 ranks, from extrapolated" in plain
    assert plain.splitlines()[2:] != near.splitlines()[2:]
    for bad in ([folder / "1", "--ranks", 2], [folder / "2", "--ranks", 1025]):
        assert command("plan", *bad).returncode == 2
