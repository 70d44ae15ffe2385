"""`snimpi.torch` gives what one process of plain PyG gives, or refuses.

Only the ranks import torch, and one job runs all the checks.
"""

import importlib
import os
import time

import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import finish, on_ranks, start

DEVICE = "cuda" if os.environ.get("SNIMPI_TEST_GPU") else "cpu"
TOLERANCE = 1e-4
SOURCE = random_graph(90)
SOURCE["train_mask"][60:] = False  # the last of three ranks has no training node
JOBS = {1: True, 2: False, 3: True}  # ranks, and whether the graph is directed
SECONDS = 480  # for the one job of all checks, which is slow on a busy machine
pytestmark = pytest.mark.timeout(SECONDS + 30)


def run_job(home):
    """Two of the three ranks make one job while the third is alone, and then all make one."""
    from mpi4py import MPI

    from tests.pytorch import checking, layers_on_ranks, models

    for name in ("graph", "habits", "batches", "typed"):
        importlib.import_module(f"tests.pytorch.{name}_on_ranks")  # which lists its checks

    world, results = MPI.COMM_WORLD, {}
    for comm in (world.Split(world.rank // 2), world):
        meeting = comm.Ibarrier()
        while not meeting.Test():  # a blocking call would spin on the others' cores
            time.sleep(0.05)
        case = checking.Case(comm, home, SOURCE, JOBS[comm.size], DEVICE)
        found = layers_on_ranks.compare_all(case)
        refused = models.REFUSED if comm.size > 1 else {}
        results[comm.size] = {
            "training nodes": found["training nodes"],
            "matched": {name: found[name] for name in models.MATCHED},
            "refused": {name: (found[name], layer) for name, (_, layer) in refused.items()},
            "checks": checking.run_checks(case),
        }
    return results


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return on_ranks(3, run_job, tmp_path_factory.mktemp("front"), timeout=SECONDS)


@pytest.fixture(params=JOBS, ids="{} ranks".format)
def results(request, job):
    """Return what each rank of the job of that size has found."""
    return [each[request.param] for each in job if request.param in each]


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


def test_graph_operations_policies_and_the_habits_of_scripts(results):
    for found in results:
        assert len(found["checks"]) >= (35 if len(results) == 2 else 2)
        failures = [each for each in found["checks"].values() if each]
        assert not failures, "\n".join(failures)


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
    folder = snimpi.partition(SOURCE, 2, tmp_path / "parts", method="random")
    done = finish(start(["-c", FAILING.format(on_one_rank, how), folder], 2), 120)
    assert (done.returncode, done.stderr.count(told)) == (status, 1), done.stderr
    assert ("Traceback" in done.stderr) == (told == "ZeroDivisionError")
