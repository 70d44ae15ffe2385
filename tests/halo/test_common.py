"""What every policy must do, in whole training runs."""

import re
import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest

import snimpi
from snimpi.halo.policies import POLICIES
from tests.cluster.support import attempt
from tests.cuda.gpu import install
from tests.support.graphs import random_graph
from tests.support.launch import ROOT, on_ranks
from tests.support.runs import read_run

RANKS, EPOCHS, BREAK = 4, 6, 4
SCHEDULE = {"warmup": 2, "interval": 3}
PLAIN = {
    halo: {"halo": halo} | (SCHEDULE if "warmup" in policy.defaults else {})
    for halo, policy in POLICIES.items()
}
CASES = PLAIN | {
    "sni, mean": PLAIN["sni"] | {"drift": "mean", "preaggregate": True},
    "sni gat": PLAIN["sni"] | {"model": "gat", "hidden": 8},
    "stale auto": {"halo": "stale", "interval": "auto", "warmup": 1, "max_age": 3},
    "sni auto": {"halo": "sni", "interval": "auto", "warmup": 2, "halo_backward": "sni"},
    "quantized auto": {"halo": "quantized", "bits": "auto", "backward_bits": 16},
    **{f"{halo}, summed": plain | {"preaggregate": True} for halo, plain in PLAIN.items()},
    "smoothed, summed": {"halo": "pipelined", "smoothing": 0.9, "preaggregate": True},
    "mixed, summed": {"halo": "corrected", "preaggregate": True, "halo_backward": "sampled"},
    "corrected gat": {"halo": "corrected", "model": "gat"},
    "sampled gat": {"halo": "sampled", "model": "gat", "ratio": 0.5},
    "corrected decoupled": {"halo": "corrected", "model": "decoupled"},
    "the manual's": {"halo": "manual:TakeTurns"},
    "the manual's top-k": {"halo": "manual:TopK", "rows": 5},
}
ON_GPU = [(halo, transport) for halo in PLAIN for transport in ("mpi", "nccl")]
REFUSED = {
    "--preaggregate": {"halo": "exact", "preaggregate": True},
    "--halo-backward sampled": {"halo": "exact", "halo_backward": "sampled"},
}


def awkward_partition(folder):
    """Parts 0 and 1 need each other. Part 2 has no halo but feeds part 0, and part 3 is empty."""
    graph, part = random_graph(nodes=72, degree=4), np.repeat([0, 1, 2], [32, 32, 8])
    source, target = part[graph["edge_index"]]
    graph["edge_index"] = graph["edge_index"][
        :, (target < 2) & (source + target < 3) | (source == target)
    ]
    np.savetxt(folder / "graph.part", part, "%d")
    return snimpi.partition(
        graph, RANKS, folder / "graph", directed=True, assignment=folder / "graph.part"
    )


def examples():
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-policy.md").read_text(), re.S)


def watched(graph, out, **options):
    """Train, and count on the side the halo bytes that this rank's transport was to receive."""
    from snimpi.halo.channel import Channel
    from snimpi.transport.base import Transport

    def exchange(real):
        def counting(self, sends, receives, kind, tag, **late):
            seen.extend(a.nbytes for peer, a in receives if kind == "halo" and peer != own)
            return real(self, sends, receives, kind, tag, **late)

        return counting

    def announce(self, *arguments, real=Channel.announce):
        heard = real(self, *arguments)
        seen.append(heard.nbytes)
        return heard

    from mpi4py import MPI

    seen, own = [], MPI.COMM_WORLD.rank
    with ExitStack() as stack:
        stack.enter_context(patch.object(Channel, "announce", announce))
        for kind in Transport.__subclasses__():
            stack.enter_context(patch.object(kind, "exchange", exchange(kind.exchange)))
        given = {"epochs": EPOCHS, "hidden": 4, "device": "cpu"} | options
        return attempt(graph, out, **given)[0], sum(seen)


def train_everything(graph, folder):
    install()
    import snimpi.transport.mpi
    import snimpi.transport.nccl
    import snimpi.transport.staged  # noqa: F401

    sys.path.append(str(folder))
    results = {}
    for name, options in CASES.items():
        results[name] = watched(graph, folder / name, **options)
        for epochs in (BREAK, EPOCHS):
            watched(graph, folder / f"{name} resumed", resume=True, epochs=epochs, **options)
    for halo, transport in ON_GPU:
        options = PLAIN[halo] | {"device": "cuda", "transport": transport, "epochs": 3}
        results[halo, transport] = watched(graph, folder / f"{halo} {transport}", **options)
    for flag, options in REFUSED.items():
        results[flag] = watched(graph, folder / flag, model="gat", **options)
    for model in ("gcn", "gat", "decoupled"):
        still = {"model": model, "halo": "exact", "lr": 0, "epochs": 1}
        results["untrained", model] = watched(graph, folder / f"untrained {model}", **still)
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("common")


@pytest.fixture(scope="module")
def results(folder):
    (folder / "manual.py").write_text("\n\n".join(examples()))
    return on_ranks(RANKS, train_everything, awkward_partition(folder), folder)


@pytest.mark.parametrize("name", CASES)
def test_it_trains_on_a_directed_graph_with_an_empty_part_and_an_empty_halo(results, folder, name):
    summary, _ = results[0][name]
    assert summary["status"] == "finished"
    untrained, _ = results[0]["untrained", CASES[name].get("model", "gcn")]
    assert summary["final_train_loss"] < 0.98 * untrained["final_train_loss"]
    assert summary["bytes"]["halo_if_exact"] > 0


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("results")
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(folder, name):
    resumed, unbroken = (read_run(folder / each) for each in (f"{name} resumed", name))
    assert resumed.losses.tolist() == unbroken.losses.tolist()
    assert [r["bytes"]["halo"] for r in resumed.metrics] == [
        r["bytes"]["halo"] for r in unbroken.metrics
    ]


@pytest.mark.parametrize("name", [*CASES, *ON_GPU], ids=str)
def test_the_bytes_reported_are_those_that_the_transport_delivered(results, name):
    sent = results[0][name][0]["bytes"]
    assert sent["halo"] == sum(of_rank[name][1] for of_rank in results)
    assert sent["halo"] == sent["halo_within_nodes"]


@pytest.mark.parametrize(("halo", "transport"), ON_GPU)
@pytest.mark.usefixtures("results")
def test_the_gpu_follows_the_cpu_over_either_transport(folder, halo, transport):
    on_gpu, on_cpu = (read_run(folder / each).losses for each in (f"{halo} {transport}", halo))
    # A last bit can tip a random rounding, and so change a whole level.
    assert on_gpu == pytest.approx(
        on_cpu[:3], rel=0.02 if "bits" in POLICIES[halo].defaults else 1e-4
    )


def test_the_plain_figure_is_the_same_under_every_policy(results):
    gcn = [name for name, options in CASES.items() if "model" not in options]
    sizes = [results[0][name][0]["bytes"] for name in gcn]
    ((every, used),) = {(each["halo_if_exact"], each["halo_under_exact"]) for each in sizes}
    assert every > used == results[0]["exact"][0]["bytes"]["halo"]


@pytest.mark.usefixtures("results")
def test_preaggregated_training_matches_exact(folder):
    summed, exact = (read_run(folder / each).losses for each in ("exact, summed", "exact"))
    assert summed == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("flag", REFUSED)
def test_gat_refuses_by_name_what_has_no_meaning_for_it(results, flag):
    for error, _ in (of_rank[flag] for of_rank in results):
        assert isinstance(error, snimpi.InputError)
        assert str(error).startswith(flag)


def test_the_manuals_policy_is_short_and_saves_what_it_says(results):
    sent = results[0]["the manual's"][0]["bytes"]
    assert len(examples()[0].splitlines()) < 40
    assert sent["halo"] == pytest.approx(sent["halo_under_exact"] * (1 + 5 / 2) / 6, rel=0.15)
