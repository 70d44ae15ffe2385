"""Every policy and model on 2 nodes of 2 ranks, as MPI sees them: exact near, lossy far."""

import shutil
from functools import partial

import numpy as np
import pytest

import snimpi
from snimpi.halo.policies import POLICIES, auto
from tests.cluster.support import on_first_rank
from tests.predictor.support import own_daemons
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import PLAIN, read_run

EPOCHS, BREAK = 10, 6
MODELS = {"gcn": {}, "sage": {}, "gat": {"heads": 2}, "decoupled": {"alpha": 0.1}}
SCHEDULE = {"warmup": 3, "interval": 2}
TURNS = {  # the policies that a model other than the GCN takes, beside the three main ones
    "sage": ["local", "stale"],
    "gat": ["sampled", "pipelined"],
    "decoupled": ["quantized"],
}
CASES = [("gcn", policy) for policy in POLICIES]
CASES += [(model, p) for model, own in TURNS.items() for p in ("exact", "sni", "corrected", *own)]


def job(model, policy):
    common = {"model": model, "halo": policy, "hidden": 16, "threads": 1} | PLAIN
    common["eval_every"] = BREAK  # a run's last epoch is validated too, and may be its best
    return common | MODELS[model] | (SCHEDULE if policy in ("sni", "stale") else {})


def copy_as_if_killed(run, copy):
    """Leave out what the run wrote at its end, so that the copy resumes from the break."""
    later = shutil.ignore_patterns("summary.json", "model.npz", "trace", f"epoch-{EPOCHS:06}")
    shutil.copytree(run, copy, ignore=later)


def train_cases(folder):
    from mpi4py import MPI

    auto.link_keeps_up = lambda *_, **__: False  # or the clock would decide

    def run(name, **options):
        summary = snimpi.train(folder / "graph", out=folder / name, **options)
        return read_run(folder / name, summary)

    outcomes, daemons = {}, set()
    for case in CASES:
        name, options = "-".join(case), job(*case)
        traced = case[0] == "gcn" or case[1] == "sni"
        whole = run(name, epochs=EPOCHS, trace=traced, checkpoint_every=BREAK, **options)
        on_first_rank(partial(copy_as_if_killed, folder / name, folder / f"{name}-resumed"))
        outcomes[case] = whole, run(f"{name}-resumed", epochs=EPOCHS, resume=True, **options)
    watching = {"predictor": "daemon", "callback": lambda _: daemons.update(own_daemons())}
    outcomes["daemon"] = run("daemon", epochs=EPOCHS, **job("gcn", "sni"), **watching)
    for model in MODELS if MPI.COMM_WORLD.rank == 0 else []:
        outcomes[model] = run(model, epochs=EPOCHS, comm=MPI.COMM_SELF, **job(model, "exact"))
    return outcomes, len(daemons)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-nodes")
    snimpi.partition(random_graph(nodes=600, classes=12), 4, folder / "graph", method="random")
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return on_ranks(4, train_cases, folder, env={"MPIR_CVAR_NUM_CLIQUES": "2"})


@pytest.fixture(scope="module")
def outcomes(ranks):
    return ranks[0][0]


@pytest.mark.parametrize("model", MODELS)
def test_exact_training_matches_one_rank(outcomes, model):
    np.testing.assert_allclose(outcomes[model, "exact"][0].losses, outcomes[model].losses, 1e-4)


@pytest.mark.parametrize(("model", "policy"), CASES)
def test_it_trains_with_exact_rows_within_a_node(outcomes, model, policy):
    run, exact = outcomes[model, policy][0], outcomes[model, "exact"][0]
    first, last = exact.losses[0], exact.summary["final_train_loss"]
    assert run.summary["final_train_loss"] < last + 0.5 * (first - last) < first
    sent, plain = run.summary["bytes"], exact.summary["bytes"]
    assert sent["halo_within_nodes"] >= plain["halo_within_nodes"] > 0
    if policy not in ("sampled", "pipelined"):  # their gradients go back along the forward route
        assert sent["halo_within_nodes"] == plain["halo_within_nodes"]
    if policy not in ("exact", "pipelined"):
        assert sent["halo_between_nodes"] < plain["halo_between_nodes"]


@pytest.mark.parametrize(("model", "policy"), CASES)
def test_a_resumed_run_goes_on_bit_for_bit(outcomes, model, policy):
    whole, resumed = outcomes[model, policy]
    assert np.array_equal(resumed.losses, whole.losses)
    retrained = [then != now for then, now in zip(whole.metrics, resumed.metrics, strict=True)]
    assert retrained == [epoch >= BREAK for epoch in range(EPOCHS)]  # their times differ
    assert resumed.summary["test_score"] == whole.summary["test_score"]


def test_each_node_has_one_daemon(ranks, outcomes):
    assert sorted(daemons for _, daemons in ranks) == [0, 0, 1, 1]
    assert outcomes["daemon"].summary["predictor"]["fallbacks"] == 0
    assert np.array_equal(outcomes["daemon"].losses, outcomes["gcn", "sni"][0].losses)


@pytest.mark.parametrize("case", [c for c in CASES if c[0] == "gcn" or c[1] == "sni"])
def test_traces_hold_exact_and_lossy_rows(folder, outcomes, case):
    from snimpi.report.runs import read_runs

    (run,) = read_runs([folder / "-".join(case)])
    assert run.trace.epochs.tolist() == list(range(EPOCHS))
    worst = max(np.nanmax(errors) for errors in run.trace.errors.values())
    assert (worst > 0) == (case[1] not in ("exact", "local"))
