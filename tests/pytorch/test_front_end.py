"""`snimpi.torch` gives what one process of plain PyG gives, or refuses.

Only the ranks import torch, and one job of each size runs all the checks.
"""

import os

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import finish, on_ranks, start

DEVICE = "cuda" if os.environ.get("SNIMPI_TEST_GPU") else "cpu"
TOLERANCE = 1e-4
SOURCE = random_graph(90)
SOURCE["train_mask"][60:] = False  # the last of three ranks has no training node
JOBS = {1: True, 2: False, 3: True}  # ranks, and whether the graph is directed
ON_ANY_RANKS = ["aggregate_equals_dense_products", "rows_come_from_any_rank_and_gather_in_order"]


def run_job(ranks, folder):
    from tests.pytorch import graph_on_ranks, layers_on_ranks, models

    case = folder, SOURCE, JOBS[ranks], DEVICE
    found = layers_on_ranks.compare_all(*case)
    return {
        "training nodes": found["training nodes"],
        "matched": {name: found[name] for name in models.MATCHED},
        "refused": {n: (found[n], layer) for n, (_, layer) in models.REFUSED.items() if ranks > 1},
        "passed": graph_on_ranks.run_checks(None if ranks == 2 else ON_ANY_RANKS, *case),
    }


@pytest.fixture(scope="module", params=JOBS, ids="{} ranks".format)
def results(request, tmp_path_factory):
    ranks, folder = request.param, tmp_path_factory.mktemp("front") / "parts"
    assignment = folder.with_name("graph.part")
    np.savetxt(assignment, np.arange(90) * ranks // 90, "%d")
    snimpi.partition(SOURCE, ranks, folder, assignment=assignment, directed=JOBS[ranks])
    return on_ranks(ranks, run_job, ranks, folder)


def test_layers_match_one_process_in_loss_gradients_and_evaluation(results):
    assert len(results) < 3 or results[2]["training nodes"] == 0
    for found in results:
        assert len(found["matched"]) > 40
        differing = {
            n: d for n, d in found["matched"].items() if isinstance(d, str) or d > TOLERANCE
        }
        assert differing == {}


def test_every_rank_refuses_a_model_that_would_be_wrong_and_names_the_layer(results):
    for found in results:
        assert found["refused"] or len(results) == 1
        for name, (message, layer) in found["refused"].items():
            assert layer in str(message), name


def test_graph_operations_policies_and_state(results):
    assert all(set(found["passed"]) >= set(ON_ANY_RANKS) for found in results)


FAILING = """
import sys, torch, snimpi.torch as st
graph = st.load(sys.argv[1], device="cpu")
if graph.rank == 1:
    {}
graph.aggregate(graph.x, {})
"""


@pytest.mark.parametrize(
    ("on_one_rank", "how", "status", "told"),
    [
        ("1 / 0", "'sum'", 1, "ZeroDivisionError"),
        ("sys.exit(3)", "'sum'", 1, "the script exited with 3"),
        ("pass", "'max'", 2, "error: graph.aggregate takes"),
    ],
    ids=["exception", "exit", "bad input"],
)
def test_failure_ends_the_job_with_one_message(tmp_path, on_one_rank, how, status, told):
    folder = snimpi.partition(SOURCE, 2, tmp_path / "parts")
    done = finish(start(["-c", FAILING.format(on_one_rank, how), folder], 2), 120)
    assert (done.returncode, done.stderr.count(told)) == (status, 1), done.stderr
    assert ("Traceback" in done.stderr) == (told == "ZeroDivisionError")
