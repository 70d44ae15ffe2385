"""A run that is stopped and resumed ends as an unbroken one does, under every policy."""

import signal

import pytest

import snimpi
from snimpi.halo.policies import POLICIES
from tests.cluster.support import attempt, last_state, signalled, small_partition
from tests.support.launch import on_ranks
from tests.support.runs import read_run

EPOCHS = 16
STOPS = (1, 7, 8, 11)  # in the warm-up, at its end, in a skipped epoch and just before an exchange
SCHEDULE = {"warmup": 7, "interval": 3}


def job(halo, **options):
    taken = {name: value for name, value in SCHEDULE.items() if name in POLICIES[halo].defaults}
    return {"halo": halo, "epochs": EPOCHS, "resume": True} | taken | options


CASES = {
    f"{halo} {predictor}": job(halo, predictor=predictor)
    for halo, policy in POLICIES.items()
    for predictor in (("host", "daemon") if policy.uses_predictor else ("auto",))
} | {
    "sni both ways, linear drift": job(
        "sni", halo_backward="sni", drift="linear", forecaster="holt", input_dropout=0.2
    ),
    "sni ratio auto": job("sni", ratio="auto"),
    "stale interval auto": job("stale", interval="auto"),
}


def stop_and_resume(graph, folder):
    results = {}
    for name, options in CASES.items():
        stops = []
        for turn, epoch in enumerate(STOPS):
            with signalled(epoch, turn % 2, (signal.SIGTERM, signal.SIGUSR1)[turn // 2]):
                stops.append(attempt(graph, folder / name / "broken", **options)[0])
        broken, _ = attempt(None, folder / name / "broken", resume=True)
        if options.get("ratio") == "auto":  # which follows the clock
            options = options | {"ratio": broken["halo_chosen"]["chosen_ratio"]}
        results[name] = stops, broken, attempt(graph, folder / name / "whole", **options)[0]
    return results


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    return folder, on_ranks(2, stop_and_resume, small_partition(folder / "graph"), folder)


@pytest.mark.parametrize("name", CASES)
def test_resumed_run_equals_an_unbroken_one_bit_for_bit(runs, name):
    folder, results = runs
    for stops, _, _ in (of_rank[name] for of_rank in results):
        assert all(isinstance(stop, snimpi.StoppedError) for stop in stops), stops
        assert all(f"after {e + 1} epochs" in str(s) for e, s in zip(STOPS, stops, strict=True))
    _, broken, whole = results[0][name]
    assert last_state(folder / name / "broken") == last_state(folder / name / "whole")
    resumed, unbroken = (read_run(folder / name / each) for each in ("broken", "whole"))
    assert [record["epoch"] for record in resumed.metrics] == list(range(EPOCHS))
    assert resumed.losses.tolist() == unbroken.losses.tolist()
    assert all((resumed.weights[key] == value).all() for key, value in unbroken.weights.items())
    for key in ("best_epoch", "test_score", "final_train_loss", "halo_bytes_by_pair"):
        assert broken[key] == whole[key]
    assert all(broken["bytes"][kind] == whole["bytes"][kind] for kind in ("halo", "weights"))
    assert broken["predictor"]["fallbacks"] == 0
    if POLICIES[CASES[name]["halo"]].uses_predictor:
        assert broken["predictor"]["placement"] == CASES[name].get("predictor", "host")
