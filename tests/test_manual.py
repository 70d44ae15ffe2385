"""The manual's commands and programs, and the recipes, work as they are printed."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.launch import ROOT, TIMEOUT, environment, finish, on_ranks, start

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the shell examples of these pages have run, in order."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "snimpi").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m snimpi "$@"\n')
    (folder / "snimpi").chmod(0o755)
    env = environment()
    env["PATH"] = f"{folder}:{env['PATH']}"
    script = "".join(blocks("docs/training.md", "sh") + blocks("docs/planning.md", "sh"))
    subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True, timeout=TIMEOUT)
    return folder


def test_first_commands_end_in_predictions(folder):
    assert len((folder / "predictions.csv").read_text().splitlines()) == 4001


def test_python_programs_run_on_two_ranks(folder):
    program = "\n".join(blocks("docs/python.md", "python"))
    done = finish(start(["-m", "mpi4py", "-c", program], ranks=2, cwd=folder))
    assert done.returncode == 0, done.stderr
    assert (folder / "predictions.h5").exists()


def check_recipes():
    from snimpi.training.options import TrainOptions

    recipes = [tomllib.loads(path.read_text()) for path in (ROOT / "recipes").glob("*.toml")]
    return len([TrainOptions(**{k.replace("-", "_"): v for k, v in r.items()}) for r in recipes])


def test_recipes_hold_valid_settings():
    assert on_ranks(1, check_recipes)[0] >= 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not Path(page.parent, target).exists()] == []
