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


def shell(script, folder):
    """Run a script in the folder, with this checkout as `snimpi`, and return all that it prints."""
    (folder / "snimpi").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m snimpi "$@"\n')
    (folder / "snimpi").chmod(0o755)
    env = environment()
    env["PATH"] = f"{folder}:{env['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", f"exec 2>&1\n{script}"],
        cwd=folder,
        env=env,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def wording_and_measures(line):
    """Split a line of output into its text, counts included, and the numbers that may round."""
    line = re.sub(r"[\d.e-]+ s\b|\(epoch \d+\)", "", line)  # a near tie may move the best epoch
    measure = r"\d+\.\d+(?:e-\d+)?|\d+(?=MB)"
    return re.sub(measure, "#", line), [float(each) for each in re.findall(measure, line)]


def test_walkthrough_prints_what_its_page_shows(tmp_path):
    (program,) = blocks("docs/walkthrough.md", "python")
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=TIMEOUT)
    session = "".join(blocks("docs/walkthrough.md", "console"))
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        printed = [wording_and_measures(line) for line in shell(command, tmp_path).splitlines()]
        expected = [wording_and_measures(line) for line in shown if line != "..."]
        if "..." in shown:
            printed = [line for line in printed if line[0] in dict(expected)]
        assert printed == [(text, pytest.approx(n, rel=0.04, abs=0.04)) for text, n in expected]
    assert (tmp_path / "report/report.html").exists()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the shell examples of these pages have run, in order."""
    folder = tmp_path_factory.mktemp("manual")
    shell("".join(blocks("docs/training.md", "sh") + blocks("docs/planning.md", "sh")), folder)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_name_a_heading(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.MULTILINE)
        return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page))] == []
