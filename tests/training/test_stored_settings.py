"""`--resume` takes what is not typed from the run, and never imports a policy for it."""

import json
import sys
from contextlib import chdir
from pathlib import Path

import pytest

import snimpi
from tests.cluster.support import small_partition
from tests.releases.commands import run_command
from tests.support.launch import on_ranks

BEGUN = "--epochs 2 --hidden 4 --threads 1 --lr 0.02 --checkpoint-every 9"
# The flags with which a run began and is resumed, and the settings or the error that result.
CASES = [
    ("--halo sni --interval 3", "", {"halo": "sni", "interval": 3, "hidden": 4, "lr": 0.02}),
    ("--halo sni", "--interval 3", {"halo": "sni", "interval": 3}),
    ("--halo sni", "--config lr.toml", {"halo": "sni", "lr": 0.5}),
    ("--halo sni --predictor host", "--halo exact", {"predictor": "auto", "interval": None}),
    ("--halo sni", "--halo corrected", {"ratio": 0.33, "halo_backward": "corrected"}),
    ("--halo corrected", "--ratio 0.5", {"backward_ratio": 0.5}),
    ("--halo corrected --backward-ratio 0.2", "--ratio 0.5", {"backward_ratio": 0.2}),
    ("--halo stale --interval auto --max-age 3", "--interval 2", {"max_age": None}),
    ("--lr-schedule cosine", "", {"lr_period": 4}),
    ("--lr-schedule cosine --lr-period 9", "", {"lr_period": 9}),
    ("--lr-schedule step --lr-factor 0.5", "--lr-schedule constant", {"lr_factor": None}),
    ("--trace --trace-rows 2", "--no-trace", {"trace": False}),
    ("--init 0/model.npz", "", {"init": None}),
    ("--halo own:Own --size 2", "--halo own:Own", {"halo": "own:Own", "size": 2}),
    ("--halo own:Own --size 2", "--halo exact", {"halo_backward": "exact"}),
    ("--halo own:Own", "", "Give --halo own:Own again"),
    ("--halo-backward own:Own", "--halo exact", "Give --halo-backward own:Own again"),
    ("", "--predictor daemon", "give --halo sni"),
    ("", "--hidden 5", "--hidden 4, not 5"),
]
OWN_POLICY = """from snimpi.halo.policies.exact import Exact
class Own(Exact):
    defaults = {"size": 1}
"""


def begin_and_resume(folder):
    results = []
    with chdir(folder):
        for number, (begun, resumed, _) in enumerate(CASES):
            assert run_command(f"train graph {BEGUN} {begun} --out {number}")[0] == 0
            sys.modules.pop("own", None)
            status, _, message = run_command(f"train --out {number} --resume --epochs 4 {resumed}")
            summary = json.loads(Path(f"{number}/summary.json").read_text())
            results.append((message if status else summary["config"], "own" in sys.modules))
        snimpi.train(out="built-in", epochs=1, hidden=4, seeds=[3, 4], checkpoint_every=1)
        return results, snimpi.train(out="built-in", epochs=2, resume=True)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    small_partition(folder / "graph", parts=1)
    (folder / "lr.toml").write_text("lr = 0.5\n")
    (folder / "own.py").write_text(OWN_POLICY)
    return on_ranks(1, begin_and_resume, folder)[0]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}, then {case[1]}")
def test_typed_settings_are_laid_over_the_runs_own(results, case):
    (found, imported), (_, resumed, expected) = results[0][CASES.index(case)], case
    if isinstance(expected, str):
        assert expected in found
    else:
        assert {name: found[name] for name in expected} == expected
        assert found["epochs"] == 4
    assert imported == ("own:Own" in resumed)


def test_repeated_runs_resume_with_their_seeds_and_graph(results):
    configs = [run["config"] for run in results[1]["runs"]]
    assert [(c["seed"], c["hidden"], c["epochs"]) for c in configs] == [(3, 4, 2), (4, 4, 2)]
