"""A policy from outside the package, with a setting of its own, serves like a built-in one."""

import json
import re

import pytest

import snimpi
from snimpi.halo.policies import POLICIES
from tests.releases.commands import run_commands
from tests.support.graphs import random_graph
from tests.support.launch import ROOT
from tests.support.launch import snimpi as command
from tests.support.runs import read_run

MODULE = """
import pathlib
import snimpi

pathlib.Path("imported").touch()


class Lazy(snimpi.Policy):
    defaults = {"nap": 2, "loud": False}

    @classmethod
    def cost(cls, settings, width, role):
        return snimpi.Cost(sends=1 / settings["nap"])

    def __init__(self, channel, settings):
        super().__init__(channel, settings)
        self.held = self.backend.zeros((channel.incoming.rows, channel.width))

    def start(self, rows, epoch):
        channel, due = self.channel, epoch % self.settings["nap"] == 0
        pairs = ([*side] * due for side in (channel.outgoing, channel.incoming))
        self.exchange = channel.exchange(channel.boundary(rows), self.held, *pairs)

    def finish(self):
        return snimpi.Halo(self.exchange.wait())

    def export_state(self):
        return {"held": self.backend.download(self.held)}

    def load_state(self, state):
        self.backend.copy(self.backend.upload(state["held"]), self.held)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    snimpi.partition(random_graph(), 2, folder / "graph", method="random")
    (folder / "mine.py").write_text(MODULE)
    (folder / "lazy.toml").write_text('halo = "mine:Lazy"\nnap = 3\nloud = true\n')
    for flags in (
        "--halo mine:Lazy --nap 3 --loud --out whole --epochs 9",
        "--config lazy.toml --out broken --epochs 4 --resume",
        "--config lazy.toml --out broken --epochs 9 --resume",
    ):
        done = command("train", "graph", "--hidden", 8, *flags.split(), ranks=2, cwd=folder)
        assert done.returncode == 0, done.stderr
    return folder


def test_it_trains_with_its_setting_and_resumes_bit_for_bit(folder):
    whole, broken = read_run(folder / "whole"), read_run(folder / "broken")
    assert [bool(record["bytes"]["halo"]) for record in whole.metrics] == [True, False, False] * 3
    assert whole.losses.tolist() == broken.losses.tolist()
    config = json.loads((folder / "whole/summary.json").read_text())["config"]
    assert (config["halo"], config["nap"], config["loud"]) == ("mine:Lazy", 3, True)


def test_it_is_planned_by_its_own_cost(folder):
    done = command("plan", "graph", "--config", "lazy.toml", "--json", cwd=folder)
    policies = json.loads(done.stdout)["projections"][0]["policies"]
    assert policies["mine:Lazy"]["halo_bytes"] == pytest.approx(policies["exact"]["halo_bytes"] / 3)


def test_a_stored_run_imports_nothing(folder):
    (folder / "imported").unlink()
    lines = ["predict whole graph --out p.npz", "report whole", "plan graph --calibrate whole"]
    lines.append("train graph --hidden 8 --out broken --resume --epochs 10")
    assert [status for status, _, _ in run_commands(folder, lines).values()] == [0, 0, 2, 2]
    assert not (folder / "imported").exists()


def test_mistakes_are_named(folder):
    causes = {
        "train graph --halo absent:Lazy": "No module named 'absent'",
        "train graph --halo mine:Busy": "has no attribute 'Busy'",
        "train graph --halo mine:pathlib": "is no policy",
        "train graph --halo mine:Lazy --nap long": "--nap long means nothing to mine:Lazy",
        "train graph --halo mine:Lazy --bits 2": "--bits means nothing to --halo mine:Lazy",
        "train graph --nap 2": "unrecognized arguments: --nap",
    }
    for line, (status, _, message) in run_commands(folder, list(causes)).items():
        assert status == 2
        assert causes[line] in message


def test_only_the_table_of_policies_names_them():
    quoted = "|".join(name for name in POLICIES if name != "auto")  # also a value of many flags
    naming = re.compile(rf'"({quoted})"|--halo ({quoted})\b|halo\.policies\.')
    sources = (ROOT / "snimpi").rglob("*.py")
    sources = (p for p in sources if p.name != "migration.py")  # which names an old release's
    assert [p for p in sources if "policies" not in p.parts and naming.search(p.read_text())] == []
