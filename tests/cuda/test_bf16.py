"""The GPU's kernels on bf16 and on factored matrices, and its training beside the CPU's."""

from itertools import cycle

import numpy as np
import pytest

from snimpi.models import MODELS
from tests.backends import mixed_rows
from tests.cuda.gpu import REAL, install_with_driver
from tests.support.graphs import random_graph
from tests.support.runs import train_all

WIDTHS = [1, 5, 16, 47] + [128, 145] * REAL
POLICIES = dict(zip(MODELS, cycle(["corrected", "sni", "exact", "pipelined"]), strict=False))


@pytest.mark.parametrize("width", WIDTHS)
def test_rows_are_rounded_to_the_nearest_and_worked_on_as_floats(cuda, width):
    mixed_rows.check_conversion(cuda, width)
    mixed_rows.check_row_kernels(cuda, width, normed=False)
    mixed_rows.check_row_kernels(cuda, width + 3, normed=True)


@pytest.mark.parametrize("width", WIDTHS)
def test_factored_spmm_in_any_types(cuda, width):
    mixed_rows.check_spmm(cuda, width, nodes=600)


@pytest.mark.parametrize("shape", [(0, 3, 20), (1, 1, 1), (130, 47, 16)])
def test_dense_products(cuda, shape):
    mixed_rows.check_products(cuda, *shape, share=1)


def test_each_model_trains_as_on_the_cpu():
    common = {"graph": random_graph(120), "method": "random", "hidden": 8, "epochs": 4, "ranks": 2}
    common |= {"precision": "bf16"}
    jobs = {
        (model, device): common | {"model": model, "halo": halo, "device": device}
        for model, halo in POLICIES.items()
        for device in ("cpu", "cuda")
    }
    runs = train_all(jobs, prepare=install_with_driver)
    for model in MODELS:
        gpu, cpu = runs[model, "cuda"], runs[model, "cpu"]
        np.testing.assert_allclose(gpu.losses, cpu.losses, rtol=0.03)  # a GPU rounds weights too
        assert gpu.summary["bytes"]["halo"] == cpu.summary["bytes"]["halo"]
