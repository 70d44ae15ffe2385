"""The learning rate's schedules, against PyTorch's."""

import json
from contextlib import chdir

import numpy as np
import pytest

import snimpi
from snimpi.training.schedule import ScheduleOptions
from tests.cluster.support import attempt, last_state, signalled, small_partition
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import read_run

EPOCHS, LR = 14, 0.05
PLAIN = {"halo": "exact", "layers": 1, "dropout": 0, "epochs": EPOCHS, "lr": LR}
# Each with PyTorch's scheduler for what follows the warm-up.
CASES = {
    "cosine": ({"lr_schedule": "cosine"}, "CosineAnnealingLR", [EPOCHS]),
    "warm cosine": (
        {"lr_schedule": "cosine", "lr_warmup": 4, "lr_factor": 0.2},
        "CosineAnnealingLR",
        [EPOCHS - 4, 0.2 * LR],
    ),
    "step": ({"lr_schedule": "step"}, "StepLR", [5]),
    "warm step": (
        {"lr_schedule": "step", "lr_warmup": 3, "lr_period": 2, "lr_factor": 0.5},
        "StepLR",
        [2, 0.5],
    ),
    "warm": ({"lr_warmup": 5}, "ConstantLR", [1]),
}
COSINE = {"lr_schedule": "cosine", "lr_warmup": 3, "resume": True}


def scheduled_runs(graph, folder):
    with chdir(folder):
        attempt(graph, "start", **PLAIN | {"lr": 0, "epochs": 1})
        for name, (options, _, _) in CASES.items():
            for ranks in (1, 3):
                attempt(graph, f"{name} {ranks}", ranks, **PLAIN, **options)
        attempt(graph, "whole", epochs=12, **COSINE)
        for epoch in (1, 6, 99):
            with signalled(epoch):
                attempt(graph, "broken", epochs=12, **COSINE)
        return {
            name: [attempt(graph, name, epochs=n, **COSINE, **more) for n in (6, 12)][1][1]
            for name, more in [("stretched", {}), ("instalments", {"lr_period": 9})]
        }


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schedules")
    return folder, on_ranks(3, scheduled_runs, small_partition(folder / "graph"), folder)[0]


def pytorch_run(weights, warmup, scheduler, arguments):
    import torch
    from torch.optim import lr_scheduler

    graph = random_graph()
    adjacency = np.eye(len(graph["x"]))
    adjacency[tuple(graph["edge_index"])] = adjacency[tuple(graph["edge_index"][::-1])] = 1
    scale, mask = adjacency.sum(1) ** -0.5, graph["train_mask"]
    x = torch.tensor(((scale[:, None] * adjacency * scale) @ graph["x"])[mask])
    weight, bias = (
        torch.tensor(weights[f"layers.0.{name}"], dtype=torch.float64, requires_grad=True)
        for name in ("weight", "bias")
    )
    adam = torch.optim.Adam([weight, bias], LR)
    schedule = getattr(lr_scheduler, scheduler)(adam, *arguments)
    if warmup:
        climb = lr_scheduler.LinearLR(adam, 1 / (warmup + 1), total_iters=warmup)
        schedule = lr_scheduler.SequentialLR(adam, [climb, schedule], [warmup])
    for _ in range(EPOCHS):
        adam.zero_grad()
        loss = torch.nn.functional.cross_entropy(x @ weight + bias, torch.tensor(graph["y"][mask]))
        yield adam.param_groups[0]["lr"], loss.item()
        loss.backward()
        adam.step()
        schedule.step()


@pytest.mark.parametrize("name", CASES)
def test_rates_and_losses_are_pytorchs(runs, name):
    options, *scheduler = CASES[name]
    start = read_run(runs[0] / "start").weights
    rates, losses = zip(*pytorch_run(start, options.get("lr_warmup"), *scheduler), strict=True)
    for ranks in (1, 3):
        run = read_run(runs[0] / f"{name} {ranks}")
        np.testing.assert_allclose([line["lr"] for line in run.metrics], rates, rtol=1e-9)
        np.testing.assert_allclose(run.losses, losses, rtol=2e-5)


def test_resumed_schedule_goes_on_exactly(runs):
    folder, notes = runs
    assert last_state(folder / "broken") == last_state(folder / "whole")
    whole, parts = (read_run(folder / name).losses for name in ("whole", "instalments"))
    assert parts.tolist() == whole.tolist()
    assert "warning" not in notes["instalments"]


def test_more_epochs_stretch_the_cosine_and_say_so(runs):
    folder, notes = runs
    assert "Give --lr-period 3 to keep it" in notes["stretched"]
    stages = json.loads((folder / "stretched/summary.json").read_text())["stages"]
    assert [(s["first_epoch"], s["config"]["lr_period"]) for s in stages] == [(0, 3), (6, 9)]
    whole, stretched = (read_run(folder / name).metrics[6:] for name in ("whole", "stretched"))
    assert [line["lr"] for line in stretched] == [line["lr"] for line in whole]


def test_cosine_stays_at_its_end():
    options = ScheduleOptions(lr=1, lr_schedule="cosine", lr_period=4, lr_factor=0.25)
    assert [options.lr_at(epoch) for epoch in (4, 6, 100)] == [0.25] * 3


def test_period_without_a_schedule_is_refused():
    with pytest.raises(snimpi.InputError, match="--lr-period means nothing"):
        ScheduleOptions(lr_period=3)
