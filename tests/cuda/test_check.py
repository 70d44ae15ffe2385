"""`make gpu-check`, rehearsed on a machine that is made as bare as the ones it is for."""

import importlib.metadata
import re
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import pytest

from tests.cuda.check import PART_SECONDS, Step, Visit, chosen, parts, step_names
from tests.support.launch import ROOT
from tests.support.needs import missing, program

TOOLS = ["gcc", "g++", "as", "ld", "sh", "uname", sysconfig.get_config_var("CC").split()[0]]
SANITIZER = '#!/bin/sh\necho "sanitizer $1"\nshift 3\nexec "$@"\n'


@pytest.fixture
def machine(tmp_path):
    """Runs the check with a compiler, but with no make, MPI, METIS or public data."""
    venv.create(tmp_path / "python", symlinks=True)
    [site] = tmp_path.glob("python/lib/*/site-packages")
    folders = [folder for folder in sys.path if folder.endswith("site-packages")]
    (site / "shared.pth").write_text("\n".join(folders))
    for absent in ("pymetis", "pooch"):
        (site / f"{absent}.py").write_text("raise ImportError")
    (tools := tmp_path / "bin").mkdir()
    for name in set(TOOLS):
        (tools / Path(name).name).symlink_to(program(name))

    def check(*flags):
        command = [tmp_path / "python/bin/python", "-m", "tests.cuda.check", *flags]
        env = {"PATH": str(tools), "OUT": str(tmp_path), "SNIMPI_DATA": str(tmp_path / "nothing")}
        env |= {"HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
        env["OMP_WAIT_POLICY"] = "passive"  # eight steps share the cores, so none may spin
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        return done, (tmp_path / "gpu-check.md").read_text()

    return check


def repack_mpich(folder):
    """The wheel that the installed MPICH came from."""
    if not any(importlib.metadata.distributions(name="mpich")):
        missing("the mpich wheel is not installed")
    name = f"mpich-{importlib.metadata.version('mpich')}"
    folder.mkdir()
    installed = importlib.metadata.distribution("mpich")
    prefix = installed.locate_file("../../..").resolve()
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for file in installed.files:
            path = file.locate().resolve()
            data = f"{name}.data/data/{path.relative_to(prefix)}"
            wheel.write(path, data if file.parts[0] == ".." else file)


@pytest.mark.timeout(1300)
def test_the_whole_visit_passes_on_one_gpu_with_a_carried_mpi(machine, tmp_path):
    repack_mpich(tmp_path / "wheels")
    (tmp_path / "bin/compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "bin/compute-sanitizer").chmod(0o755)
    done, results = machine("--rehearse", "--seconds", "1200", "--wheels", tmp_path / "wheels")
    assert done.returncode == 0, results + done.stderr
    steps = {name for stages in parts(rehearsal=False).values() for name in step_names(stages)}
    passed = re.findall(r"^## (\w+): passed", results, re.M)
    assert sorted(passed) == sorted({"wheels", "machine", *steps})
    assert len(re.findall(r"\| (snimpi|PyG), [^|]+ \| [\d.e+-]+ \|", results)) == 4
    assert re.search(r"sanitizer --tool=racecheck\n.*\n\d+ passed", results)
    assert len(re.findall(r"× [\d.]+ \| 128 \| (16|512) \| 4 \|", results)) == 4
    assert len(re.findall(r"times PyG.*\n.*\n\| [^|]+( \| [\d.e+-]+){5}", results)) == 2
    assert "| corrected |  | mpi |" in results  # two ranks had one GPU


def test_it_says_first_what_is_missing_and_how_to_bring_it(machine):
    done, results = machine("--wheels", "carried")
    assert done.returncode == 1
    assert done.stdout.startswith("MPI is MISSING: no mpirun on the PATH\n")
    assert re.search(r"`pip download [^`]* -d carried mpich`", results)
    assert "GPU is MISSING" in results
    assert "sanitizer is MISSING" in results
    assert "Traceback" not in results + done.stderr


def test_a_timed_step_that_is_chosen_alone_has_its_graphs_made_first():
    assert chosen(["epoch"]) == {"build", "graphs", "epoch"}
    assert chosen(["kernels", "methods"]) == {"build", "kernels", "steps", "torch"}


def test_a_part_ends_at_its_deadline_with_the_build_and_the_next_has_its_own(tmp_path):
    def part(*steps):
        return [[Step(name, 9, ["sleep", seconds])] for name, seconds in [("build", "1"), *steps]]

    visit, wanted = Visit(tmp_path / "results", 1.6), {"build", "late", "never", "next"}
    for stages in [part(), part(("late", "1"), ("never", "0")), part(("next", "0"))]:
        visit.run_part(stages, wanted)
    verdicts = ["passed", "ran out of time", "not run, for lack of time", "passed"]
    assert list(visit.verdicts.values()) == verdicts
    assert PART_SECONDS < 8 * 60


HANGING = """
import subprocess, sys, time
child = subprocess.Popen(["sleep", "99"], start_new_session=True)
print(f"child {child.pid}", flush=True)
print(open(sys.argv[1]).read(), flush=True)
time.sleep(99)
"""


def test_a_step_that_fails_hangs_or_lacks_something_costs_the_others_nothing(tmp_path):
    visit, python = Visit(results := tmp_path / "results", 60), [sys.executable, "-c"]
    visit.missing = ["torch"]
    visit.run([Step("one", 9, [*python, "exit(3)"]), Step("two", 9, ["absent"], ("torch",))])
    visit.run([Step("three", 3, [*python, HANGING, results]), Step("four", 9, [*python, "pass"])])
    assert visit.verdicts == {
        "one": "failed with status 3",
        "two": "not run, for lack of torch",
        "three": "ran out of time",
        "four": "passed",
    }
    assert results.read_text().count("## one: failed") == 2  # the third step could read it
    status = Path("/proc", re.search(r"child (\d+)", results.read_text())[1], "status")
    time.sleep(0.2)
    assert not status.exists() or "zombie" in status.read_text()

    late = Visit(results, 0)
    late.run([Step("five", 9, [*python, "pass"])])
    assert late.verdicts == {"five": "not run, for lack of time"}
