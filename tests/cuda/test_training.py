"""Training on GPUs gives the CPU's losses, with either transport and every predictor."""

import itertools

import numpy as np
import pytest

from tests.cuda.gpu import gpu_count, install_with_driver
from tests.support.graphs import random_graph
from tests.support.runs import train_all

GRAPH = random_graph(nodes=120)
COMMON = {"graph": GRAPH, "method": "random", "hidden": 16, "epochs": 12, "lr": 0.03}
SNI = {"halo": "sni", "warmup": 4, "interval": 3, "ratio": 0.6}
POLICIES = {"exact": {"halo": "exact"}}
POLICIES |= {place: SNI | {"predictor": place} for place in ("device", "host", "daemon")}
# Two ranks try every predictor under both transports. Other rank counts share the predictors out.
CASES = list(itertools.product([2], ["mpi", "nccl"], POLICIES))
CASES += itertools.product([1, 4], ["mpi", "nccl"], ["exact"])
CASES += [(1, "nccl", "device"), (1, "mpi", "host"), (1, "mpi", "daemon")]
CASES += [(4, "nccl", "device"), (4, "mpi", "host"), (4, "nccl", "daemon")]

_labels = np.random.default_rng(0).random((120, 5)) < 0.4
_EXACT = {"halo": "exact", "epochs": 4}
VARIANTS = {
    "layer norm": _EXACT | {"norm": "layer", "weight_decay": 0.01, "directed": True},
    "multilabel": _EXACT | {"graph": GRAPH | {"y": _labels.astype(np.uint8)}, "input_dropout": 0.3},
    "sparse features": _EXACT
    | {"graph": random_graph(120, features=200, density=0.03), "input_dropout": 0.3},
    "empty part": _EXACT | {"graph": random_graph(nodes=3, classes=2), "ranks": 4},
    "stale": {"halo": "stale", "warmup": 2, "interval": 3, "epochs": 6},
    "linear drift": SNI | {"drift": "linear", "hidden": 8, "forecaster": "holt"},
}


def all_jobs():
    jobs = {}
    for ranks, transport, name in CASES:
        if name in ("exact", "host"):
            jobs["cpu", ranks, name] = POLICIES[name] | {"ranks": ranks, "device": "cpu"}
        if transport == "mpi" or ranks <= gpu_count():
            where = {"ranks": ranks, "device": "cuda", "transport": transport}
            jobs[transport, ranks, name] = POLICIES[name] | where
    for device, (name, variant) in itertools.product(["cpu", "cuda"], VARIANTS.items()):
        jobs[device, name] = {"ranks": 2, "device": device} | variant
    resumed = SNI | {"ranks": 2, "resume": True}
    for first, second in [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")]:
        run = resumed | {"out": f"{first}-{second}"}
        jobs["before", first, second] = run | {"device": first, "epochs": 8}
        jobs["resumed", first, second] = run | {"device": second}
    jobs["auto"] = SNI | {"ranks": 2}
    return {name: COMMON | job for name, job in jobs.items()}


class Outcomes:
    """One launch for each rank count, made when a test first needs it, and never repeated."""

    def __init__(self):
        self._waiting, self._done = all_jobs(), {}

    def __getitem__(self, name):
        if name in self._waiting:
            ranks = self._waiting[name]["ranks"]
            names = [each for each, job in self._waiting.items() if job["ranks"] == ranks]
            jobs = {each: self._waiting.pop(each) for each in names}
            self._done |= train_all(jobs, prepare=install_with_driver)
        return self._done[name]


outcomes = Outcomes()


def assert_alike(found, expected):
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-4)
    final = expected.summary["final_train_loss"]
    assert found.summary["final_train_loss"] == pytest.approx(final, rel=1e-4)


@pytest.mark.parametrize(("ranks", "transport", "name"), CASES)
def test_losses_and_bytes_are_the_cpus(ranks, transport, name):
    if transport == "nccl" and ranks > gpu_count():
        pytest.skip(f"NCCL needs {ranks} GPUs")
    found = outcomes[transport, ranks, name]
    expected = outcomes["cpu", ranks, "exact" if name == "exact" else "host"]
    assert_alike(found, expected)
    summary = found.summary
    assert (summary["device"], summary["transport"]) == ("cuda", transport)
    assert summary["peak_gpu_bytes"] > 0
    assert summary["predictor"]["placement"] == (None if name == "exact" else name)
    assert summary["predictor"]["fallbacks"] == 0
    for kind in ("halo", "weights"):
        assert summary["bytes"][kind] == expected.summary["bytes"][kind]
    assert all(record["time"]["local_spmm"] > 0 for record in found.metrics)


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings_and_graphs_match_too(name):
    assert_alike(outcomes["cuda", name], outcomes["cpu", name])


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_kind_of_device(devices):
    assert_alike(outcomes["resumed", *devices], outcomes["cpu", 2, "host"])


def test_a_resumed_run_repeats_an_unbroken_one_bit_for_bit():
    unbroken = outcomes["auto"]
    assert unbroken.summary["predictor"]["placement"] == "device"
    np.testing.assert_array_equal(outcomes["resumed", "cuda", "cuda"].losses, unbroken.losses)
