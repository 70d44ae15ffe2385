"""A halo that is recomputed piece by piece does not depend on where the pieces end."""

import json

import pytest

import snimpi
from snimpi.backends.cpu import CpuBackend
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks


def train_in_pieces(folder, home):
    for rows in (25, 7):
        CpuBackend.piece_values = rows * 16
        job = {"halo": "corrected", "cache": 0, "layout": "rows", "hidden": 16}
        snimpi.train(folder, out=home / str(rows), epochs=5, layers=4, device="cpu", **job)


def test_the_size_of_the_pieces_does_not_change_the_losses(tmp_path):
    folder = snimpi.partition(random_graph(90), 2, tmp_path / "parts", method="random")
    on_ranks(2, train_in_pieces, folder, tmp_path)
    logs = ((tmp_path / rows / "metrics.jsonl").read_text().splitlines() for rows in ("25", "7"))
    large, small = ([json.loads(line)["loss"] for line in lines] for lines in logs)
    assert small == pytest.approx(large, rel=1e-4)
