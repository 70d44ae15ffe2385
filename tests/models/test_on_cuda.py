"""The GPU's kernels and each model on them: through the stand-in, unless a GPU is asked for."""

from dataclasses import replace

import numpy as np
import pytest

from tests.cuda.gpu import REAL, cuda_backend, gpu_count, install
from tests.models.attention_check import SHAPES, Problem, check, check_extremes
from tests.models.cases import MODELS, job
from tests.support.graphs import random_graph
from tests.support.runs import train_all

GRAPH = random_graph(40, classes=4)
SETTINGS = {
    "exact": {"graph": GRAPH, "dropout": 0.3, "input_dropout": 0.1, "residual": True},
    "sni": {"graph": GRAPH, "halo": "sni", "warmup": 2, "interval": 2},
    "empty parts": {"graph": random_graph(2, classes=2), "epochs": 2},
}
RUNS = [(model, name, "nccl") for model in MODELS for name in SETTINGS]
RUNS += [("decoupled", "exact", "mpi"), ("sage", "sampled", "nccl"), ("gat", "sampled", "mpi")]
RUNS += [("rgcn", "bases", "nccl"), ("lightgcn", "sni", "nccl")]
SETTINGS["bases"] = SETTINGS["exact"] | {"bases": 2, "embedding": 6, "epochs": 2}
SETTINGS["sampled"] = SETTINGS["exact"] | {"batches": "neighbours", "batch_size": 8, "fanout": 2}
SETTINGS["sampled"] |= {"input_dropout": 0, "epochs": 1, "optimizer": "muon", "average": 0.9}


@pytest.mark.parametrize(("heads", "head_width"), SHAPES)
def test_attention_matches_its_definition(heads, head_width):
    with cuda_backend() as cuda:
        check(cuda, Problem.draw(heads, head_width))


def test_attention_copes_with_hubs_absent_rows_and_huge_scores():
    with cuda_backend() as cuda:
        cuda.tuning = cuda.tuning if REAL else replace(cuda.tuning, piece=16)
        check_extremes(cuda, hub=1100 if REAL else 70)


def usable(transport):
    return transport if gpu_count() >= 3 else "mpi"


@pytest.fixture(scope="module")
def outcomes():
    jobs = {}
    for model, name, transport in RUNS:
        common = job(model, "directed", epochs=5, ranks=3) | SETTINGS[name]
        jobs[model, name, "cpu"] = common | {"device": "cpu"}
        jobs[model, name, transport] = common | {"device": "cuda", "transport": usable(transport)}
    return train_all(jobs, prepare=install)


@pytest.mark.parametrize(("model", "name", "transport"), RUNS)
def test_training_matches_the_cpu(outcomes, model, name, transport):
    gpu, cpu = outcomes[model, name, transport], outcomes[model, name, "cpu"]
    np.testing.assert_allclose(gpu.losses, cpu.losses, rtol=1e-4)
    assert (gpu.summary["device"], gpu.summary["transport"]) == ("cuda", usable(transport))
    assert gpu.summary["final_train_loss"] == pytest.approx(cpu.summary["final_train_loss"], 1e-4)
    assert gpu.summary["bytes"]["halo"] == cpu.summary["bytes"]["halo"]
