"""Columns in any unit, and at any distance from zero, are learnt from with no flag."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array, hstack, issparse

import snimpi
from snimpi.graph import read_manifest, read_part
from tests.support.launch import on_ranks
from tests.support.needs import public_data
from tests.support.runs import train_all

NODES, EPOCH = 300, 1.7e9
RANDOM = np.random.default_rng(0)
CLASS = np.arange(NODES) % 3
SIGNAL = CLASS - 1 + 0.2 * RANDOM.standard_normal(NODES)
NOISE = RANDOM.standard_normal(NODES)
EDGES = np.stack([np.arange(NODES), (np.arange(NODES) + 3) % NODES])
RUN = {"halo": "exact", "hidden": 16, "layers": 2, "epochs": 60, "dropout": 0.1}
WELL_SCALED = {
    "one_hot": CLASS == 0,
    "rare": np.arange(NODES) == 5,
    "rare_and_small": 0.002 * (np.arange(NODES) == 5),
    "nearly_always": np.arange(NODES) != 5,
    "counts": RANDOM.poisson(4, NODES),
    "normal": NOISE,
    "share": RANDOM.random(NODES),
    "constant": np.full(NODES, 0.1),
    "empty": np.zeros(NODES),
}
BADLY_SCALED = {
    "age": 40 + 12 * SIGNAL,
    "year": 2000 + 9 * SIGNAL,
    "income": 6e4 + 2e4 * SIGNAL,
    "time": EPOCH + 20 * SIGNAL,
    "nanoseconds": 1e9 * EPOCH + 1e6 * SIGNAL,
    "tiny": 1e-6 * SIGNAL,
    "latitude": 4.85 + 0.01 * SIGNAL,
    "heavy": np.exp(3 * NOISE + 3),
    "refund": 5e3 * (np.arange(NODES) % 10 == 0) * RANDOM.random(NODES),
}
COLUMNS = np.column_stack([*WELL_SCALED.values(), *BADLY_SCALED.values()])
SPARSE = hstack([csr_array(COLUMNS), csr_array(np.eye(NODES)[:, :100])], format="csr")


def graph(*columns, y=CLASS):
    return {"edge_index": EDGES, "x": np.column_stack(columns), "y": y}


def scaled(folders):
    """Each graph's features after `auto` by node, whether they are sparse, and the named ones."""
    from snimpi.models.features import dense, normalise
    from snimpi.transport.job import joined

    results = []
    with joined() as comm:
        for folder in folders:
            manifest, part = read_manifest(folder), read_part(folder, comm.rank, comm.size)
            named = normalise(part, "auto", manifest, comm).badly_scaled
            shards = comm.allgather((part.node_ids, dense(part.features)))
            ids, rows = map(np.concatenate, zip(*shards, strict=True))
            results.append((rows[ids.argsort()], issparse(part.features), named))
    return results


@pytest.mark.parametrize("ranks", [1, 3])
def test_auto_standardises_just_the_badly_scaled_columns(tmp_path, ranks):
    folders = [
        snimpi.partition({"edge_index": EDGES, "x": x}, 3, tmp_path / name, method="random")
        for name, x in [("dense", COLUMNS), ("sparse", SPARSE)]
    ]
    first, last = len(WELL_SCALED), COLUMNS.shape[1] - 1
    centred = COLUMNS[:, first:last] - COLUMNS[:, first:last].mean(0)
    refund = BADLY_SCALED["refund"]
    results = on_ranks(ranks, scaled, folders)[0]
    assert [sparse for _, sparse, _ in results] == [False, True]
    for x, _, named in results:
        assert named == [f"column {at}" for at in range(first, last + 1)]
        np.testing.assert_array_equal(x[:, :first], COLUMNS[:, :first].astype(np.float32))
        np.testing.assert_allclose(x[:, first:last], centred / centred.std(0), atol=1e-3)
        size = np.sqrt(np.mean(refund[refund != 0] ** 2))
        np.testing.assert_allclose(x[:, last], refund / size, rtol=1e-5)


def changed_by_auto(folder, sources):
    from snimpi.models.features import normalise
    from snimpi.transport.job import joined

    changed = []
    with joined() as comm:
        for source, options in sources:
            manifest = read_manifest(snimpi.partition(source, 1, folder, **options))
            features = (part := read_part(folder, 0, 1)).features.copy()
            named = normalise(part, "auto", manifest, comm).badly_scaled
            if named or manifest.feature_offsets or (features != part.features).sum():
                changed.append(source)
    return changed


def test_auto_changes_no_public_graph(tmp_path):
    names = ["cora", "citeseer", "tolokers/tolokers.npz"]
    names += [f"{name}/graph.npz" for name in ("amazon-computers", "blogcatalog", "coauthor-cs")]
    sources = [(public_data(name), {}) for name in names]
    tables = public_data("cora-tables")
    sources.append((tables / "cora.cites", {"nodes": tables / "cora.content.gz"}))
    assert on_ranks(1, changed_by_auto, tmp_path / "part", sources)[0] == []


def test_every_model_learns_beside_or_from_a_badly_scaled_column():
    incomes, jobs = 6e4 + 2e4 * NOISE, {}
    for model in ("gcn", "sage", "gat"):
        run = RUN | {"model": model, "ranks": 1}
        for name, columns in [("beside", (SIGNAL, incomes)), ("from", (BADLY_SCALED["time"],))]:
            jobs[model, name, "classes"] = run | {"graph": graph(*columns)}
            numbers = graph(*columns, y=EPOCH + 10 * CLASS)
            jobs[model, name, "numbers"] = run | {"graph": numbers, "task": "regression"}
    scores = {name: run.summary["test_score"] for name, run in train_all(jobs).items()}
    assert min(scores.values()) > 0.9, scores


def write_tables(name, rows):
    """A graph of whole classes, so that each node keeps its neighbours."""
    times, due = BADLY_SCALED["time"].tolist(), (EPOCH + 10 * SIGNAL).tolist()
    Path(f"{name}.csv").write_text(
        "id,noise,time,due\n" + "".join(f"n{i:03},{NOISE[i]},{times[i]},{due[i]}\n" for i in rows)
    )
    Path(f"{name}-edges.csv").write_text(
        "source,target\n" + "".join(f"n{a:03},n{b:03}\n" for a, b in EDGES.T[rows])
    )
    read = {"nodes": f"{name}.csv", "label_column": "due", "task": "regression"}
    order = "noise,time" if name == "all" else "time,noise"
    return snimpi.partition(f"{name}-edges.csv", 2, name, feature_columns=order, **read)


def predict_times(folder):
    with chdir(folder):
        results = {}
        for how in ("auto", "none", "row", "standard"):
            run = RUN | {"normalize": how, "model": "sage", "epochs": 30, "threads": 1}
            summary = snimpi.train("all", out=how, **run)
            results[how] = summary, *(snimpi.predict(how, g, truth=True) for g in ("all", "late"))
        return results


def test_times_keep_their_differences_from_a_table_to_a_second_graph(tmp_path):
    late = np.flatnonzero(CLASS == 2)
    with chdir(tmp_path):
        write_tables("all", np.arange(NODES))
        write_tables("late", late)
    due = EPOCH + 10 * SIGNAL
    for how, (summary, whole, second) in on_ranks(2, predict_times, tmp_path)[0].items():
        np.testing.assert_array_equal(whole["true"][:, 0], due)
        test = whole["split"] == "test"
        r2 = 1 - np.mean((whole["predicted"][test, 0] - due[test]) ** 2) / due[test].var()
        assert summary["test_score"] == pytest.approx(r2, abs=1e-4)
        assert r2 > 0.9 or how in ("none", "row"), how
        assert whole["predicted"].std() > 0.1, how
        np.testing.assert_allclose(second["predicted"], whole["predicted"][late], 0, 1e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint32])
@pytest.mark.parametrize("stored", ["memory", "npz", "sparse"])
def test_partition_holds_large_values_exactly(tmp_path, monkeypatch, dtype, stored):
    monkeypatch.setattr("snimpi.graph.limits.BLOCK_ENTRIES", 64)
    times = (EPOCH + RANDOM.integers(50, size=NODES)).astype(dtype)
    x = np.column_stack([CLASS.astype(dtype), times])
    source = {"edge_index": EDGES, "x": csr_array(x) if stored == "sparse" else x, "y": times}
    if stored == "npz":
        np.savez(path := tmp_path / "times.npz", **source)
        source = path
    folder = snimpi.partition(source, 2, tmp_path / "out", task="regression")
    part, offsets = read_part(folder, 0, 1), read_manifest(folder).column_offsets()
    np.testing.assert_array_equal(part.features + offsets, x[part.node_ids])
    np.testing.assert_array_equal(part.labels[:, 0], times[part.node_ids])
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 3


def test_ordinary_float64_values_are_stored_as_their_float32_is(tmp_path):
    x = np.column_stack([*WELL_SCALED.values(), BADLY_SCALED["year"], BADLY_SCALED["income"]])
    fingerprints = set()
    for dtype in (np.float64, np.float32):
        source = {"edge_index": EDGES, "x": x.astype(dtype), "y": x[:, -2:].astype(dtype)}
        folder = snimpi.partition(source, 1, tmp_path / "out", task="regression")
        assert json.loads((folder / "manifest.json").read_text())["format_version"] == 2
        fingerprints.add(read_manifest(folder).fingerprint)
    assert len(fingerprints) == 1


def test_whole_timestamps_in_a_table_are_a_feature_though_all_differ(tmp_path):
    times = [1_700_000_000 + i * i for i in range(20)]
    (tmp_path / "n.csv").write_text(
        "id,created,label\n" + "".join(f"n{i:02},{t},{'ab'[i % 2]}\n" for i, t in enumerate(times))
    )
    (tmp_path / "e.csv").write_text("source,target\nn00,n01\n")
    folder = snimpi.partition(tmp_path / "e.csv", 1, tmp_path / "out", nodes=tmp_path / "n.csv")
    part, offsets = read_part(folder, 0, 1), read_manifest(folder).column_offsets()
    assert (part.features + offsets)[part.node_ids.argsort(), 0].tolist() == times
