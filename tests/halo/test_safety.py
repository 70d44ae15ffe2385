"""Savings that can be left on: no ruined runs, a warning where there is harm, and `auto`."""

from contextlib import ExitStack, nullcontext
from unittest.mock import patch

import numpy as np
import pytest

import snimpi
from tests.cluster.support import attempt
from tests.releases.commands import run_commands
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import PLAIN, read_run

GRAPH = random_graph(900, features=24)
QUICK = {"epochs": 45, "hidden": 16}
SLOW = {"halo": "auto", "halo_scope": "all", "slow_link": True}
NORMED = {"layers": 4, "norm": "layer", "residual": True, "dropout": 0}


class Shuffled(snimpi.Policy):
    """Delivers true rows in the wrong places, which is an error without any lag in common."""

    def start(self, rows, epoch):
        channel = self.channel
        self.exchange = channel.exchange(
            channel.boundary(rows), channel.empty(channel.incoming.rows)
        )

    def finish(self):
        return snimpi.Halo(self.exchange.wait()[::-1].copy())


JOBS = {
    **{
        halo: {"halo": halo} | PLAIN
        for halo in ("exact", "corrected", "sni", "quantized", "sampled", "local", "auto")
    },
    "exact validation": {"halo": "corrected", "exact_validation": True} | PLAIN,
    "frozen": {"halo": "stale", "warmup": 1, "interval": 1000, "checkpoint_every": 45},
    "own": {"halo": Shuffled, "halo_backward": "exact"},
    "rate too high": {"halo": "quantized", "bits": 16, "lr": 15, "lr_warmup": 200, "epochs": 70},
    "probed": SLOW | {"strict": True},
    "fast": SLOW | {"slow_link": False},
    "slow": SLOW,
    "harmed": SLOW | {"touchy": True},
    "one rank is full": SLOW | {"epochs": 5, "free": (1 << 30, 1 << 30, 100_000)},
    "capped": SLOW | {"epochs": 5, "memory_gib": 1, "spare": 1 << 20},
    "capped lower": SLOW | {"epochs": 5, "memory_gib": 1, "spare": 200_000},
    "capped corrected": {"halo": "corrected", "epochs": 5, "memory_gib": 1, "spare": 200_000},
    "origin": {"halo": "sni", "interval": 1, "epochs": 5, "layers": 4},
    "origin gat": {"halo": "sni", "interval": 1, "epochs": 5, "layers": 4, "model": "gat"},
    "origin normed": {"halo": "sni", "interval": 1, "epochs": 5} | NORMED,
    "no origin normed": {"halo": "exact", "epochs": 5} | NORMED,
    "no origin": {"halo": "exact", "epochs": 5, "layers": 4},
    "no origin gat": {"halo": "exact", "epochs": 5, "layers": 4, "model": "gat"},
}

SEEDS = range(3)
ATTENTION = {"model": "gat", "hidden": 32, "epochs": 60, "eval_every": 100}
ON_WORDS = {
    **{
        f"corrected {n}": ATTENTION | {"halo": "corrected", "epochs": 100, "seed": n} for n in SEEDS
    },
    "exact": ATTENTION | {"halo": "exact"},
    "sni": ATTENTION | {"halo": "sni"},
    "stale": ATTENTION | {"halo": "stale", "model": "gcn"},
}


def bags_of_words():
    """Many features of 0 and 1, as in Amazon's graphs, on which a rate of 0.01 is barely stable."""
    graph = random_graph(900, degree=10, features=400, classes=8)
    return graph | {"x": (graph["x"] > 0.4).astype(np.float32)}


def run(graph, out, slow_link=False, touchy=False, strict=False, free=(), spare=0, **options):
    """The link's speed is set here, since real waits depend on the other tests.

    So are the bytes that each rank has `free`, or has to `spare` under a cap of 1 GiB.
    """
    from mpi4py import MPI

    from snimpi.backends.cpu.device import CpuDevice
    from snimpi.halo import harm_check
    from snimpi.halo.policy import Epoch
    from snimpi.training.memory import WORKING_BYTES

    held, rank = (2**30 - WORKING_BYTES - spare,) * 2, MPI.COMM_WORLD.rank

    def timed(number, loss, seconds):
        return Epoch(number, loss, 1, 0.5 if slow_link else 0.01)

    with (
        patch.object(Epoch, "of", timed),
        patch.object(CpuDevice, "free_bytes", lambda _: free[rank]) if free else nullcontext(),
        patch.object(CpuDevice, "memory_bytes", lambda _: held) if spare else nullcontext(),
        patch.object(harm_check, "HARMFUL_LAG", 0.001) if touchy else nullcontext(),
        patch.object(harm_check, "HARMFUL_DISAGREEMENT", 0.001) if strict else nullcontext(),
    ):
        return attempt(graph, out, **QUICK | options)


def run_all(graph, words, folder):
    results = {name: run(graph, folder / name, **job) for name, job in JOBS.items()}
    run(graph, folder / "resumed", resume=True, **JOBS["harmed"] | {"epochs": 23})
    fast_now = JOBS["harmed"] | {"slow_link": False}
    results["resumed"] = run(graph, folder / "resumed", resume=True, **fast_now)
    results["extended"] = run(graph, folder / "frozen", resume=True, **JOBS["frozen"], epochs=50)
    run(graph, folder / "mid-probe", resume=True, halo="sampled", epochs=39)
    results["mid-probe"] = run(graph, folder / "mid-probe", resume=True)
    results["needed"] = run(graph, folder / "needed", slow_link=True, halo="corrected", epochs=2)
    for name, job in ON_WORDS.items():
        results[f"words {name}"] = run(words, folder / f"words {name}", **job)
    return results | {"exchange": exchange_under_auto()}


def exchange_under_auto():
    from mpi4py import MPI

    own, sizes = np.arange(MPI.COMM_WORLD.rank, 600, 3), []
    with ExitStack() as stack:
        stack.enter_context(patch("snimpi.halo.harm_check.CODING_COST", -1))
        edges, options = np.stack([(own + 1) % 600, own]), {"halo": "auto", "halo_scope": "all"}
        exchange = stack.enter_context(snimpi.HaloExchange(own, edges, **options))
        layer = exchange.add_layer(64)
        for epoch in range(5):
            exchange.start(layer, np.ones((200, 64), np.float32), epoch)
            exchange.finish()
            sizes.append(exchange.bytes["halo"])
    return np.diff([0, *sizes]) / sizes[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("safety")


@pytest.fixture(scope="module")
def results(folder):
    graph = snimpi.partition(GRAPH, 3, folder / "graph", method="random")
    words = snimpi.partition(bags_of_words(), 3, folder / "words", method="random")
    return on_ranks(3, run_all, graph, words, folder)[0]


@pytest.mark.parametrize("name", ["exact", "corrected", "sni", "quantized", "slow"])
def test_healthy_runs_stay_silent(results, name):
    summary, said = results[name]
    assert summary["warnings"] == []
    assert "warning" not in said


@pytest.mark.parametrize("name", ["sampled", "local", "own"])
def test_policy_that_changes_the_predictions_is_warned_of(results, name):
    summary, said = results[name]
    (warning,) = summary["warnings"]
    assert "predictions differ from those on the true halo" in warning
    assert warning in said
    assert summary["final_train_loss"] > 1.2 * results["exact"][0]["final_train_loss"]


def test_run_that_is_resumed_between_two_probes_warns_alike(results):
    assert results["mid-probe"][0]["warnings"] == results["sampled"][0]["warnings"]


def test_halo_is_not_blamed_for_a_loss_that_climbs_with_the_rate(results, folder):
    summary, said = results["rate too high"]
    windows = np.median(read_run(folder / "rate too high").losses[20:].reshape(-1, 10), axis=1)
    assert windows.max() > 1.5 * windows.min() + 0.1
    assert "harm" not in said + "".join(summary["warnings"])


def test_auto_sends_more_when_a_probe_finds_its_predictions_off(results):
    assert list(results["probed"][0]["halo_chosen"].values()) == [{"ratio": 0.66, "bits": 1}] * 4
    assert results["probed"][0]["warnings"] == []


def test_a_harmed_run_warns_once_with_its_cure_and_the_report_shows_it(results, folder):
    summary, said = results["frozen"]
    (warning,) = summary["warnings"]
    assert warning.startswith("stale seems to harm this run")
    assert warning.endswith("Try --halo auto.")
    assert said.count(warning) == 1
    assert results["extended"][0]["warnings"] == [warning]
    assert "harm" not in results["extended"][1]
    run_commands(folder, ["report frozen"])
    assert warning in (folder / "report/report.html").read_text()


def test_a_run_says_if_exact_would_have_done(results):
    assert "--halo exact would have done" in results["corrected"][0]["notes"][0]
    assert [results[name][0]["notes"] for name in ("needed", "exact", "auto", "fast")] == [[]] * 4


def test_validations_are_coded_but_the_summarys_scores_are_exact(results, folder):
    coded, exact = (results[name][0] for name in ("corrected", "exact validation"))
    assert coded["bytes"]["evaluation"] < 0.5 * exact["bytes"]["evaluation"]
    run_commands(folder, ["predict corrected graph --out answers.npz"])
    right = np.load(folder / "answers.npz")["label"] == GRAPH["y"]
    assert coded["valid_score"] == right[GRAPH["val_mask"]].mean()
    assert coded["test_score"] == right[GRAPH["test_mask"]].mean()


@pytest.mark.parametrize("model", ["", " gat", " normed"])
@pytest.mark.usefixtures("results")
def test_rows_remade_from_their_origin_are_the_owners(folder, model):
    recomputed, sent = (
        read_run(folder / f"{name}{model}").losses for name in ("origin", "no origin")
    )
    np.testing.assert_allclose(recomputed, sent, rtol=1e-5)


@pytest.mark.parametrize("name", ["auto", "fast"])
def test_auto_is_exact_within_a_node_and_on_a_fast_link(results, folder, name):
    summary, exact = results[name][0], results["exact"][0]
    assert set(summary["halo_chosen"].values()) == {"exact"}
    assert summary["bytes"]["halo"] == exact["bytes"]["halo"]
    assert summary["final_train_loss"] == pytest.approx(exact["final_train_loss"], rel=1e-3)


def test_auto_codes_on_a_slow_link_and_sends_more_where_rows_lag(results):
    slow, harmed = (results[name][0] for name in ("slow", "harmed"))
    assert list(slow["halo_chosen"].values()) == [{"ratio": 0.33, "bits": 1}] * 4
    assert slow["bytes"]["halo"] < 0.15 * slow["bytes"]["halo_under_exact"]
    assert harmed["halo_chosen"]["layer1-backward"] == slow["halo_chosen"]["layer1-backward"]
    assert harmed["halo_chosen"] != slow["halo_chosen"]
    assert harmed["bytes"]["halo"] > slow["bytes"]["halo"]
    assert harmed["warnings"] == []


@pytest.mark.parametrize("name", ["one rank is full", "capped lower"])
def test_auto_stays_exact_on_a_slow_link_if_its_copies_would_not_fit(results, name):
    summary, said = results[name]
    assert set(summary["halo_chosen"].values()) == {"exact"}
    assert summary["bytes"]["halo"] == summary["bytes"]["halo_under_exact"]
    assert said.count("--halo auto stays exact") == 1


def test_auto_codes_under_a_cap_that_has_room_and_corrected_is_refused_without(results):
    assert results["capped"][0]["halo_chosen"] == results["slow"][0]["halo_chosen"]
    assert "is too little" in str(results["capped corrected"][0])


def test_auto_resumes_bit_for_bit_whatever_the_link_does_then(results, folder):
    assert results["resumed"][0]["halo_chosen"] == results["harmed"][0]["halo_chosen"]
    resumed, unbroken = (read_run(folder / name).losses for name in ("resumed", "harmed"))
    assert resumed.tolist() == unbroken.tolist()


def test_auto_decides_inside_another_trainer_too(results):
    """The third exchange seeds the forecasts, in bf16."""
    assert results["exchange"] == pytest.approx([1, 1, 0.5, 0.02, 0.02], abs=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention_on_random_parts_is_not_ruined(results, folder, seed):
    """Unbiased forward noise takes this GAT's loss into the hundreds."""
    losses = read_run(folder / f"words corrected {seed}").losses
    assert losses[20:].max() < 1.25 * losses[0]
    assert np.median(losses[-15:]) < 0.55 * losses[0]


def test_attention_on_random_parts_is_seldom_warned_of(results):
    """This GAT is barely stable, and about one seed in ten passes the probe's limit."""
    assert sum(bool(results[f"words corrected {seed}"][0]["warnings"]) for seed in SEEDS) <= 1


def test_forecast_rows_keep_up_on_random_parts_and_stale_rows_are_warned_of(results, folder):
    sni, exact = (read_run(folder / f"words {halo}").losses[-15:] for halo in ("sni", "exact"))
    assert np.median(sni) == pytest.approx(np.median(exact), rel=0.15)
    assert results["words sni"][0]["warnings"] == []
    assert results["words stale"][0]["warnings"][-1].startswith("stale seems to harm")
