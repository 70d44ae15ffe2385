"""What a trace holds, read with plain h5py."""

import subprocess
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import h5py
import numpy as np
import pytest
from scipy.sparse import csr_array

import snimpi
from snimpi.backends.factored import Factored
from snimpi.halo.policies import POLICIES
from snimpi.models import MODELS
from snimpi.runs.trace import layout
from snimpi.runs.trace.options import Selection
from tests.cluster.support import attempt, signalled, small_partition
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.needs import program
from tests.support.runs import PLAIN, read_run

EPOCHS = 6
SNI = {"halo": "sni", "warmup": 2, "interval": 3, "epochs": 10, "trace": True}
# With weights that stand still, every row can be worked out from the saved model.
STILL = {"lr": 0, "dropout": 0, "layers": 2, "epochs": 3, "trace": True}
VARIANTS = {halo: {"halo": halo} | PLAIN for halo in POLICIES} | {
    "sums": {"halo": "stale", "preaggregate": True}
}
VARIANTS |= {model: {"model": model, "halo": "exact"} for model in MODELS if model != "gcn"}


class EverySecondRow(snimpi.Policy):
    """Rank 0 alone has the whole halo."""

    def start(self, rows, epoch):
        self._halo = self.channel.empty(self.channel.incoming.rows)
        self._transfer = self.channel.exchange(self.channel.boundary(rows), self._halo)

    def finish(self):
        self._transfer.wait()
        if not self.channel.incoming.counts[0]:
            return snimpi.Halo(self._halo, exact=True)
        return snimpi.Halo(self._halo, (np.arange(len(self._halo)) % 2).astype(np.uint8))


def facts_of_odd_routes():
    """Each rank owns two nodes and has two halo rows, so that no count gives a route away."""
    from snimpi.halo.route import Route
    from snimpi.halo.segments import Segments
    from snimpi.runs.trace.options import TraceOptions
    from snimpi.runs.trace.rows import choose_rows
    from snimpi.transport.job import joined

    def matrix(*rows):
        return csr_array(np.array(rows, np.float32))

    with joined() as comm:
        outgoing, incoming = (Segments.of(np.roll([2, 0, 0], comm.rank + s)) for s in (1, -1))
        same, swap = matrix([1, 0], [0, 1]), matrix([0, 1], [1, 0])
        plain = Route(swap, outgoing, incoming, Factored(same), same)
        routes = {
            "plain": plain,
            "summing": replace(plain, pack=matrix([1, 1], [0, 1])),
            "scaling": replace(plain, pack=0.5 * same),
            "returning": plain.returning(),
        }
        ids, options = np.array([0, 1]) + 10 * comm.rank, TraceOptions(trace=True)
        return {n: choose_rows(r, ids, options, comm).facts for n, r in routes.items()}


def trace_runs(graph, folder):
    def run(name, **options):
        results[name] = attempt(graph, folder / name, **options)

    results = {"routes": facts_of_odd_routes()}
    for name, options in VARIANTS.items():
        warmup = {"warmup": 2} if "warmup" in POLICIES[options["halo"]].defaults else {}
        run(f"{name} untraced", epochs=EPOCHS, **options, **warmup)
        run(name, epochs=EPOCHS, trace=True, trace_backward=True, **options, **warmup)
    run("still local", halo="local", **STILL)
    run("still partial", halo=EverySecondRow, **STILL)
    run("still lone", ranks=1, trace_rows=20, **STILL)
    run("chosen", trace_nodes=[3, 7], trace_layers=2, trace_epochs="1::4", **SNI)
    run("few", trace_rows=2, **SNI)
    run("no layer", trace_layers=7, **SNI)
    run("no node", trace_nodes="9999", **SNI)
    run("no stream", layers=1, **SNI)
    run("whole", **SNI)
    for name, ranks in [("resumed", None), ("regrouped", 2)]:
        with signalled(5):
            run(name, resume=True, ranks=ranks, **SNI)
        run(name, resume=True, **SNI)
    with (
        patch("snimpi.runs.trace.recorder.PIECE_BYTES", 30_000),
        patch.object(layout, "save", wraps=layout.save) as save,
    ):
        for epochs in (5, 10):
            run("pieces", resume=True, checkpoint_every=1, **SNI | {"epochs": epochs})
    results["saves"] = Counter(call.args[1].name for call in save.call_args_list)
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


@pytest.fixture(scope="module")
def results(folder):
    return on_ranks(3, trace_runs, small_partition(folder / "graph"), folder)[0]


@pytest.fixture(scope="module")
def load(folder, results):
    def streams_and_epochs(name, within="trace"):
        with h5py.File(folder / name / within / "index.h5") as trace:
            streams = {n: {k: v[:] for k, v in g.items()} for n, g in trace["streams"].items()}
            return streams, trace["epoch"][:].tolist()

    return streams_and_epochs


def second_layer_rows(weights):
    graph = random_graph()
    adjacency = np.eye(len(graph["x"]))
    adjacency[tuple(graph["edge_index"])] = adjacency[tuple(graph["edge_index"][::-1])] = 1
    scale = adjacency.sum(1) ** -0.5
    hidden = (scale[:, None] * adjacency * scale) @ graph["x"] @ weights["layers.0.weight"]
    return np.maximum(hidden, 0) @ weights["layers.1.weight"]


@pytest.mark.parametrize("name", ["still local", "still partial", "still lone"])
def test_true_rows_are_those_of_the_named_nodes(folder, load, name):
    stream = load(name)[0]["layer1-forward"]
    expected = second_layer_rows(read_run(folder / name).weights)[stream["node_id"]]
    assert len(expected) >= 20
    np.testing.assert_allclose(stream["true"], [expected] * 3, atol=1e-5)


@pytest.mark.parametrize("name", VARIANTS)
def test_tracing_changes_no_result_and_is_counted_apart(folder, results, load, name):
    traced, plain = read_run(folder / name), read_run(folder / f"{name} untraced")
    assert traced.losses.tolist() == plain.losses.tolist()
    sent, usual = results[name][0]["bytes"], results[f"{name} untraced"][0]["bytes"]
    assert sent["trace"] > usual["trace"] == 0
    assert all(sent[kind] == usual[kind] for kind in ("halo", "weights", "evaluation"))
    streams, epochs = load(name)
    assert epochs == list(range(EPOCHS))
    assert any(each.endswith("backward") for each in streams)
    for stream in streams.values():
        assert np.isfinite(stream["true"]).all()
        assert stream["true"].any()


def test_used_rows_are_what_the_policy_held(folder, load):
    stream = load("stale")[0]["layer1-forward"]
    assert stream["exchanged"].tolist() == [1, 1, 0, 0, 0, 0]
    np.testing.assert_array_equal(stream["used"], stream["true"][[0, 1, 1, 1, 1, 1]])
    sent = [record["bytes"]["trace"] for record in read_run(folder / "stale").metrics]
    assert sent[1] < 500 < stream["true"][2].nbytes < sent[2]


def test_absent_rows_are_nan(load):
    assert np.isnan(load("still local")[0]["layer1-forward"]["used"]).all()
    stream = load("still partial")[0]["layer1-forward"]
    absent = np.isnan(stream["used"]).all((0, 2))
    assert set(stream["rank"][absent]) == {1, 2} < set(stream["rank"][~absent])
    assert not stream["exchanged"].any()
    np.testing.assert_array_equal(stream["used"][:, ~absent], stream["true"][:, ~absent])


def test_rows_that_are_no_nodes_own_get_no_node_id(results):
    ids = {name: facts["node_id"].tolist() for name, facts in results["routes"].items()}
    expected = {"plain": [21, 20], "summing": [-1, 21], "scaling": [-1, -1], "returning": [-1, -1]}
    assert ids == expected
    assert results["routes"]["returning"]["target_id"].tolist() == [1, 0]


def test_layers_nodes_epochs_and_rows_can_be_chosen(load):
    streams, epochs = load("chosen")
    assert (list(streams), epochs) == (["layer2-forward"], [1, 5, 9])
    assert set(streams["layer2-forward"]["node_id"]) == {3, 7}
    assert load("few")[0]["layer1-forward"]["rank"].tolist() == [0, 1]
    assert all(len(stream["node_id"]) <= 256 for stream in load("whole")[0].values())


def test_empty_choice_is_explained(results):
    assert "Choose among 1, 2." in str(results["no layer"][0])
    assert "No node of --trace-nodes" in str(results["no node"][0])
    assert "no trace is written" in results["no stream"][1]
    assert "its own rows" in results["still lone"][1]


def test_resumed_trace_equals_an_unbroken_one(load):
    np.testing.assert_equal(load("resumed"), load("whole"))


def test_a_long_trace_lies_in_pieces_and_only_the_last_is_written_again(results, load):
    np.testing.assert_equal(load("pieces"), load("whole"))
    saves = [count for name, count in results["saves"].items() if name != "index.h5"]
    assert len(saves) >= 3
    assert max(saves) <= 5 < results["saves"]["index.h5"]


def test_trace_of_other_ranks_is_set_aside(results, load):
    assert "earlier-1" in results["regrouped"][1]
    (before, early), (_, late) = load("regrouped", "trace/earlier-1"), load("regrouped")
    assert (early, late) == ([0, 1, 2, 3, 4, 5], [6, 7, 8, 9])
    assert np.isfinite(before["layer1-forward"]["true"]).all()


def test_h5dump_reads_the_index_as_one(folder, load, tmp_path):
    dump = [program("h5dump"), "-d", "/streams/layer1-forward/true", "-b", "LE", "-o", "rows"]
    subprocess.run([*dump, folder / "whole/trace/index.h5"], cwd=tmp_path, check=True)
    assert (tmp_path / "rows").read_bytes() == load("whole")[0]["layer1-forward"]["true"].tobytes()


def test_list_means_what_the_same_slices_do():
    numbers, chosen = np.arange(40), Selection("7, :2,10:20:3,35::2", "trace_nodes")
    expected = sorted([7, *numbers[:2], *numbers[10:20:3], *numbers[35::2]])
    assert numbers[chosen.marks(numbers)].tolist() == [n for n in range(40) if n in chosen]
    assert numbers[chosen.marks(numbers)].tolist() == expected


@pytest.mark.parametrize("text", ["", "1-5", "-1", "1:5:0", "1,,2", "1.5", "9" * 30])
def test_bad_list_is_refused(text):
    with pytest.raises(snimpi.InputError, match="--trace-nodes takes a list"):
        Selection(text, "trace_nodes")
