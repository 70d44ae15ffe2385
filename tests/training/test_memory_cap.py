"""`--memory-gib`: the same results, a peak under the cap, and a refusal that names a cure."""

import json
import os
import re
import resource
import signal
import tempfile

import numpy as np
import pytest

import snimpi
from snimpi.backends.cpu import spilling
from snimpi.graph import generate
from snimpi.planning.options import PlanOptions
from snimpi.planning.projection import project
from tests.cuda.gpu import install_with_driver
from tests.support.graphs import random_graph
from tests.support.launch import finish, on_ranks, start
from tests.support.runs import train_all

COMMON = {"graph": random_graph(600), "method": "random", "hidden": 128, "epochs": 4, "ranks": 2}
CASES = {
    "gcn": {"halo": "exact", "input_dropout": 0.2},
    "sage": {"model": "sage", "halo": "sni", "warmup": 1, "norm": "layer", "residual": True},
    "gat": {"model": "gat", "halo": "pipelined", "heads": 2},
    "decoupled": {"model": "decoupled", "halo": "exact"},
    "bf16": {"halo": "corrected", "precision": "bf16", "cache": 0},
    "wide": {"graph": random_graph(600, features=140), "halo": "exact", "ranks": 1},
}


def spill_everything():
    """These graphs are so small that no cap could tell their rows from the rest."""
    from snimpi.backends.base import Backend

    spilling.CHUNK_BYTES = 20_000
    Backend.allowance = property(lambda _: 0, lambda *_: None)


def spill_everything_from_a_gpu():
    install_with_driver()
    spill_everything()


def with_and_without(cases, prepare):
    jobs = {(name, gib): case | {"memory_gib": gib} for name, case in cases for gib in (None, 4)}
    return train_all(jobs, prepare=prepare)


@pytest.fixture(scope="module")
def runs():
    return with_and_without([(n, COMMON | case) for n, case in CASES.items()], spill_everything)


@pytest.mark.parametrize("name", CASES)
def test_spilled_rows_give_the_same_losses(runs, name):
    free, capped = runs[name, None], runs[name, 4]
    np.testing.assert_allclose(capped.losses, free.losses, rtol=1e-2 if name == "bf16" else 1e-4)
    assert capped.summary["bytes"]["halo"] == free.summary["bytes"]["halo"]


def test_a_gpu_spills_to_the_host():
    job = COMMON | {"graph": random_graph(200), "hidden": 32, "epochs": 2, "ranks": 1, "layers": 5}
    cases = [(model, job | {"model": model, "device": "cuda"}) for model in ("gcn", "gat")]
    runs = with_and_without(cases, spill_everything_from_a_gpu)
    for model, _ in cases:
        free, capped = runs[model, None], runs[model, 4]
        np.testing.assert_allclose(capped.losses, free.losses, rtol=1e-6)
        assert capped.summary["peak_gpu_bytes"] < free.summary["peak_gpu_bytes"] - 2 * 200 * 32 * 4


@pytest.mark.parametrize(("ranks", "flags"), [(1, []), (2, ["--halo", "corrected"])])
def test_the_least_that_a_refusal_names_does_and_is_kept(ranks, flags, tmp_path):
    graph = generate(tmp_path / "graph.npz", shape="products-like", scale=0.15)
    parts = snimpi.partition(graph, ranks, tmp_path / "parts")
    (scratch := tmp_path / "scratch").mkdir()

    def train(out, *more):
        command = ["-m", "snimpi", "train", parts, "--out", tmp_path / out, "--epochs", "2"]
        command += ["--hidden", "256", "--layers", "5", "--norm", "layer", *flags, *more]
        return finish(start(command, ranks=ranks, env={"TMPDIR": str(scratch)}))

    refused = train("capped", "--memory-gib", "0.05")
    assert refused.returncode == 2
    assert not (tmp_path / "capped/run.json").exists()
    least = re.search(r"would do is ([\d.]+)\.", refused.stderr)[1]
    assert train("capped", "--memory-gib", least).returncode == train("free").returncode == 0
    capped, free = (
        json.loads((tmp_path / out / "summary.json").read_text()) for out in ("capped", "free")
    )
    assert capped["peak_rss_bytes"] <= float(least) * 2**30 < free["peak_rss_bytes"]
    assert capped["final_train_loss"] == pytest.approx(free["final_train_loss"], rel=0.01)
    assert "--memory-gib" not in "".join(capped["warnings"])
    planned = project(
        parts, PlanOptions(hidden=256, layers=5, norm="layer", ranks_per_node=2), ranks
    )
    predicted = planned[free["config"]["halo"] if ranks > 1 else "exact"].memory_bytes
    assert predicted == pytest.approx(free["peak_rss_bytes"], rel=0.15)
    assert not any(path.is_file() for path in scratch.rglob("*"))


def spill_onto_a_full_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    backend = spilling.SpillingBackend()
    backend.spilled_rows = 2**14
    with pytest.raises(snimpi.RunError) as caught:
        backend.rows(2**14, 32)
    return str(caught.value), tempfile.gettempdir()


def test_a_full_scratch_folder_is_named():
    ((message, folder),) = on_ranks(1, spill_onto_a_full_disk)
    assert f"cannot spill 2 MiB into {folder}" in message


def train_with_one_rank_spilling_into(folders, out):
    from mpi4py import MPI

    messages = []
    for folder in folders:
        if MPI.COMM_WORLD.rank == 1:
            os.environ["TMPDIR"] = folder
        with pytest.raises(snimpi.InputError) as caught:
            snimpi.train(random_graph(), epochs=1, memory_gib=4, out=out)
        messages.append(str(caught.value))
    return messages


def test_a_scratch_folder_in_memory_or_absent_is_refused_on_every_rank(tmp_path):
    folders = ["/dev/shm", str(tmp_path / "absent")]
    first, second = on_ranks(2, train_with_one_rank_spilling_into, folders, tmp_path / "run")
    assert first == second
    assert "into /dev/shm: it is a tmpfs" in first[0]
    assert f"into {folders[1]}: No such file" in first[1]
    assert not (tmp_path / "run").exists()
