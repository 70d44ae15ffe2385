"""`--halo auto` by the real clock, between two network namespaces on a link of 100 Mbit/s."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import snimpi
from benchmarks.link import shaped_link
from tests.support.graphs import random_graph
from tests.support.launch import environment
from tests.support.needs import missing, program
from tests.support.runs import read_run


def test_auto_caches_or_codes_the_halo_on_a_slow_link(tmp_path):
    if os.geteuid() or subprocess.run([program("unshare"), "--net", "true"]).returncode:
        missing("a link of the tests' own needs root, and the right to make namespaces")
    program("tc")
    if Path(sys.executable).with_name("ompi_info").exists():
        pytest.skip("the link's launcher is MPICH's")
    graph = snimpi.partition(random_graph(6000), 2, tmp_path / "graph", method="random")
    train = [sys.executable, "-m", "snimpi", "train", graph, "--epochs", "8", "--threads", "1"]
    flags = {"plain": ["--cache", "0", "--layout", "rows"], "placed": []}
    with shaped_link(100) as link:
        for name, more in flags.items():
            command = ["timeout", "200", *link.launcher([*train, *more, "--out", tmp_path / name])]
            done = subprocess.run(command, env=environment(), capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        on_the_wire = link.bytes_sent()
    plain, placed = (
        [record["bytes"]["halo"] for record in read_run(tmp_path / name).metrics] for name in flags
    )
    assert plain[-1] < plain[0] / 5  # by coding
    assert max(placed) < plain[0] / 5  # by caching, from the first epoch
    assert on_the_wire > sum(plain + placed)
