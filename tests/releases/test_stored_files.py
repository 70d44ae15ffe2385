"""What release 0.1.0 stored opens, resumes, predicts, replays and reports as it did then."""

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
from pathlib import Path

import numpy as np
import pytest

import snimpi
from tests.releases.commands import run_commands
from tests.releases.make_samples import EXCHANGES, RESUMED, SAVED, exchange_halos
from tests.support.launch import on_ranks
from tests.support.runs import read_run

SAMPLES = Path(__file__).with_name("0.1.0")
RUNS = json.loads((SAMPLES / "runs.json").read_text())
# These round at random, and a last bit that differs on another CPU changes a draw.
ROUNDING = [name for name in RUNS if "corrected" in name or "quantized" in name]
# The drift summary of 0.1.0 could ruin a run, so these go on with another.
CORRECTED_SINCE = [name for name in RUNS if "sni" in name and name != "sni-published"] + ["sparse"]
POLICY_SETTINGS = ["warmup", "interval", "ratio", "forecaster", "drift", "tolerance", "max_age"]


def stored(name, file="summary.json"):
    return json.loads((SAMPLES / "runs" / name / file).read_text())


def use_samples(folder):
    from mpi4py import MPI

    world, heard = MPI.COMM_WORLD, logging.handlers.BufferingHandler(10**6)
    logging.getLogger("snimpi").addHandler(heard)
    logging.getLogger("snimpi").setLevel(logging.INFO)
    said, halos = {}, {}
    with chdir(folder):
        for name, run in RUNS.items():
            options = run["options"]
            snimpi.predict(f"runs/{name}", options["graph"], f"{name}.npz")
            spelled = {key: stored(name)["config"][key] for key in POLICY_SETTINGS}
            for out, settings in [(f"same/{name}", {}), (f"spelled/{name}", spelled)]:
                heard.flush()
                snimpi.train(**options | settings, out=out, epochs=RESUMED, resume=True)
                said[out] = "\n".join(record.getMessage() for record in heard.buffer)
        snimpi.predict("runs/sparse", "sources/sparse.npz", "from-source.npz")
        fresh = RUNS["exact"]["options"] | {"epochs": 1}
        snimpi.train(**fresh, out="init", init="runs/exact/model.npz", lr=0)
        snimpi.train(**RUNS["sni"]["options"], out="overwritten", epochs=1, overwrite=True)
        for policy in EXCHANGES:
            state = dict(np.load(f"exchanges/{policy}-{world.rank}.npz"))
            expected = state.pop("next_halo")
            halos[policy] = {
                "released": expected,
                "resumed": exchange_halos(world, [SAVED], state, halo=policy)[0],
                "stateless": exchange_halos(world, [SAVED], halo=policy)[0],
                "true": exchange_halos(world, [SAVED], halo="exact")[0],
            }
    return said, halos


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(SAMPLES, tmp_path_factory.mktemp("release") / "samples")
    for name in ("same", "spelled"):
        shutil.copytree(SAMPLES / "runs", folder / name)
    shutil.copytree(SAMPLES / "runs/sni", folder / "overwritten")
    return folder


@pytest.fixture(scope="module")
def used(folder):
    return on_ranks(2, use_samples, folder)[0]


@pytest.mark.parametrize("name", RUNS)
def test_same_command_resumes_with_the_policys_state(folder, used, name):
    said, losses = used[0][f"same/{name}"], read_run(folder / "same" / name).losses
    assert f"Resuming at epoch {SAVED}" in said
    assert "warms up again" not in said
    assert losses[:SAVED].tolist() == read_run(SAMPLES / "runs" / name).losses.tolist()
    assert losses[SAVED:].mean() == pytest.approx(np.mean(RUNS[name]["next_losses"]), rel=0.2)


@pytest.mark.parametrize("name", [name for name in RUNS if name not in ROUNDING + CORRECTED_SINCE])
def test_resumed_run_goes_on_with_the_released_losses(folder, used, name):
    losses = read_run(folder / "spelled" / name).losses
    np.testing.assert_allclose(losses[SAVED:], RUNS[name]["next_losses"], rtol=2e-4)


@pytest.mark.parametrize("policy", EXCHANGES)
def test_exported_state_of_an_exchange_is_taken_over(used, policy):
    def error(policy, run):
        return np.abs(used[1][policy][run] - used[1][policy]["true"]).mean()

    halos = used[1][policy]
    assert not np.array_equal(halos["resumed"], halos["stateless"])
    if policy == "sni":  # its drift summary is another now
        assert error("sni", "resumed") < 0.6 * error("stale", "released")
    elif policy == "corrected":  # it tracks now
        assert error(policy, "resumed") < 0.6 * error(policy, "stateless")
    else:
        np.testing.assert_allclose(halos["resumed"], halos["released"], atol=1e-5)


@pytest.mark.parametrize(
    ("file", "name"), [*((name, name) for name in RUNS), ("from-source", "sparse")]
)
def test_model_predicts_what_it_did(folder, used, file, name):
    now, then = np.load(folder / f"{file}.npz"), np.load(SAMPLES / f"predictions/{name}.npz")
    for key in ("node", "classes", "label"):
        assert now[key].tolist() == then[key].tolist()
    np.testing.assert_allclose(now["probabilities"], then["probabilities"], atol=1e-4)


def test_model_starts_another_run(folder, used):
    summary = json.loads((folder / "init/summary.json").read_text())
    assert summary["test_score"] == pytest.approx(stored("exact")["test_score"])


def test_run_can_be_overwritten(folder, used):
    assert len(read_run(folder / "overwritten").losses) == 1
    assert not (folder / f"overwritten/checkpoints/epoch-{SAVED:06}").exists()


def test_run_files_keep_their_keys(folder, used):
    now = json.loads((folder / "same/sni/summary.json").read_text())
    assert now.keys() >= stored("sni").keys()
    for table in ("config", "graph", "bytes", "predictor"):
        assert now[table].keys() >= stored("sni")[table].keys()
    metrics = read_run(folder / "same/sni").metrics
    assert metrics[-1].keys() >= metrics[SAVED - 1].keys()


def test_commands_read_partitions_traces_and_runs(folder):
    infos = {
        name: f"info partitions/{name} --check --json" for name in ("dense", "sparse", "tables")
    }
    others = ["replay runs/sni --out now.json", "report runs/sni runs/gat-corrected runs/sparse"]
    others += ["plan partitions/dense --calibrate runs/exact"]
    done = run_commands(folder, [*infos.values(), *others])
    assert [message for status, _, message in done.values() if status] == []
    for name, line in infos.items():
        manifest = json.loads((SAMPLES / "partitions" / name / "manifest.json").read_text())
        facts = ["nodes", "edges", "features", "label_names", "weighted", "fingerprint"]
        assert [json.loads(done[line][1])[key] for key in facts] == [manifest[k] for k in facts]

    def errors(path):
        grid = json.loads(path.read_text())["overall"]["grid"]
        return {
            (each["forecaster"], each["interval"], each["ratio"]): each["error"] for each in grid
        }

    then, now = errors(SAMPLES / "replay.json"), errors(folder / "now.json")
    assert {trial: now[trial] for trial in then} == pytest.approx(then, rel=1e-4)
    page = (folder / "report/report.html").read_text()
    assert "gat-corrected" in page
    assert f"{stored('sni')['test_score']:.2%}" in page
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
    sample = json.loads((SAMPLES / "protocol.json").read_text())
    assert len({step["operation"] for step in sample["steps"]}) == 9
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
