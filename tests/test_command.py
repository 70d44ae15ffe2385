"""What every command and public function has in common: its output, and its help."""

import inspect
import os
import pydoc
import subprocess
import sys

import numpy as np
import pytest

import snimpi
from tests.support.graphs import random_graph
from tests.support.launch import TIMEOUT, environment, on_ranks
from tests.support.launch import snimpi as command


@pytest.fixture
def folder(tmp_path):
    np.savez(tmp_path / "graph.npz", **random_graph())
    return tmp_path


def printing_to(output, line, folder):
    words = [sys.executable, "-m", "snimpi", *line.split()]
    settings = {"cwd": folder, "env": environment(), "timeout": TIMEOUT, "text": True}
    return subprocess.run(words, stdout=output, stderr=subprocess.PIPE, **settings)


def test_reader_that_leaves_costs_no_work_and_no_message(folder):
    reader, writer = os.pipe()
    os.close(reader)
    for line in ("partition graph.npz --parts 1 --out parts", "info parts", "info --help"):
        done = printing_to(writer, line, folder)
        assert (done.returncode, done.stderr) == (0, ""), line
    os.close(writer)


def test_full_log_is_one_error_after_the_work(folder):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = printing_to(full, "partition graph.npz --parts 1 --out parts", folder)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left" in done.stderr
    assert (folder / "parts/manifest.json").exists()


def test_warning_at_the_end_of_a_run_is_printed_once(folder):
    done = command("train", "graph.npz", "--epochs", 1, "--lr", 0, "--hidden", 4, cwd=folder)
    assert done.stdout.count("no better than the constant answer") == 1


def helps():
    functions = snimpi.train, snimpi.partition, snimpi.predict, snimpi.train
    return [(pydoc.render_doc(each), inspect.signature(each)) for each in functions]


def test_public_functions_are_listed_and_show_their_options():
    assert set(dir(snimpi)) >= set(snimpi.__all__)
    (text, train), (_, partition), (_, predict), again = on_ranks(1, helps)[0]
    assert (text, train) == again
    assert "hidden: width of the hidden layers" in text
    assert (train.parameters["hidden"].default, train.parameters["seeds"].default) == (128, None)
    assert ("method" in partition.parameters, "only" in predict.parameters) == (True, True)
