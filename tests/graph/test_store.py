import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

from snimpi.errors import InputError
from snimpi.graph import ensure_partition, generate, partition, read_manifest, read_part
from snimpi.graph.partitioning.build import Build
from tests.graph.graphs import assert_same, random_graph, reassembled
from tests.support.launch import snimpi


@pytest.fixture
def folder():
    return partition(random_graph(), 4, "out", method="random")


def test_rank_opens_only_its_own_files(folder):
    (folder / "part-00000.h5").unlink()
    assert read_part(folder, 1, 2).offsets.tolist() == [0, 16, 30]
    with pytest.raises(InputError, match=r"part-00000\.h5 is missing"):
        read_part(folder, 0, 2)


def test_rank_count_must_divide_the_parts(folder):
    assert ensure_partition(folder, 2, split=None, directed=None) == folder
    with pytest.raises(InputError, match="has 4 parts, but this job has 3 ranks"):
        ensure_partition(folder, 3)
    with pytest.raises(InputError, match="--method would do nothing"):
        ensure_partition(folder, 2, method="random")


def test_file_from_elsewhere_is_refused(folder):
    other = partition(random_graph(), 4, "other", method="random", seed=1)
    shutil.copy(other / "part-00001.h5", folder)
    with pytest.raises(InputError, match="another partitioning"):
        read_part(folder, 1, 4)
    shutil.copy(folder / "part-00002.h5", folder / "part-00003.h5")
    with pytest.raises(InputError, match="holds part 2"):
        read_part(folder, 3, 4)


def test_damaged_byte_is_found_or_harmless():
    folder = partition(random_graph(), 1, "out")
    whole, refused = (path := folder / "part-00000.h5").read_bytes(), 0
    for at in range(0, len(whole), len(whole) // 60):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        try:
            assert_same(reassembled(folder), random_graph())
        except InputError:
            refused += 1
    assert refused > 10
    for size in (0, 100, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            read_part(folder, 0, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("edges/indices", 30),
        ("edges/indices", -1),
        ("edges/indices", 29),
        ("edges/indptr", 10**6),
        ("labels", 3),
        ("node_ids", 30),
        ("features", np.nan),
    ],
)
def test_value_that_a_kernel_would_trust_is_checked(folder, name, value):
    with h5py.File(folder / "part-00000.h5", "r+") as file:
        file[name][:2] = value
    with pytest.raises(InputError, match=name):
        read_part(folder, 0, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"nodes": 10**12}, "was changed"), ({"format_version": 9}, "version 9")],
)
def test_altered_manifest_is_refused(folder, change, message):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_manifest(folder)


def test_only_a_partition_is_ever_replaced(folder):
    partition(random_graph(), 2, folder)
    assert len(list(folder.glob("*"))) == 3
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        partition(random_graph(), 3, folder)
    assert (folder / "notes.txt").read_text() == "mine"


def test_partition_is_reused_only_while_nothing_changed():
    np.savez("cites.npz", **random_graph())
    np.savez("split.npz", train=[0], valid=[1], test=[2])
    first = ensure_partition("cites.npz", 2, split="split.npz")
    written = (first / "manifest.json").stat().st_ino
    assert ensure_partition("cites.npz", 2, split="split.npz") == first
    assert (first / "manifest.json").stat().st_ino == written
    assert ensure_partition("cites.npz", 2, split="split.npz", directed=True) != first
    np.savez("split.npz", train=[3], valid=[1], test=[2])
    assert reassembled(ensure_partition("cites.npz", 2, split="split.npz")).masks[0][3]

    ensure_partition("cites.npz", 2)
    before = Path("cites.npz").stat()
    np.savez("cites.npz", **random_graph(seed=1))
    os.utime("cites.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(reassembled(ensure_partition("cites.npz", 2)), random_graph(seed=1))


def test_arrays_in_memory_are_reused_by_their_content():
    first = ensure_partition(random_graph(), 2)
    assert ensure_partition(random_graph(), 2) == first
    assert_same(reassembled(ensure_partition(random_graph(seed=1), 2)), random_graph(seed=1))
    sparse = random_graph() | {"x": sp.csr_array(np.eye(30))}
    first = ensure_partition(sparse, 1)
    sparse["x"].sum_duplicates()  # which changes nothing but SciPy's notes
    assert ensure_partition(sparse, 1) == first
    sparse["x"].data[0] = 2
    assert ensure_partition(sparse, 1) != first


def test_two_jobs_that_partition_at_once_both_succeed(monkeypatch):
    both_started, write = Barrier(2, timeout=60), Build.write
    monkeypatch.setattr(Build, "write", lambda *given: (both_started.wait(), write(*given))[1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: ensure_partition(random_graph(), 1), range(2))
    assert list(Path("partitions").glob("*")) == [first] == [second]
    assert_same(reassembled(first), random_graph())


def test_generated_graph_is_seeded_symmetric_and_never_overwrites():
    first, again, other = (
        np.load(generate(f"{at}.npz", scale=0.1, seed=seed)) for at, seed in enumerate([0, 0, 1])
    )
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["x"], other["x"])
    assert set(zip(*first["edge_index"], strict=True)) == set(
        zip(*first["edge_index"][::-1], strict=True)
    )
    with pytest.raises(InputError, match="exists"):
        generate("0.npz")


def test_generate_partition_and_info_from_the_command_line():
    assert snimpi("generate", "--scale", 0.1).returncode == 0
    assert "Wrote partitions/demo-2" in snimpi("partition", "demo.npz", "--parts", 2).stdout
    assert "halo rows" in snimpi("info", "partitions/demo-2").stdout
    shown = json.loads(snimpi("info", "partitions/demo-2", "--json", "--check").stdout)
    assert sum(part["rows"] for part in shown["per_part"]) == shown["nodes"] == 400
    assert all(part["sni_bytes"] > part["exact_bytes"] for part in shown["per_part"])
