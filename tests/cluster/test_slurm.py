"""The job templates, submitted to a real Slurm from a folder with awkward names."""

import json
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from snimpi.halo.policies import POLICIES
from tests.cluster.slurm import one_node_slurm
from tests.cluster.support import wait_until
from tests.cuda.gpu import STAND_IN
from tests.support.graphs import random_graph
from tests.support.launch import ROOT, environment, snimpi
from tests.support.needs import program
from tests.support.runs import read_run

TEMPLATES = ROOT / "jobs" / "slurm"
FLAGS = ("--hidden", 8, "--threads", 1)
WORK = "it's $my work"
ENDED = {"COMPLETED", "FAILED", "CANCELLED"}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("jobs") / "a folder"
    assert snimpi("templates", "--out", cwd).returncode == 0
    (cwd / "jobs" / "slurm").rename(cwd / "my jobs")
    (cwd / "my runs.txt").write_bytes(
        b"\xef\xbb\xbf# wide\r\n\r\n--hidden '4' --halo auto # why\r\n"
    )
    (cwd / "long.txt").write_text("".join(f"--seed {seed}\n" for seed in range(10)))
    np.savez(cwd / "a graph.npz", **random_graph())
    with one_node_slurm(tmp_path_factory.mktemp("slurm"), cwd) as running:
        yield running


@pytest.fixture(scope="module")
def jobs(slurm):
    """All jobs, ended. The CPU job would run for ever, but for the limit that its rerun reads."""
    settings, metrics = slurm.cwd / "my flags.toml", slurm.cwd / WORK / "run" / "metrics.jsonl"
    settings.write_text("epochs = 1000000")
    chain = ["my jobs/submit.sh", "train-cpu", "a graph.npz", 2, WORK, *FLAGS, "--config", settings]
    partition, cpu = slurm.run(*chain, "--", "--method", "random").stdout.split()

    def submit(template, out, *options, flags=()):
        sbatch = ["sbatch", "--parsable", "--ntasks=2", f"--dependency=afterok:{partition}"]
        words = [f"my jobs/{template}.sbatch", f"{WORK}/graph", out, *FLAGS, "--epochs", 24]
        return slurm.run(*sbatch, *options, *words, *flags).stdout.strip()

    wait_until(lambda: metrics.exists() or slurm.states()[cpu] in ENDED, pause=0.2)
    slurm.run("scancel", "--signal=USR1", cpu)
    submit("train-daemon", "daemon run")
    submit("sweep", "a sweep", "--array=0,2")
    submit("sweep", "by lines", "--array=0-1", flags=["--runs", "my runs.txt"])
    submit("tune", "a search", "--array=0-1", flags=["--trials", 3])
    wait_until(lambda: slurm.states()[cpu] in {"PENDING", *ENDED}, pause=0.3)
    settings.write_text(f"epochs = {len(metrics.read_text().splitlines()) + 5}")
    time.sleep(3)  # Slurm refuses a launch in the second in which it revoked the last one

    def all_ended():
        slurm.run("scontrol", "update", f"jobid={cpu}", "StartTime=now", check=False)
        return set(slurm.states().values()) <= ENDED

    wait_until(all_ended, pause=1)
    return cpu


def summary(slurm, run):
    return json.loads((slurm.cwd / run / "summary.json").read_text())


def test_every_job_completes(slurm, jobs):
    logs = "\n".join(path.read_text() for path in slurm.cwd.glob("*.out"))
    assert list(slurm.states().values()) == ["COMPLETED"] * 9, logs
    assert "by random" in logs


def test_signalled_job_is_requeued_and_finishes(slurm, jobs):
    assert "Restarts=1" in slurm.run("scontrol", "show", "job", jobs).stdout
    log, ended = (slurm.cwd / f"snimpi-cpu-{jobs}.out").read_text(), summary(slurm, f"{WORK}/run")
    assert f"a signal ended the run after {ended['epochs'] - 5} epochs" in log
    assert f"Resuming at epoch {ended['epochs'] - 5}." in log
    assert (ended["status"], ended["ranks"]) == ("finished", 2)
    metrics = read_run(slurm.cwd / WORK / "run").metrics
    assert [record["epoch"] for record in metrics] == list(range(ended["epochs"]))


def test_daemon_job_forecasts_in_the_daemon(slurm, jobs):
    predictor = summary(slurm, "daemon run")["predictor"]
    assert (predictor["placement"], predictor["fallbacks"]) == ("daemon", 0)


def test_sweep_gives_each_policy_its_folder(slurm, jobs):
    runs = sorted((slurm.cwd / "a sweep").iterdir())
    assert [summary(slurm, run)["config"]["halo"] for run in runs] == ["exact", "stale"]


def test_sweep_trains_each_line_of_a_file(slurm, jobs):
    (run,) = (slurm.cwd / "by lines").iterdir()
    config = summary(slurm, run)["config"]
    assert (run.name, config["hidden"], config["halo"]) == ("hidden_4_halo_auto", 4, "auto")
    assert (config["epochs"], config["checkpoint_every"]) == (24, "10m")


def test_jobs_of_an_array_share_the_trials_of_a_search(slurm, jobs):
    trials = json.loads((slurm.cwd / "a search/trials.json").read_text())["trials"]
    assert [trial["status"] for trial in trials] == ["finished"] * 3
    logs = "".join(path.read_text() for path in slurm.cwd.glob("snimpi-tune-*.out"))
    assert logs.count("on 2 rank(s)") == 3


def test_the_commands_that_plan_prints_partition_and_train(slurm, jobs):
    """The GPU's job runs on the stand-in for CuPy."""
    source, earlier = "-it's $(touch made) `a` graph.npz", slurm.states()
    shutil.copy(slurm.cwd / "a graph.npz", slurm.cwd / source)
    (slurm.cwd / "recipe.toml").write_text('epochs = 2\nthreads = 1\nmethod = "random"\nhidden = 8')
    counts = ["--nodes", 150, "--edges", 1700, "--features", 12, f"--source={source}"]
    common = ["plan", "--ranks", 2, "--ranks-per-node", 2, "--cores", 1]
    on_gpus = [f"{WORK}/graph", "--gpu", "a100", "--config", "short.toml", *map(str, FLAGS[:2])]
    (slurm.cwd / "short.toml").write_text("epochs = 2")
    for flags, path in [([*counts, "--config", "recipe.toml"], ROOT), (on_gpus, STAND_IN)]:
        printed = snimpi(*common, *flags, cwd=slurm.cwd).stdout
        script = printed[printed.index("snimpi templates") :]
        slurm.run("env", f"PYTHONPATH={path}:{ROOT}", "bash", "-ec", script)
    wait_until(lambda: set(slurm.states().values()) <= ENDED, pause=0.3)
    ended = [state for job, state in slurm.states().items() if job not in earlier]
    assert ended == ["COMPLETED"] * 3, [path.read_text() for path in slurm.cwd.glob("*.out")]
    for run, device in [(source.removesuffix(".npz"), "cpu"), ("graph", "cuda")]:
        found = summary(slurm, f"runs/{run}")
        assert (found["device"], found["ranks"], found["epochs"]) == (device, 2, 2)
        assert found["config"]["hidden"] == 8
    assert not (slurm.cwd / "made").exists()


def test_sweep_refuses_to_leave_out_lines_past_its_own_array(slurm):
    array = {"SLURM_ARRAY_TASK_ID": "0", "SLURM_ARRAY_TASK_COUNT": "9", "SLURM_ARRAY_TASK_MAX": "8"}
    words = ["bash", "my jobs/sweep.sbatch", "graph", "long", "--runs=long.txt"]
    done = subprocess.run(words, cwd=slurm.cwd, env=environment(**array), capture_output=True)
    assert (done.returncode, b"--array=0-9" in done.stderr) == (2, True)


def test_submit_sizes_the_nodes_and_the_array(slurm, tmp_path):
    (tmp_path / "sbatch").write_text('#!/bin/sh\necho "$@" >&2\n')
    (tmp_path / "sbatch").chmod(0o755)
    env = environment()
    env["PATH"] = f"{tmp_path}:{env['PATH']}"

    def submitted(template, ranks, *flags):
        words = ["my jobs/submit.sh", template, "a graph.npz", ranks, "work", *flags]
        return subprocess.run(words, cwd=slurm.cwd, env=env, capture_output=True, text=True).stderr

    assert "--ntasks=10 --nodes=3 " in submitted("train-gpu", "10")
    assert "--ntasks=2 --array=0-9 " in submitted("sweep", "2", "--runs", "long.txt")


@pytest.mark.parametrize("template", sorted(TEMPLATES.glob("*.sbatch")), ids=lambda path: path.stem)
def test_templates_ask_for_their_nodes_and_memory(template):
    asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", template.read_text(), re.MULTILINE))
    assert "nodes" in asked
    assert len(asked.keys() & {"mem", "mem-per-cpu"}) == 1
    if per_node := asked.get("ntasks-per-node"):
        assert int(asked["nodes"]) * int(per_node) == int(asked["ntasks"])
        assert per_node == asked["gpus-per-node"]


def test_tasks_that_each_see_a_world_of_one_are_refused(slurm, jobs):
    train = [sys.executable, "-m", "snimpi", "train", f"{WORK}/graph", "--out", "split"]
    done = slurm.run("srun", "--mpi=none", "--ntasks=2", *train, check=False)
    assert done.returncode == 2
    assert "--mpi=pmi2" in done.stderr
    assert not (slurm.cwd / "split").exists()


def test_sweep_covers_every_policy():
    script = (TEMPLATES / "sweep.sbatch").read_text()
    listed = re.search(r"POLICIES=\((.*?)\)", script)[1].split()
    assert set(listed) >= set(POLICIES)
    assert f"--array=0-{len(listed) - 1}\n" in script


def test_templates_pass_shellcheck():
    command = [program("shellcheck"), *TEMPLATES.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_two_tasks_share_a_partitioning(slurm):
    words = ["my jobs/partition.sbatch", "a graph.npz", 4, "by two"]
    job = slurm.run("sbatch", "--parsable", "--ntasks=2", *words).stdout.strip()
    wait_until(lambda: slurm.states()[job] in ENDED, pause=0.3)
    log = (slurm.cwd / f"snimpi-partition-{job}.out").read_text()
    assert (slurm.states()[job], log.count("4 by streaming")) == ("COMPLETED", 1), log
