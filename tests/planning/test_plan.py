"""Projections against what real partitions and runs show."""

import json
from dataclasses import replace

import numpy as np
import pytest

import snimpi
from snimpi.graph import read_manifest
from snimpi.graph.datasets.catalogue import CATALOGUE
from snimpi.halo.placement.options import Placement
from snimpi.models import MODELS
from snimpi.planning.counts import PUBLIC, Counts, unpartitioned
from snimpi.planning.layouts import layout_rows
from snimpi.planning.models import cost_of
from snimpi.planning.options import PlanOptions
from snimpi.planning.projection import project
from snimpi.planning.routes import Routes
from snimpi.planning.sampled_step import project_step
from snimpi.planning.workload import workloads
from tests.releases.commands import run_commands
from tests.support.graphs import random_graph
from tests.support.launch import ROOT
from tests.support.launch import snimpi as command
from tests.support.needs import public_data
from tests.support.runs import train_all

GRAPH = random_graph(4000, degree=4, classes=9)
SHAPES = {
    "sage": {"model": "sage", "linear_input": True, "linear_output": True},
    "gat": {"model": "gat", "heads": 2},
    "decoupled": {"model": "decoupled", "hops": 5},
    "dropped": {"input_dropout": 0.1, "layers": 2},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    for parts in (1, 2, 16):
        snimpi.partition(GRAPH, parts, folder / str(parts), method="random")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    from snimpi.halo.policies import POLICIES

    job = {"graph": folder / "2", "ranks": 2, "epochs": 30, "layout": "rows"}
    jobs = {halo: job | {"halo": halo, "out": folder / halo} for halo in POLICIES if halo != "auto"}
    short = job | {"epochs": 3, "hidden": 16, "halo": "exact"}
    jobs["batches"] = short | {"batches": "neighbours", "batch_size": 32, "fanout": 3, "epochs": 1}
    return train_all(jobs | {name: short | shape for name, shape in SHAPES.items()})


def plan(*arguments):
    done = command("plan", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["projections"]


def test_extrapolated_halo_matches_a_real_random_partition(folder):
    (share,), real = workloads(read_manifest(folder / "2"), 16), read_manifest(folder / "16")
    assert share.cut_edges == pytest.approx(np.mean(real.part_cut_edges), rel=0.1)
    assert share.halo_rows == pytest.approx(np.mean(real.part_halo_rows), rel=0.2)


def test_projected_bytes_are_those_that_each_policy_sends(folder, runs):
    (projection,) = plan(folder / "2", "--ranks-per-node", 2)
    assert projection["policies"]["corrected"]["placement"] == "rows, 100% cached"
    for halo in runs.keys() - {*SHAPES, "batches"}:
        sent = np.mean([record["bytes"]["halo"] for record in runs[halo].metrics[20:]]) / 2
        assert projection["policies"][halo]["halo_bytes"] == pytest.approx(sent, rel=0.15), halo


@pytest.mark.parametrize("name", SHAPES)
def test_projected_bytes_and_weights_are_each_models(folder, runs, name):
    options = PlanOptions(hidden=16, ranks_per_node=2, **SHAPES[name])
    sent = runs[name].metrics[-1]["bytes"]["halo"] / 2
    assert project(folder / "2", options, 2)["exact"].halo_bytes == pytest.approx(sent, rel=0.06)
    weights = [array.size for key, array in runs[name].weights.items() if key.startswith("layers")]
    model = cost_of(read_manifest(folder / "2"), options, 2)
    assert model.weights() == sum(weights)


def test_every_model_and_public_graph_can_be_planned():
    assert PUBLIC.keys() == CATALOGUE.keys()
    for counts in [*PUBLIC.values(), Counts(nodes=1, edges=0, features=1)]:
        for model, ranks in [(model, ranks) for model in MODELS for ranks in (1, 1024)]:
            options = PlanOptions(model=model, cut_share="typical")
            projections = project(unpartitioned(counts), options, ranks).values()
            assert all(each.seconds > 0 and each.halo_bytes >= 0 for each in projections)


def test_counts_alone_give_the_halo_of_a_random_partition(folder):
    real = read_manifest(folder / "16")
    counts = Counts(nodes=real.nodes, edges=real.edges, features=real.features)
    (share,) = workloads(unpartitioned(counts), 16, "random")
    assert share.cut_edges == pytest.approx(np.mean(real.part_cut_edges), rel=0.02)
    assert share.halo_rows == pytest.approx(np.mean(real.part_halo_rows), rel=0.1)


def test_coras_counts_and_cut_give_about_the_halo_of_metis(tmp_path):
    snimpi.partition(public_data("cora"), 8, tmp_path / "cora")
    real = read_manifest(tmp_path / "cora")
    assert {name: getattr(real, name) for name in vars(PUBLIC["cora"])} == vars(PUBLIC["cora"])
    cut = sum(real.part_cut_edges) / real.edges
    (share,) = workloads(unpartitioned(PUBLIC["cora"]), 8, cut)
    assert share.halo_rows == pytest.approx(np.mean(real.part_halo_rows), rel=0.2)


def test_ranks_share_the_rate_of_a_dpu_that_is_named():
    graph = unpartitioned(PUBLIC["ogbn-products"])
    none = PlanOptions(cut_share=0.2, link_gbps=1e4)
    alone, shared = (replace(none, dpu_gbs=0.001, ranks_per_dpu=each) for each in (1, 4))
    without, one, four = (project(graph, each, 8) for each in (none, alone, shared))
    assert four["sni"].seconds == pytest.approx(4 * one["sni"].seconds)
    assert four["exact"] == one["exact"]
    assert without["sni"].waiting_seconds < 0.01 * without["sni"].seconds


def test_a_nodes_ranks_share_its_port_and_only_far_rows_use_it():
    graph, plain = unpartitioned(PUBLIC["ogbn-products"]), {"cache": 0, "layout": "rows"}
    slow = PlanOptions(cut_share=0.2, link_gbps=1e-3, relay=False, **plain)
    one, four, eight = (
        project(graph, replace(slow, ranks_per_node=each), 8)["auto"] for each in (1, 4, 8)
    )
    exact = [project(graph, replace(slow, ranks_per_node=n), 8)["exact"].seconds for n in (1, 4)]
    assert exact[1] == pytest.approx(4 * 4 / 7 * exact[0], rel=0.01)
    assert [each.policy for each in (one, four, eight)] == ["corrected", "corrected", "exact"]
    assert eight.seconds < 1e-3 * exact[0]


@pytest.mark.parametrize(
    ("name", "placement"),
    [
        ("rows", Placement()),
        ("rows, relayed", Placement(relay=True)),
        ("grid 8 × 2", Placement(layout="grid", grid=8)),
        ("grid 4 × 4", Placement(layout="grid", grid=4)),
        ("grid 2 × 8", Placement(layout="grid", grid=2)),
    ],
)
def test_estimated_rows_between_nodes_are_those_counted_in_the_files(folder, name, placement):
    contents = read_manifest(folder / "16")
    routed = [Routes(16, 4, placement).of(load) for load in workloads(contents, 16)]
    estimated = sum(far * load.halo_rows for load, far in routed)
    assert estimated == pytest.approx(layout_rows(folder / "16", contents, 16, 4)[name], rel=0.05)


def test_names_counts_presets_and_recipes_on_the_command_line(folder, tmp_path):
    (tmp_path / "mine.toml").write_text("nodes = 1e6\nedges = 2e7\nfeatures = 8\nepochs = 5")
    good = [
        "plan ogbn-papers100M --ranks 64",
        "plan reddit --gpu a100 --link ib-hdr --link-gbps 50 --cut-share 0.4 --classes 3 --json",
        "plan --config mine.toml --json",
        f"plan tolokers --config {ROOT / 'recipes/tolokers.toml'}",
        f"plan {folder / '1'} --ranks 4 --cut-share random",
    ]
    bad = {
        "plan": "--nodes, --edges, --features",
        "plan ogbn-paper": "ogbn-papers100m",
        "plan --nodes 10 --edges 1000 --features 3": "--edges is at most 90",
        "plan cora --cut-share 30": "at most 1",
        "plan cora --gpu h1000": "h100",
        "plan cora --model decoupled --halo local": "does not take",
        "plan cora --model gat --layout grid": "cannot serve this run",
        "plan --nodes 10 --edges 10 --features 0": "--embedding",
        f"plan {folder / '2'} --nodes 5": "its own counts",
    }
    done = run_commands(tmp_path, [*good, *bad])
    assert [done[line][0] for line in good] == [0] * len(good), done
    papers, reddit, mine, tolokers, random = (done[line][1] for line in good)
    assert "not measurements" in papers
    assert "64 ranks, from assumed halo sizes, with 36.0% of the edges cut" in papers
    reddit = json.loads(reddit)
    assert [reddit["assumed"][name] for name in ("memory_gib", "link_gbps")] == [80, 50]
    assert reddit["graph"]["classes"] == 3
    assert reddit["projections"][0]["cut_share"] == pytest.approx(0.4)
    assert json.loads(mine)["graph"]["nodes"] == 10**6
    assert "3 × 64 SAGE" in tolokers
    assert "75.0% of the edges cut" in random
    for line, words in bad.items():
        assert (done[line][0], words in done[line][2]) == (2, True), done[line]


def test_rates_from_one_run_predict_another_model_on_other_parts(folder):
    """The times are set by hand: real ones, beside other tests, would say little."""
    job = {"graph": folder / "2", "ranks": 2, "epochs": 3, "halo": "exact", "out": folder / "one"}
    (*_, record) = train_all({"one": job})["one"].metrics
    free = ["--link-gbps", 1e6, "--latency-us", 0, "--calibrate", folder / "one"]

    def seconds(dense, *words):
        record["time"] |= {"dense": dense, "local_spmm": 1e-6, "policy": 1e-6}
        (folder / "one/metrics.jsonl").write_text((json.dumps(record) + "\n") * 3)
        return plan(*words, *free)[0]["policies"]["exact"]["seconds"]

    assert seconds(1, folder / "16") == pytest.approx(1 / 8, rel=0.02)
    assert seconds(3, folder / "1") == pytest.approx(6, rel=0.02)
    assert 3 < seconds(1, folder / "2", "--hidden", 256) < 4  # one square layer, and two narrow
    (folder / "one/metrics.jsonl").write_text((json.dumps(record | {"time": {}}) + "\n") * 3)
    assert "metrics.jsonl is damaged" in command("plan", folder / "2", *free).stderr


def test_recommendation_follows_the_link_and_the_memory(folder):
    machines = ["--link-gbps 1e4 --latency-us 0", "--link-gbps 0.1", "--memory-gib 0.01"]
    done = run_commands(folder, [f"plan 16 --json {flags}" for flags in machines])
    plans = [json.loads(output)["projections"][0] for _, output, _ in done.values()]
    for found in plans:
        assert found["policies"]["auto"] == found["policies"][found["auto_would_choose"]]
    assert [found["recommended"] for found in plans] == ["auto", "auto", None]
    assert [found["auto_would_choose"] for found in plans[:2]] == ["exact", "corrected"]


def test_bf16_halves_exact_messages_and_takes_less_memory(folder):
    full, half = (
        project(folder / "2", PlanOptions(precision=each, cache=0), 2)["exact"]
        for each in ("float32", "bf16")
    )
    assert half.halo_bytes == full.halo_bytes / 2
    assert half.memory_bytes < full.memory_bytes


def test_text_is_labelled_a_projection_and_near_memory_changes_it(folder):
    lines = ["plan 16 --ranks 1 1024", "plan 16 --ranks 1 1024 --near-memory-gbs 1"]
    done = run_commands(folder, [*lines, "plan 1 --ranks 2", "plan 2 --ranks 1025"]).values()
    assert [status for status, _, _ in done] == [0, 0, 2, 2]
    plain, near, _, _ = (output for _, output, _ in done)
    assert "Projections, not measurements" in plain
    assert "1024 ranks, from extrapolated" in plain
    assert plain.splitlines()[4:] != near.splitlines()[4:]


def test_sampled_step_is_projected_to_send_what_it_does(folder, runs):
    options = PlanOptions(batches="neighbours", batch_size=32, fanout=3, hidden=16)
    step = project_step(cost_of(read_manifest(folder / "2"), options, 2))
    last = runs["batches"].metrics[-1]
    assert step.steps == last["steps"]
    assert step.halo_bytes == pytest.approx(last["bytes"]["halo"] / last["steps"] / 2, rel=0.15)
