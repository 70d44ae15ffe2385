"""`mpirun -n K snimpi partition`, against the graph itself and against a lone process."""

import json
import os
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

from snimpi.errors import InputError
from snimpi.graph import limits, partition, read_manifest, read_part
from snimpi.graph.api import partition_on
from snimpi.graph.partitioning import adjacency, build, features
from snimpi.graph.store.describe import balance
from snimpi.graph.team import Team
from tests.graph.graphs import assert_same, random_graph, reassembled
from tests.support.launch import finish, on_ranks, snimpi, start

RANKS, NODES, EDGES = 3, 61, 400
GRAPH = random_graph(NODES, EDGES, width=9)
WEIGHTED = GRAPH | {"edge_weight": np.arange(EDGES) % 7 / 2 + 1}
TYPED = GRAPH | {
    "edge_type": np.arange(EDGES) // 150 * 2,
    "edge_attr": np.arange(EDGES) % 3,
    "node_type": np.arange(NODES) % 2,
}
TINY = random_graph(2, 1)
# Each has a source, its parts and its flags. These methods give the same parts on any team.
EXACT = {
    "npz": ("graph.npz", 4, {"method": "metis"}),
    "directed": ("weighted.npz", 6, {"method": "range", "directed": True}),
    "hdf5": ("weighted.h5", 3, {"method": "random"}),
    "columns": ("columns.npz", 2, {"method": "range"}),
    "compressed": ("compressed.npz", 1, {}),
    "typed": ("typed.npz", 5, {"method": "random"}),
    "times": ("times.npz", 3, {"method": "range", "fill_empty": 0}),
    "sparse": ("graph.npz", 3, {"method": "range", "features": "sparse.npz"}),
    "table": ("shop.csv", 4, {"method": "range"}),
    "like": ("graph.npz", None, {"like": "old"}),
    "assignment": ("graph.npz", 4, {"assignment": "graph.part"}),
    "tiny": ("tiny.npz", 4, {"method": "metis"}),
}
STREAMED = {
    "default": ("graph.npz", 4, {}),
    "streamed-directed": ("weighted.npz", 3, {"directed": True}),
    "streamed-tiny": ("tiny.npz", 4, {}),
    "streamed-table": ("shop.csv", 2, {}),
    "rings": ("rings.npz", 4, {}),
}
BAD = {
    "edge 399 goes from node 61": ("bad-edge.npz", 3, {}),
    "feature 2 of node 60 is nan": ("bad-feature.npz", 3, {}),
    "label 0.5": ("bad-label.npz", 3, {}),
    "Bad CRC": ("flipped.npz", 3, {}),
    "does not exist": ("absent.npz", 3, {}),
}


def rings(count, size):
    """Separate rings under shuffled ids. Each node is joined to the next three."""
    ids = np.random.default_rng(0).permutation(count * size).reshape(count, size)
    pairs = [[ids.ravel(), np.roll(ids, step, 1).ravel()] for step in (1, 2, 3)]
    return {"edge_index": np.concatenate(pairs, axis=1)}


def write_sources():
    def changed(name, place, value):
        array = GRAPH[name].astype(type(value))
        array[place] = value
        return GRAPH | {name: array}

    times = changed("x", (50, 1), np.nan)
    times["x"][:, 0] += 1.7e9
    arrays = {
        "graph": GRAPH,
        "weighted": WEIGHTED,
        "columns": {name: np.asfortranarray(each) for name, each in GRAPH.items()},
        "typed": TYPED,
        "times": times,
        "tiny": TINY,
        "rings": rings(64, 12),
        "bad-edge": changed("edge_index", (0, -1), NODES),
        "bad-feature": changed("x", (-1, 2), np.nan),
        "bad-label": changed("y", 3, 0.5),
    }
    for name, graph in arrays.items():
        np.savez(name, **graph)
    np.savez_compressed("compressed", **GRAPH)
    with h5py.File("weighted.h5", "w") as file:
        file.update(WEIGHTED)
    wide = GRAPH | {"x": np.ones((NODES, 999), np.float32)}
    np.savez("flipped", **wide)
    data = bytearray(Path("flipped.npz").read_bytes())
    data[len(data) // 2] ^= 1
    Path("flipped.npz").write_bytes(data)
    sp.save_npz("sparse", sp.random(NODES, 50, 0.05, "csr", random_state=0))
    rows = "".join(f"u{user},i{item % 9}\n" for user, item in GRAPH["edge_index"].T)
    Path("shop.csv").write_text("user_id,item_id\n" + rows)
    np.savetxt("graph.part", np.arange(NODES) % 4, "%d")
    partition(random_graph(NODES - 9), 4, "old")


def partition_all(folder):
    """Return the messages of the bad cases, and what this rank reads and writes of one graph."""
    from snimpi.transport.job import joined

    os.chdir(folder)
    limits.BLOCK_ENTRIES, messages = 64, []
    with joined() as comm, pytest.MonkeyPatch.context() as patch:
        team = Team(comm)
        for name, (source, parts, options) in (EXACT | STREAMED).items():
            partition_on(team, source, parts, name, options)
        for source, parts, options in BAD.values():
            with pytest.raises(InputError) as raised:
                partition_on(team, source, parts, "npz", options)
            messages.append(str(raised.value))
        done = {"edges": [], "features": [], "parts": []}

        def noting(owner, name, key, measure):
            real = getattr(owner, name)
            patch.setattr(owner, name, lambda *a: (done[key].append(measure(*a)), real(*a))[1])

        noting(adjacency, "_checked", "edges", lambda run, *_: len(run.senders))
        noting(features.Features, "_as_float32", "features", lambda _, block: len(block))
        noting(build, "writing_part", "parts", lambda _, part, *rest: part)
        partition_on(team, "graph.npz", 6, "noted", {})
        patch.undo()
        return messages, done, traced_peak(team)


def traced_peak(team):
    limits.BLOCK_ENTRIES = 1 << 14
    tracemalloc.start()
    partition_on(team, "many.npz", 3, "many", {"method": "streaming"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_sources()
        np.savez("many", edge_index=np.arange(40_000).reshape(2, -1) % [[1000], [40_000]])
    return folder, on_ranks(RANKS, partition_all, folder)


@pytest.fixture
def results(shared, monkeypatch):
    monkeypatch.chdir(shared[0])
    return shared[1]


@pytest.mark.parametrize("name", EXACT)
def test_ranks_write_what_a_lone_process_writes(results, tiny_blocks, name):
    source, parts, options = EXACT[name]
    alone = partition(source, parts, f"{name}-alone", **options)
    assert read_manifest(name) == read_manifest(alone)
    for key, ours in vars(read_part(name, 0, 1)).items():
        theirs = getattr(read_part(alone, 0, 1), key)
        np.testing.assert_equal(*(x.toarray() if sp.issparse(x) else x for x in (ours, theirs)))


def test_ranks_stream_by_default_and_keep_the_graph(results):
    assert_same(reassembled("default", 2), GRAPH)
    assert_same(reassembled("streamed-directed"), WEIGHTED, directed=True)
    assert_same(reassembled("streamed-tiny"), TINY)
    for name, (source, _, options) in STREAMED.items():
        ours, alone = read_manifest(name), read_manifest(partition(source, 1, "one", **options))
        assert (ours.method, ours.fingerprint) == ("streaming", alone.fingerprint)
    found = read_manifest("rings")
    assert sum(found.part_cut_edges) < 0.03 * found.edges
    assert balance(found) < 1.04


def test_each_rank_reads_a_slice_and_writes_its_own_parts(results):
    done = [each[1] for each in results]
    assert [sum(each["edges"]) for each in done] == [133, 133, 134]
    assert [sum(each["features"]) for each in done] == [20, 20, 21]
    assert [each["parts"] for each in done] == [[0, 1], [2, 3], [4, 5]]


def test_memory_of_a_rank_falls_with_the_ranks(results, tiny_blocks):
    assert max(each[2] for each in results) < 0.9 * traced_peak(Team())


def test_one_rank_s_bad_input_is_raised_on_all_and_loses_nothing(results):
    for messages, *_ in results:
        for expected, message in zip(BAD, messages, strict=True):
            assert expected in message
    assert_same(reassembled("npz"), GRAPH)
    assert not list(Path().glob(".*partial*"))


def test_command_speaks_once_and_its_partition_trains_to_the_same_losses():
    import snimpi as library

    np.savez("graph", **GRAPH)
    done = snimpi("partition", "graph.npz", "--parts", 4, "--out", "shared", ranks=2)
    assert (done.returncode, done.stdout.count("Wrote shared")) == (0, 1), done.stderr
    losses = []
    for folder in ("shared", partition("graph.npz", 4, "alone")):
        library.train(folder, epochs=5, hidden=8, out=(run := Path(f"{folder}-run")))
        losses += [
            [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
        ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


KILLING = """
import os, signal, sys
from snimpi.cli.main import main
from snimpi.graph.partitioning import build
real = build.writing_part
build.writing_part = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if a[1] == 3 else real(*a)
main()
"""


def test_killed_rank_leaves_the_earlier_partition_whole():
    partition(GRAPH, 2, "out")
    np.savez("other", **random_graph(seed=1))
    command = ["-c", KILLING, "partition", "other.npz", "--parts", 4, "--out", "out"]
    assert finish(start(command, ranks=2), timeout=60).returncode
    assert list(Path().glob(".out.partial-*/new/part-00002.h5"))
    assert_same(reassembled("out", 2), GRAPH)
    partition("other.npz", 4, "out")
    assert not list(Path().glob(".*partial*"))
