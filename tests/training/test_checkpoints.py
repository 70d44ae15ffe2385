"""Checkpoints that are damaged, or meet another job, or find no room."""

import contextlib
import resource
import shutil

import numpy as np
import pytest

import snimpi
from snimpi.runs.files import read_arrays, write_arrays
from tests.cluster.support import (
    attempt,
    before_epoch,
    last_state,
    on_first_rank,
    signalled,
    small_partition,
)
from tests.support.launch import on_ranks
from tests.support.runs import read_run

JOB = {
    "halo": "sni",
    "warmup": 3,
    "interval": 3,
    "epochs": 12,
    "checkpoint_every": 3,
    "resume": True,
}
NEWEST, OLDER = "checkpoints/epoch-000008", "checkpoints/epoch-000006"


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"NUMPY") + 128] ^= 1
    path.write_bytes(data)


def append(path, text):
    path.write_text(path.read_text() + text)


DAMAGES = {
    "a flipped bit": lambda run: flip_a_bit(run / NEWEST / "shared.npz"),
    "an empty file": lambda run: (run / NEWEST / "rank-1.npz").write_bytes(b""),
    "a missing file": lambda run: (run / NEWEST / "rank-0.npz").unlink(),
    "an older file": lambda run: shutil.copy(run / OLDER / "rank-1.npz", run / NEWEST),
    "a foreign file": lambda run: shutil.copy(run / "model.npz", run / NEWEST / "shared.npz"),
}
OTHER_EDITS = {
    "torn metrics": lambda run: append(run / "metrics.jsonl", '7\n{"epoch": 8, "lo'),
    "all damaged": lambda run: [flip_a_bit(run / each / "shared.npz") for each in (NEWEST, OLDER)],
    "newer": lambda run: np.savez(run / NEWEST / "shared.npz", format_version=99),
}


@contextlib.contextmanager
def disk_full_from(epoch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with before_epoch(epoch, 1, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, limits[1]))):
        yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def meet_trouble(graph, other_graph, folder):
    def resume(name, edit=lambda run: None, graph=graph, **options):
        on_first_rank(lambda: edit(shutil.copytree(folder / "stopped", folder / name)))
        results[name] = attempt(graph, folder / name, **JOB | options)

    results = {"whole": attempt(graph, folder / "whole", **JOB)}
    with signalled(7):
        attempt(graph, folder / "stopped", **JOB)
    for name, edit in (DAMAGES | OTHER_EDITS).items():
        resume(name, edit)
    resume("another graph", graph=other_graph)
    resume("another model", hidden=9)
    resume("unasked", resume=False)
    with disk_full_from(8):
        resume("full")
    results["after full"] = on_first_rank(lambda: sorted((folder / "full").glob("checkpoints/*")))
    results["room again"] = attempt(graph, folder / "full", **JOB)
    results["finished"] = attempt(graph, folder / "full", **JOB)

    exact = {"halo": "exact", "epochs": 12, "resume": True}
    attempt(graph, folder / "exact", **exact)
    with signalled(5):
        attempt(graph, folder / "regrouped", ranks=1, **exact)
    attempt(graph, folder / "regrouped", **exact)
    with signalled(7):
        attempt(graph, folder / "grown", ranks=1, **JOB)
    results["grown"] = attempt(graph, folder / "grown", **JOB | {"epochs": 14})
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def results(folder):
    graphs = [small_partition(folder / f"graph-{seed}", seed=seed) for seed in (0, 1)]
    return on_ranks(2, meet_trouble, *graphs, folder)[0]


def assert_as_unbroken(folder, name):
    assert last_state(folder / name) == last_state(folder / "whole")
    assert read_run(folder / name).losses.tolist() == read_run(folder / "whole").losses.tolist()


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_checkpoint_falls_back_to_the_one_before(folder, results, damage):
    _, notes = results[damage]
    assert f"warning: {folder / damage / NEWEST}" in notes
    assert "Resuming at epoch 6." in notes
    assert_as_unbroken(folder, damage)


def test_half_written_metrics_are_dropped(folder, results):
    assert "Resuming at epoch 8." in results["torn metrics"][1]
    assert_as_unbroken(folder, "torn metrics")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("all damaged", "No checkpoint in"),
        ("newer", "Upgrade snimpi"),
        ("another graph", "another graph"),
        ("another model", "--hidden 8, not 9"),
        ("unasked", "holds a run already"),
    ],
)
def test_refusal_leaves_the_run_as_it_was(folder, results, name, words):
    error, _ = results[name]
    assert isinstance(error, snimpi.InputError)
    assert words in str(error)
    assert (folder / name / NEWEST).exists()
    for file in ("metrics.jsonl", "model.npz", "run.json"):
        assert (folder / name / file).read_bytes() == (folder / "stopped" / file).read_bytes()


def test_full_disk_on_one_rank_loses_nothing_saved(folder, results):
    error, _ = results["full"]
    assert "rank-1.npz cannot be written" in str(error)
    assert results["after full"] == [folder / "full" / OLDER, folder / "full" / NEWEST]
    assert "Resuming at epoch 8." in results["room again"][1]
    assert_as_unbroken(folder, "full")


def test_finished_run_resumes_to_the_same_summary(results):
    assert "Resuming at epoch 12." in results["finished"][1]
    for key in ("epochs", "test_score", "final_train_loss"):
        assert results["finished"][0][key] == results["whole"][0][key]


def test_another_rank_count_keeps_weights_and_optimiser(folder, results):
    expected = read_run(folder / "exact").losses
    np.testing.assert_allclose(read_run(folder / "regrouped").losses, expected, rtol=1e-4)


def test_another_rank_count_warms_the_halo_up_again(folder, results):
    assert "warms up again" in results["grown"][1]
    sent = [record["bytes"] for record in read_run(folder / "grown").metrics[8:]]
    assert [each["halo"] == each["halo_under_exact"] for each in sent] == [1, 1, 1, 0, 0, 1]


def test_no_damaged_byte_passes_for_other_values(tmp_path):
    path, arrays = tmp_path / "a.npz", {"a/b": np.arange(3000.0), "c": np.array(3)}
    write_arrays(path, arrays)
    sound = path.read_bytes()
    for place in [*range(200), *range(len(sound) - 650, len(sound))]:
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 2]) + sound[place + 1 :])
        with contextlib.suppress(snimpi.InputError):
            np.testing.assert_equal(read_arrays(path, foreign=False), arrays)
