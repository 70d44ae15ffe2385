"""`--batches parts` and `auto`, and runs of any batches that are stopped and resumed."""

from unittest.mock import patch

import numpy as np
import pytest

import snimpi
from tests.cluster.support import attempt, last_state, signalled
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import read_run

GRAPH = random_graph(400)
OWNERS = np.arange(400) * 3 // 400
INSIDE = GRAPH | {"edge_index": GRAPH["edge_index"][:, np.equal(*OWNERS[GRAPH["edge_index"]])]}
AUTO = {"batches": "auto", "halo": "corrected", "checkpoint_every": 1000}
RESUMED = {
    "auto": AUTO,
    "neighbours": {"batches": "neighbours", "batch_size": 50, "epochs": 6, "average": 0.5},
    "parts": {"batches": "parts", "correct_every": 2, "halo": "stale", "warmup": 1, "epochs": 12},
    "muon": {"optimizer": "muon", "average": 0.9, "epochs": 8},
}


def large_graph():
    """Make `auto` treat the small graph as a large one."""
    from snimpi.training.batches import auto

    limits = {"LEAST_SAVING": 0, "LEAST_LATER_SAVING": 0, "CLOSING_PATIENCE": 6, "OPENING_STEPS": 6}
    return patch.multiple(auto, STAGES=[(4, 2, 0.0), (16, 2, 0.0), (40, 4, 0.5)], **limits)


def scenes(folder):
    def run(name, graph="graph", **options):
        return attempt(folder / graph, folder / name, **options)[0]

    for model in ("gat", "sage"):
        run(f"parts-{model}", model=model, batches="parts", epochs=5, input_dropout=0.1)
        run(f"inside-{model}", "inside", model=model, halo="exact", epochs=5, input_dropout=0.1)
    run("small auto", batches="auto", epochs=20)
    run("small whole", epochs=20)
    with large_graph():
        run("advised", epochs=8)
        run("auto alone", **AUTO | {"halo": "exact", "ranks": 1, "epochs": 6})
        for name, options in RESUMED.items():
            epochs = run(name, **{"checkpoint_every": 1000} | options)["epochs"]
            for stop in [*range(1, epochs - 1, 3), -1]:
                with signalled(stop):
                    run(f"{name} resumed", **{"checkpoint_every": 1000} | options, resume=True)
    return run("muon", optimizer="adam", epochs=9, resume=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    (folder / "owners.part").write_text("".join(f"{owner}\n" for owner in OWNERS))
    for name, graph in [("graph", GRAPH), ("inside", INSIDE)]:
        snimpi.partition(graph, 3, folder / name, assignment=folder / "owners.part")
    (folder / "refusal").write_text(str(on_ranks(3, scenes, folder)[0]))
    return folder


def outcome(folder, name):
    from snimpi.runs.record import read_record

    return read_run(folder / name, read_record(folder / name / "summary.json"))


@pytest.mark.parametrize("model", ["gat", "sage"])
def test_parts_train_as_the_graph_without_its_cut_edges_does(folder, model):
    parts, inside = (outcome(folder, f"{name}-{model}") for name in ("parts", "inside"))
    np.testing.assert_allclose(parts.losses, inside.losses, rtol=1e-5)
    assert parts.summary["bytes"]["halo"] == 0


def test_correction_is_every_third_step(folder):
    sent = [each["bytes"]["halo"] > 0 for each in outcome(folder, "parts").metrics]
    assert sent == [False, False, True] * 4


def test_auto_takes_whole_graph_steps_on_a_small_graph(folder):
    auto, whole = (outcome(folder, f"small {name}") for name in ("auto", "whole"))
    assert auto.losses.tolist() == whole.losses.tolist()
    assert not any("--batches auto" in note for note in whole.summary["notes"])


def test_auto_goes_from_samples_to_the_whole_graph_and_stops(folder):
    run = outcome(folder, "auto")
    stages = [
        (r.get("batch_size"), r.get("valid_sample")) for r in run.metrics if "valid_score" in r
    ]
    assert list(dict.fromkeys(stages)) == [(16, 32), (40, 80), (None, None)]
    assert {each["steps"] for each in run.metrics if "batch_size" not in each} == {1}
    assert run.summary["epochs"] < 200
    assert run.summary["test_score"] > 2 * run.summary["baseline_score"]
    assert run.summary["config"]["optimizer"] is not None


def test_auto_takes_the_same_steps_on_one_rank(folder):
    alone = outcome(folder, "auto alone").losses
    np.testing.assert_allclose(alone, outcome(folder, "auto").losses[: len(alone)], rtol=1e-3)


@pytest.mark.parametrize("name", RESUMED)
def test_run_that_is_stopped_again_and_again_goes_on_bit_for_bit(folder, name):
    unbroken, resumed = outcome(folder, name), outcome(folder, f"{name} resumed")
    assert resumed.losses.tolist() == unbroken.losses.tolist()
    assert last_state(folder / f"{name} resumed") == last_state(folder / name)


def test_resuming_under_another_optimiser_is_refused(folder):
    assert "was saved with --optimizer muon" in (folder / "refusal").read_text()


def test_whole_graph_run_says_what_would_have_served_it_better(folder):
    improving, sampled = outcome(folder, "advised").summary["notes"]
    assert "still improving" in improving
    assert "--batches auto is likely" in sampled
