"""The examples and the manual's scripts run as printed under mpirun, and learn."""

import contextlib
import io
import os
import runpy
import sys

import numpy as np
import pytest

from tests.support.launch import ROOT, on_ranks
from tests.test_manual import blocks

NODES = 400


def clustered_graph():
    """Two classes of ten clusters each, which most edges stay within."""
    rng = np.random.default_rng(0)
    cluster, source = np.arange(NODES) % 20, rng.integers(NODES, size=6 * NODES)
    inside = (source + 20 * rng.integers(NODES, size=len(source))) % NODES
    target = np.where(rng.random(len(source)) < 0.9, inside, rng.integers(NODES, size=len(source)))
    x = rng.standard_normal((20, 16))[cluster] + 3 * rng.standard_normal((NODES, 16))
    return {"edge_index": np.stack([source, target]), "x": x.astype(np.float32), "y": cluster % 2}


def run_scripts(folder):
    os.chdir(folder)
    printed = {}
    for script, *arguments in [
        ["residual_sage.py", "graph.npz", "--halo", "corrected"],
        ["link_prediction.py", "graph.npz", "--halo", "sni"],
        ["heterogeneous.py", "likes.csv", "--nodes", "user.csv", "--target", "user"],
        ["manual.py"],
    ]:
        sys.argv = [script, *arguments, "--epochs", "40"]
        path = script if script == "manual.py" else ROOT / "examples" / script
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(str(path), run_name="__main__")
        printed[script] = output.getvalue()
    return printed


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    folder, graph = tmp_path_factory.mktemp("examples"), clustered_graph()
    np.savez(folder / "graph.npz", **graph)
    likes = [f"{user},{item % 80}" for user, item in graph["edge_index"].T]  # no one has features
    (folder / "likes.csv").write_text("\n".join(["user_id,item_id", *likes]))
    users = [f"{user},{label}" for user, label in enumerate(graph["y"])]
    (folder / "user.csv").write_text("\n".join(["id,label", *users]))
    manual = blocks("README.md", "python") + blocks("docs/pytorch.md", "python")
    (folder / "manual.py").write_text("\n".join(manual))
    return on_ranks(2, run_scripts, folder)[0]


@pytest.mark.parametrize(
    ("script", "least"),
    [
        ("residual_sage.py", 90),
        ("link_prediction.py", 75),
        ("heterogeneous.py", 90),
        ("manual.py", 0.85),
    ],
)
def test_script_ends_with_a_score_far_above_chance(printed, script, least):
    assert float(printed[script].split()[-1]) > least
