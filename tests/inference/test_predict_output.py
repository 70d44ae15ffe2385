"""Predictions take little memory, and survive a full disk and a second job."""

import csv
import resource
import tracemalloc
from contextlib import chdir

import h5py
import numpy as np
import pytest

import snimpi
from snimpi.inference import writers as predictions
from snimpi.inference.writers import writer
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

ENDINGS = ["h5", "npz", "csv"]
CLASSES = np.array(["a", "b"], object)
LONG = "é" * 5000
RUN = {"halo": "exact", "hidden": 4, "layers": 2, "epochs": 1, "threads": 1}


def block(name, rows=3):
    return {
        "node": np.array([f"{name}{row}" for row in range(rows)], object),
        "label": CLASSES[np.arange(rows) % 2],
        "probabilities": np.full((rows, 2), 0.5, np.float32),
    }


def write(path, *blocks):
    with writer(path, CLASSES) as append:
        for each in blocks:
            append(each)


def nodes(path):
    if path.suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            return [row[0] for row in csv.reader(file)][1:]
    if path.suffix == ".npz":
        return np.load(path)["node"].tolist()
    with h5py.File(path) as file:
        return file["node"].asstr()[:].tolist()


@pytest.mark.parametrize("ending", ENDINGS)
def test_two_jobs_on_one_file_each_leave_it_whole(tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    with writer(path, CLASSES) as slower:
        slower(block("slow"))
        write(path, block("fast"))
        slower(block("late", 1))
        assert nodes(path) == ["fast0", "fast1", "fast2"]
    assert nodes(path) == ["slow0", "slow1", "slow2", "late0"]
    assert list(tmp_path.iterdir()) == [path]


def test_users_file_is_not_replaced_but_an_empty_one_is(tmp_path):
    (tmp_path / "a.csv").write_text("node,label,height\n1,2,3\n")
    (tmp_path / "b.csv").write_bytes(b"node,predicted_price,height\r\n1,2,3\r\n")
    np.savez(tmp_path / "a.npz", **random_graph())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["probabilities"] = [1]
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(snimpi.InputError, match="is in the way"):
            write(path, block("n"))
        assert path.read_bytes() == before
        path.write_bytes(b"")
        write(path, block("n", 1))
        assert nodes(path) == ["n0"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("truth", [False, True])
def test_earlier_predictions_of_numbers_are_replaced(tmp_path, ending, truth):
    path, numbers = tmp_path / f"out.{ending}", np.ones((3, 2), np.float32)
    more = {"split": block("s")["node"], "labelled": np.ones(3, bool), "true": numbers}
    for name in ("old", "new"):
        with writer(path, np.array(['rent, "net"', "price"], object), "targets") as append:
            append({"node": block(name)["node"], "predicted": numbers} | (more if truth else {}))
    assert nodes(path) == ["new0", "new1", "new2"]


def test_npz_is_streamed(tmp_path):
    rows = block("n", 1000) | {"embeddings": np.arange(250_000, dtype=np.float32).reshape(1000, -1)}
    tracemalloc.start()
    with writer(tmp_path / "out.npz", CLASSES) as append:
        for _ in range(40):
            append({name: values.copy() for name, values in rows.items()})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # of 40 MB
    embeddings = np.load(tmp_path / "out.npz")["embeddings"]
    np.testing.assert_array_equal(embeddings, np.tile(rows["embeddings"], (40, 1)))


def fill_the_disk(path):
    limits, blocks, messages = resource.getrlimit(resource.RLIMIT_FSIZE), [block("n", 3000)] * 3, []
    write(path, *blocks)
    for room in np.geomspace(1, path.stat().st_size - 1, 25).round():
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), limits[1]))
        with pytest.raises(snimpi.RunError) as caught:
            write(path, *blocks)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        messages.append(str(caught.value))
    return messages


@pytest.mark.parametrize("ending", ENDINGS)
def test_full_disk_gives_a_message_and_keeps_the_earlier_file(tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    for message in on_ranks(1, fill_the_disk, path)[0]:
        assert f"{path} cannot be written: File too large" in message
    assert len(nodes(path)) == 9000
    assert list(tmp_path.iterdir()) == [path]


def test_npz_refuses_text_that_would_be_nearly_all_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "MOST_PADDED_BYTES", 2**20)
    with pytest.raises(snimpi.InputError, match=r"\.h5 or \.csv"):
        write(tmp_path / "out.npz", block("n", 1000), block(LONG, 1))


def peaks(folder):
    found = {}
    with chdir(folder):
        for graph, endings in [("long", ENDINGS), ("wide", ["csv"])]:
            snimpi.train(graph, out=f"{graph}-run", **RUN)
            for ending in endings:
                tracemalloc.start()
                snimpi.predict(f"{graph}-run", graph, f"{graph}.{ending}")
                found[graph, ending] = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
    return found


def test_long_id_and_many_classes_take_little_memory(tmp_path):
    names = [LONG, *(f"n{number}" for number in range(1, 3000))]  # 60 MB if padded
    rows = "".join(f"{name},{number % 2},{number}\n" for number, name in enumerate(names))
    (tmp_path / "n.csv").write_text(f"id,label,a\n{rows}", encoding="utf-8")
    (tmp_path / "e.csv").write_text("source,target\nn1,n2\n")
    snimpi.partition(tmp_path / "e.csv", 2, tmp_path / "long", nodes=tmp_path / "n.csv")
    snimpi.partition(random_graph(600, classes=600), 2, tmp_path / "wide")  # 70 MB as text
    for case, peak in on_ranks(2, peaks, tmp_path)[0].items():
        assert peak < 25e6, case
    for ending in ENDINGS:
        assert sorted(nodes(tmp_path / f"long.{ending}")) == sorted(names)
    assert (tmp_path / "long.npz").stat().st_size < 1e6
