"""What each release stored opens, resumes, predicts, replays and reports as it did then."""

import fcntl
import itertools
import json
import logging.handlers
import mmap
import os
import shutil
import socket
import subprocess
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import snimpi
from tests.releases.commands import run_commands
from tests.releases.make_samples import (
    EXCHANGES,
    REPEATS,
    REPEATS_RESUMED,
    REPEATS_SAVED,
    RESUMED,
    SAVED,
    exchange_halos,
    train_with_torch,
)
from tests.support.launch import on_ranks
from tests.support.runs import read_run

SAMPLES = Path(__file__).parent
RELEASES = FIRST, *LATER = ("0.1.0", "815236e")  # the first's policies have to warm up again


def stored(*path):
    return json.loads(SAMPLES.joinpath(*path).read_text())


RUNS = {
    (release, name): run
    for release in RELEASES
    for name, run in stored(release, "runs.json").items()
}


def use_samples(folder):
    return {release: use_release(folder / release) for release in RELEASES}


def use_release(folder):
    from mpi4py import MPI

    world, heard = MPI.COMM_WORLD, logging.handlers.BufferingHandler(10**6)
    logging.getLogger("snimpi").addHandler(heard)
    logging.getLogger("snimpi").setLevel(logging.INFO)
    said, halos, runs = {}, {}, stored(folder.name, "runs.json")
    with chdir(folder):
        for name, run in runs.items():
            snimpi.predict(f"runs/{name}", run["options"]["graph"], f"{name}.npz")
            heard.flush()
            snimpi.train(out=f"resumed/{name}", epochs=RESUMED, resume=True)
            said[name] = "\n".join(record.getMessage() for record in heard.buffer)
        snimpi.predict("runs/sparse", "sources/sparse.npz", "from-source.npz")
        fresh = runs["exact"]["options"] | {"epochs": 1}
        snimpi.train(**fresh, out="init", init="runs/exact/model.npz", lr=0)
        snimpi.train(**runs["sni"]["options"], out="overwritten", epochs=1, overwrite=True)
        if folder.name != FIRST:
            snimpi.train(out="repeats", seeds=REPEATS["seeds"], epochs=REPEATS_RESUMED, resume=True)
        for policy in EXCHANGES:
            state = dict(np.load(f"exchanges/{policy}-{world.rank}.npz"))
            expected = state.pop("next_halo")
            halos[policy] = {
                "released": expected,
                "resumed": exchange_halos(world, [SAVED], state, halo=policy)[0],
                "by default": exchange_halos(world, [SAVED], state)[0],
                "true": exchange_halos(world, [SAVED], halo="exact")[0],
            }
    return said, halos


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for release in RELEASES:
        copy = shutil.copytree(SAMPLES / release, folder / release)
        shutil.copytree(copy / "runs", copy / "resumed")
        shutil.copytree(copy / "runs/sni", copy / "overwritten")
    # What the first release left behind if it was killed while it saved.
    (folder / FIRST / "overwritten/checkpoints/partial").mkdir()
    (folder / FIRST / "overwritten/checkpoints/partial/rank-0.npz.partial").write_bytes(b"PK")
    return folder


@pytest.fixture(scope="module")
def used(folder):
    return on_ranks(2, use_samples, folder)[0]


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_run_resumes_under_its_own_settings(folder, used, release, name):
    said, run = used[release][0][name], folder / release / "resumed" / name
    assert f"Resuming at epoch {SAVED}" in said
    assert ("warms up again" in said) == (release == FIRST)
    then = stored(release, "runs", name, "summary.json")
    now = json.loads((run / "summary.json").read_text())
    differing = {key for key, value in then["config"].items() if now["config"][key] != value}
    assert differing <= {"epochs", "out", "resume", "metric"}
    assert (now["metric"], len(now["stages"])) == (then["metric"], 1)
    assert now["bytes"]["halo"] > then["bytes"]["halo"]

    losses, expected = read_run(run).losses, RUNS[release, name]["next_losses"]
    assert losses[:SAVED].tolist() == read_run(SAMPLES / release / "runs" / name).losses.tolist()
    halo = then["config"]["halo"]
    # These round at random, and a last bit that differs on another CPU changes a draw.
    rounding = halo in ("auto", "corrected", "quantized", "sni")
    if halo == "exact" or (release != FIRST and not rounding):
        np.testing.assert_allclose(losses[SAVED:], expected, rtol=2e-4)
    else:
        slack = 0.2 if release == FIRST else 0.03
        assert losses[SAVED:].mean() == pytest.approx(np.mean(expected), rel=slack)


@pytest.mark.parametrize("release", LATER)
def test_repeated_runs_resume_under_their_own_settings(folder, used, release):
    for seed, expected in zip(
        REPEATS["seeds"], stored(release, "losses.json")["repeats"], strict=True
    ):
        run = read_run(folder / release / f"repeats/seed-{seed}")
        assert len(run.losses) > REPEATS_SAVED
        np.testing.assert_allclose(run.losses, expected, rtol=2e-4)


@pytest.mark.parametrize("policy", EXCHANGES)
@pytest.mark.parametrize("release", RELEASES)
def test_exported_state_of_an_exchange_is_taken_over(used, release, policy):
    halos = used[release][1][policy]
    expected = halos["true" if release == FIRST else "released"]
    rounding = 2.0**-6 * abs(expected).max() if policy == "corrected" else 1e-4  # now in bf16
    np.testing.assert_allclose(halos["resumed"], expected, atol=rounding)
    np.testing.assert_array_equal(halos["by default"], halos["true"])


def resume_torch_states():
    losses = {}
    for release in LATER:
        with chdir(SAMPLES / release):
            losses[release] = train_with_torch(6, "torch/rank-{}.pt")[0]
    return losses


@pytest.mark.skipif(not find_spec("torch_geometric"), reason="needs the extra `torch`")
def test_torch_state_resumes_with_the_released_losses():
    for release, losses in on_ranks(2, resume_torch_states)[0].items():
        np.testing.assert_allclose(losses, stored(release, "losses.json")["torch"], rtol=1e-5)


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_model_predicts_what_it_did(folder, used, release, name):
    then = np.load(SAMPLES / release / f"predictions/{name}.npz")
    for file in [name, "from-source"] if name == "sparse" else [name]:
        now = np.load(folder / release / f"{file}.npz")
        for key in then.keys() & {"node", "classes", "label", "targets"}:
            assert now[key].tolist() == then[key].tolist()
        figures = "predicted" if name == "regression" else "probabilities"
        np.testing.assert_allclose(now[figures], then[figures], atol=1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_model_starts_another_run(folder, used, release):
    now = json.loads((folder / release / "init/summary.json").read_text())
    then = stored(release, "runs/exact/summary.json")
    assert now["test_score"] == pytest.approx(then["test_score"])


@pytest.mark.parametrize("release", RELEASES)
def test_run_can_be_overwritten(folder, used, release):
    assert len(read_run(folder / release / "overwritten").losses) == 1
    assert not (folder / release / "overwritten/checkpoints").exists()


@pytest.mark.parametrize("release", RELEASES)
def test_run_files_keep_their_keys(folder, used, release):
    then, run = stored(release, "runs/sni/summary.json"), folder / release / "resumed/sni"
    now = json.loads((run / "summary.json").read_text())
    assert now.keys() >= then.keys()
    for table in ("config", "graph", "bytes", "predictor"):
        assert then[table].keys() - now[table].keys() <= {"chosen_ratio"}
    metrics = read_run(run).metrics
    assert metrics[-1].keys() >= metrics[SAVED - 1].keys()


@pytest.mark.parametrize("release", RELEASES)
def test_commands_read_partitions_traces_and_runs(folder, release):
    folder, partitions = folder / release, (SAMPLES / release).glob("partitions/*")
    infos = {each.name: f"info partitions/{each.name} --check --json" for each in partitions}
    reported = "runs/sni runs/gat-corrected runs/sparse"
    reported += "" if release == FIRST else " runs/regression repeats"
    others = ["replay runs/sni --out now.json", f"report {reported}"]
    others += ["plan partitions/dense --calibrate runs/exact"]
    done = run_commands(folder, [*infos.values(), *others])
    assert [message for status, _, message in done.values() if status] == []
    for name, line in infos.items():
        manifest = stored(release, "partitions", name, "manifest.json")
        facts = ["nodes", "edges", "features", "label_names", "weighted", "fingerprint"]
        assert [json.loads(done[line][1])[key] for key in facts] == [manifest[k] for k in facts]

    def errors(path):
        grid = json.loads(path.read_text())["overall"]["grid"]
        return {
            (each["forecaster"], each["interval"], each["ratio"]): each["error"] for each in grid
        }

    then, now = errors(folder / "replay.json"), errors(folder / "now.json")
    assert {trial: now[trial] for trial in then} == pytest.approx(then, rel=1e-4)
    page = (folder / "report/report.html").read_text()
    assert "gat-corrected" in page
    assert f"{stored(release, 'runs/sni/summary.json')['test_score']:.2%}" in page
    assert (folder / "report/trajectories.png").exists()


def without_updates(steps):
    """UPDATE is now refused as malformed. Loading the state that it led to takes its place."""
    for number, step in enumerate(steps):
        if step["operation"] != "UPDATE":
            yield step
            continue
        yield step | {"reply": step["reply"][:-8] + "01000000"}
        later = itertools.dropwhile(lambda each: each["operation"] != "LOAD", steps[number:])
        yield from itertools.takewhile(lambda each: each["operation"] == "LOAD", later)


def test_daemon_answers_version_1_as_it_did(tmp_path):
    sample = stored(LATER[-1], "protocol.json")
    assert len({step["operation"] for step in sample["steps"]}) == 8
    file = os.memfd_create("window", os.MFD_ALLOW_SEALING)
    os.ftruncate(file, sample["window_bytes"])
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    window = mmap.mmap(file, sample["window_bytes"])
    program = Path(snimpi.__file__).with_name("_core") / "snimpi-dpu"
    listener, client = (socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(2))
    with listener, client, chdir(tmp_path):
        listener.bind("socket")
        listener.listen()
        client.settimeout(60)
        client.connect("socket")
        command = [program, f"--listener={listener.fileno()}"]
        daemon = subprocess.Popen(command, pass_fds=[listener.fileno()])
        try:
            for step in without_updates(sample["steps"]):
                request = bytes.fromhex(step["request"])
                offset = int.from_bytes(request[24:32], "little")
                place = slice(offset, offset + 320)
                window[place] = bytes.fromhex(step["before"]).ljust(320, b"\0")
                socket.send_fds(client, [request], [file] if step["operation"] == "OPEN" else [])
                assert client.recv(100).hex() == step["reply"], step["operation"]
                assert window[place].rstrip(b"\0").hex() == step["after"], step["operation"]
        finally:
            daemon.kill()
            daemon.wait()
            os.close(file)
