"""A run folder loses no file of the user's, and its record says what really ran."""

import json
import shutil
from pathlib import Path

import pytest

import snimpi
from snimpi.report.page import report
from tests.cluster.support import attempt, on_first_rank
from tests.releases.commands import run_commands
from tests.support.launch import ROOT, on_ranks
from tests.support.launch import snimpi as command

SAMPLES = ROOT / "tests/releases/0.1.0"
GRAPH = SAMPLES / "partitions/dense"
MINE = [
    "checkpoints/best.pt",
    "checkpoints/epoch-000001/shared.npz",
    "checkpoints/partial/notes.txt",
    "trace/index.h5",
    "trace",
    "model.npz",
    "metrics.jsonl",
    "summary.json",
    "run.json",
]
ADDED = ["checkpoints/notes.txt", "checkpoints/epoch-000032/notes.txt", "trace/plot.png"]
MODES = [{}, {"resume": True}, {"overwrite": True}]


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")


def meet_users_files(folder):
    results = {}
    for number, name in enumerate(MINE):
        put(folder / f"mine-{number}" / name)
        results[name] = [attempt(GRAPH, folder / f"mine-{number}", **m)[0] for m in MODES]
    for number, name in enumerate(ADDED):
        run = shutil.copytree(SAMPLES / "runs/sni", folder / f"added-{number}")
        put(run / name)
        before = contents(run)
        refusal = attempt(GRAPH, run, overwrite=True)[0]
        unchanged = contents(run) == before
        resumed = attempt(GRAPH, run, resume=True, epochs=36, checkpoint_every=1)[0]
        results[name] = refusal, unchanged, resumed
    put(folder / "linked/notes.txt")
    (folder / "elsewhere").mkdir()
    (folder / "linked/checkpoints").symlink_to(folder / "elsewhere")
    for epochs in (1, 2):
        attempt(GRAPH, folder / "linked", resume=True, epochs=epochs)
    return results


@pytest.fixture(scope="module")
def met(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    return folder, on_ranks(1, meet_users_files, folder)[0]


@pytest.mark.parametrize(("number", "name"), list(enumerate(MINE)))
def test_users_file_under_a_runs_name_is_refused_and_kept(met, number, name):
    folder, results = met
    for error in results[name]:
        assert isinstance(error, snimpi.InputError)
        assert f"{name} is in the way" in str(error)
        assert "--overwrite" not in str(error)
    assert contents(folder / f"mine-{number}") == {name: b"mine"}


@pytest.mark.parametrize(("number", "name"), list(enumerate(ADDED)))
def test_file_added_to_a_run_outlives_overwriting_and_resuming(met, number, name):
    folder, results = met
    refusal, unchanged, resumed = results[name]
    assert f"{name} is in the way" in str(refusal)
    assert (unchanged, resumed["epochs"]) == (True, 36)
    assert (folder / f"added-{number}" / name).read_text() == "mine"
    assert not (folder / f"added-{number}/checkpoints/epoch-000034").exists()


def test_checkpoints_follow_a_link_to_an_empty_folder(met):
    assert {path.name for path in (met[0] / "elsewhere").iterdir()} == {
        "epoch-000001",
        "epoch-000002",
    }
    assert (met[0] / "linked/notes.txt").exists()


def resume_with_other_flags(folder):
    def resume(name, sample=None, edit=lambda run: None, **options):
        if sample:
            on_first_rank(lambda: edit(shutil.copytree(SAMPLES / "runs" / sample, folder / name)))
        return attempt(GRAPH, folder / name, resume=True, **{"epochs": 32} | options)

    return {
        "finished": resume("finished", "sni", halo="exact", lr=0.5, trace=True, trace_rows=2),
        "fewer": resume("finished", halo="exact", epochs=3),
        "killed": resume(
            "killed", "stale", lambda run: (run / "summary.json").unlink(), halo="exact"
        ),
        "typed": resume(
            "typed",
            "gat-corrected",
            model="gat",
            halo="corrected",
            epochs=33,
            metric="accuracy",
            heads=1,
        ),
        "untyped": resume("typed", model="gat", halo="corrected", epochs=34),
        "metric": resume("typed", model="gat", halo="corrected", epochs=35, metric="roc_auc"),
        "same": resume("staged", "stale", halo="stale", epochs=34, checkpoint_every=9),
        "policy": resume("staged", halo="exact", epochs=36),
        "rate": resume("staged", halo="exact", epochs=38, lr=0.1),
    }


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    return folder, on_ranks(2, resume_with_other_flags, folder)[0]


def test_finished_run_keeps_its_record_and_says_so(resumed):
    folder, results = resumed
    assert contents(folder / "finished") == contents(SAMPLES / "runs/sni")
    for summary, notes in (results["finished"], results["fewer"]):
        assert (summary["config"]["halo"], summary["epochs"]) == ("sni", 32)
        assert "Nothing to train" in notes


def test_run_killed_before_its_summary_gets_one_of_its_own_settings(resumed):
    summary, _ = resumed[1]["killed"]
    released = json.loads((SAMPLES / "runs/stale/summary.json").read_text())
    assert summary["config"]["halo"] == "stale"
    assert summary["test_score"] == released["test_score"]


def test_typing_a_default_is_no_change(resumed):
    for summary, _ in (resumed[1]["typed"], resumed[1]["untyped"]):
        assert len(summary["stages"]) == 1
    assert "--metric accuracy, not roc_auc" in str(resumed[1]["metric"][0])


def test_record_and_report_say_which_epochs_ran_under_which_settings(resumed, tmp_path):
    run = resumed[0] / "staged"
    stages = json.loads((run / "summary.json").read_text())["stages"]
    assert [(s["first_epoch"], s["config"]["halo"], s["config"]["lr"]) for s in stages] == [
        (0, "stale", 0.01),
        (34, "exact", 0.01),
        (36, "exact", 0.1),
    ]
    assert "changed at epoch 34, from stale" in report([run], tmp_path).path.read_text()


def test_typed_policy_or_model_drops_the_files_settings_for_its_own(tmp_path):
    (tmp_path / "gat.toml").write_text('model = "gat"\nheads = 2\nhalo = "quantized"\nbits = 16\n')
    (tmp_path / "held.toml").write_text(
        'halo = "sni"\ninterval = "auto"\ntolerance = 0.5\nratio = 0.5\n'
    )
    shutil.copy(ROOT / "recipes/reddit.toml", tmp_path)
    expected = {
        "reddit.toml --halo exact": {"halo": "exact", "interval": None, "layers": 3},
        "held.toml --halo stale": {"interval": "auto", "tolerance": 0.5, "ratio": None},
        "gat.toml --model sage": {"heads": None, "bits": 16},
        "gat.toml --halo corrected": {"heads": 2, "halo": "corrected"},
    }
    refused = {
        "reddit.toml --halo exact --ratio 0.5": "--ratio means nothing",
        "gat.toml --hidden 7": "--heads 2 must divide",
    }
    lines = [
        f"train {GRAPH} --epochs 1 --out {number} --config {flags}"
        for number, flags in enumerate(expected | refused)
    ]
    done = list(run_commands(tmp_path, lines).values())
    for number, settings in enumerate(expected.values()):
        assert "Left out of" in done[number][1], done[number]
        config = json.loads(Path(tmp_path, str(number), "summary.json").read_text())["config"]
        assert {name: config[name] for name in settings} == settings
    for (status, _, message), cause in zip(done[len(expected) :], refused.values(), strict=True):
        assert (status, cause in message) == (2, True), message


@pytest.mark.parametrize(
    ("task", "status"),
    [
        ({"SLURM_PTY_PORT": "1", "SLURM_PROCID": "0"}, 0),
        ({"SLURM_PTY_PORT": "1", "SLURM_PROCID": "3"}, 2),  # of an srun within that shell
        ({"SLURM_PROCID": "0"}, 2),
    ],
)
def test_shell_of_srun_pty_is_no_mismatched_launcher(tmp_path, task, status):
    done = command(
        "train", GRAPH, "--epochs", 1, env=task | {"SLURM_STEP_NUM_TASKS": "8"}, cwd=tmp_path
    )
    assert (done.returncode, "does not match" in done.stderr) == (status, bool(status))
