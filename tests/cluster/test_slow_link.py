"""`--halo auto` by the real clock, between two network namespaces on a link of 100 Mbit/s."""

import json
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


def test_auto_codes_the_halo_on_a_slow_link(tmp_path):
    if os.geteuid() or subprocess.run([program("unshare"), "--net", "true"]).returncode:
        missing("a link of the tests' own needs root, and the right to make namespaces")
    program("tc")
    if Path(sys.executable).with_name("ompi_info").exists():
        pytest.skip("the link's launcher is MPICH's")
    graph = snimpi.partition(random_graph(6000), 2, tmp_path / "graph", method="random")
    train = [sys.executable, "-m", "snimpi", "train", graph, "--halo", "auto", "--epochs", "8"]
    train += ["--threads", "1", "--out", tmp_path / "run"]
    with shaped_link(100) as link:
        command = ["timeout", "200", *link.launcher(train)]
        done = subprocess.run(command, env=environment(), capture_output=True, text=True)
        on_the_wire = link.bytes_sent()
    assert done.returncode == 0, done.stderr
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    sent = [json.loads(line)["bytes"]["halo"] for line in lines]
    assert sent[-1] < sent[0] / 5
    assert on_the_wire > sum(sent)
