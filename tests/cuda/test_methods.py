"""Each kind of step, placement, task and prediction gives on a GPU what it gives on the CPU."""

import itertools

import numpy as np
import pytest

import snimpi
from snimpi.runs.record import SUMMARY, read_record
from tests.cuda.gpu import REAL, install
from tests.links import graphs
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import read_run

TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2", "MPIR_CVAR_CLIQUES_BY_BLOCK": "1"}
# The ranks may share one GPU, and `auto` would measure each device and place rows differently.
COMMON = {"transport": "mpi", "halo": "exact", "cache": 0, "layout": "rows", "relay": False}
COMMON |= {"hidden": 8, "epochs": 2, "threads": 1}
SAMPLED = {"batches": "neighbours", "batch_size": 16, "fanout": 2, "steps_per_epoch": 2}
METHODS = {  # a graph's name, and the settings
    "neighbours": ("nodes", SAMPLED | {"model": "sage"}),
    "sampled attention": ("nodes", SAMPLED | {"model": "gat", "heads": 2}),
    "auto": ("nodes", SAMPLED | {"batches": "auto"}),
    "parts": ("nodes", {"batches": "parts", "correct_every": 1}),
    "muon": ("nodes", {"optimizer": "muon", "average": 0.9}),
    "cached grid": ("nodes", {"cache": 0.5, "layout": "grid", "relay": True}),
    "vertex cut": ("nodes", {"layout": "vertex-cut", "gradient_rank": 2}),
    "relayed attention": ("nodes", {"model": "gat", "cache": 0.5, "relay": True}),
    "learned rows": ("nodes", SAMPLED | {"embedding": 4}),
    "capped": ("nodes", SAMPLED | {"memory_gib": 64}),
    "lightgcn": ("ratings", {"model": "lightgcn", "loss": "bpr"}),
    "sampled links": ("ratings", SAMPLED | {"model": "lightgcn"}),
    "rgcn": ("triples", {"model": "rgcn", "bases": 2, "loss": "bce"}),
}
PRECISIONS = "float32", "bf16"  # on a GPU, int8 is bf16
# The stand-in is slow, so there the methods take turns at the precisions.
CASES = list(zip(METHODS, itertools.cycle(PRECISIONS), strict=False))
CASES = list(itertools.product(METHODS, PRECISIONS)) if REAL else CASES
PREDICTED = {"nodes": {"only": np.array([3, 41])}, "ratings": {"top": 3}, "triples": {}}


def train_and_predict(folder, cases):
    install()
    predictions = {}
    for (name, precision), device in itertools.product(cases, ["cpu", "cuda"]):
        (graph, options), run = METHODS[name], folder / f"{name} {precision} {device}"
        options = COMMON | options | {"precision": precision, "device": device}
        links = {} if graph == "nodes" else {"task": "link", "layers": 2, "negatives": 5}
        snimpi.train(folder / graph, out=run, **options, **links)
        # Both devices predict from the same weights, which have not been rounded apart.
        weights, where = folder / f"{name} {precision} cpu", {"device": device, "transport": "mpi"}
        found = snimpi.predict(weights, folder / graph, threads=1, **where, **PREDICTED[graph])
        predictions[run.name] = found
    return predictions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")
    snimpi.partition(random_graph(60), 4, folder / "nodes", method="random")
    for name in ("ratings", "triples"):
        source = graphs.write(folder / f"{name}.csv", getattr(graphs, name)()["train"])
        snimpi.partition(source, 4, folder / name, method="random", task="link")
    return folder


@pytest.fixture(scope="module")
def predictions(request, folder):
    """Only the cases that `-k` leaves are run."""
    items = [item for item in request.session.items if item.module is request.module]
    cases = [(item.callspec.params["name"], item.callspec.params["precision"]) for item in items]
    return on_ranks(4, train_and_predict, folder, cases, env=TWO_NODES)[0]


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_losses_bytes_and_predictions_are_the_cpus(folder, predictions, name, precision):
    cpu, gpu = (f"{name} {precision} {device}" for device in ("cpu", "cuda"))
    expected, found = read_run(folder / cpu), read_run(folder / gpu)
    tolerance = 1e-4 if precision == "float32" else 0.03  # a GPU rounds the weights too
    np.testing.assert_allclose(found.losses, expected.losses, rtol=tolerance)
    assert [each["bytes"] for each in found.metrics] == [each["bytes"] for each in expected.metrics]
    for split in ("valid", "test") if precision == "float32" else ():
        scores = (read_record(folder / run / SUMMARY)[f"{split}_score"] for run in (gpu, cpu))
        assert next(scores) == pytest.approx(next(scores), abs=0.02)
    numbers = [key for key, values in predictions[cpu].items() if values.dtype.kind == "f"]
    assert numbers
    for key in numbers:
        np.testing.assert_allclose(predictions[gpu][key], predictions[cpu][key], 1e-3, 1e-5)
